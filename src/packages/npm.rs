//! Installing with npm what `npx` would run.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;

use super::environment::Environment;
use super::installer::Installer;
use super::step::{InstallError, InstallStep};
use super::store::{Contents, InstalledPackage, Lease};

/// Returns the tarballs that the command's packages now resolve to. Like `npx`, it does not look for
/// newer dependencies. `npm view` would ignore settings such as `before`.
pub async fn resolve(
    installer: &Installer,
    copy: &InstalledPackage,
) -> Result<Vec<String>, InstallError> {
    let mut step = step(installer, "pack", &copy.lease)?.args([
        "--dry-run",
        "--json=false",
        "--fetch-retries=0",
    ]);
    step.read.push(copy.folder.clone());
    let tarballs = step.run(&*installer.runner).await?;
    Ok(tarballs.lines().map(str::to_owned).collect())
}

pub async fn install(installer: &Installer, draft: &Lease) -> Result<Contents, InstallError> {
    let (command, files) = (&installer.command, draft.files());
    // This makes the folder a project, so that npm looks for none above it.
    fs::write(files.join("package.json"), "{}")?;
    if let Some(npmrc) = project_npmrc(&installer.env) {
        std::os::unix::fs::symlink(npmrc, files.join(".npmrc"))?;
    }
    let mut step =
        step(installer, "install", draft)?.args(["--no-audit", "--no-fund", "--bin-links"]);
    step.write.push(files.clone());
    step.run(&*installer.runner).await?;

    let modules = files.join("node_modules");
    let read = |name: &str| match modules.join(name) {
        folder if draft.has_file(&folder.join("package.json")) => Manifest::read(&folder),
        _ => Err(io::Error::other(format!("npm did not install {name}"))),
    };
    let manifest = read(&command.package.name)?;
    let program = command
        .program
        .as_deref()
        .unwrap_or(manifest.default_program());
    let bin = modules.join(".bin");
    if !draft.has_file(&bin.join(program)) {
        return Err(InstallError::NoProgram {
            package: command.package.spec.clone(),
            program: program.to_owned(),
            advice: "name one as in `npx --package PACKAGE PROGRAM`",
        });
    }
    let releases = command.requirements().map(|package| read(&package.name));
    Ok(Contents {
        name: command.package.name.clone(),
        version: manifest.version.clone(),
        program: bin.join(program),
        bin,
        runtime: None,
        releases: releases
            .map_ok(|manifest| manifest.tarball())
            .try_collect()?,
    })
}

/// An npm command for the packages, with the operator's configuration and the copy's own cache.
fn step(installer: &Installer, verb: &str, copy: &Lease) -> Result<InstallStep, InstallError> {
    let env = &installer.env;
    let mut npmrc = Npmrc {
        env,
        text: String::new(),
    };
    let project = project_npmrc(env).inspect(|file| npmrc.add(file));
    let user = npmrc
        .path("userconfig")
        .unwrap_or_else(|| env.resolve("~/.npmrc"));
    npmrc.add(&user);
    let global = npmrc
        .path("globalconfig")
        .or_else(|| Some(npmrc.path("prefix")?.join("etc/npmrc")));
    // Where npm looks by itself: under Node's prefix, or where Debian's and Homebrew's builds do.
    let node = env
        .find("node".as_ref())
        .ok()
        .and_then(|node| node.canonicalize().ok());
    let prefix = node.as_deref().and_then(|node| node.ancestors().nth(2));
    let globals = match &global {
        Some(file) => vec![file.clone()],
        None => [prefix, Some("/".as_ref())]
            .iter()
            .flatten()
            .map(|root| root.join("etc/npmrc"))
            .collect(),
    };
    globals.iter().for_each(|file| npmrc.add(file));

    let needs =
        |name: &str| name.to_ascii_lowercase().starts_with("npm_config_") || npmrc.mentions(name);
    let mut step = env.step(&installer.command.launcher, "npm", needs)?;
    let cafile = npmrc.path("cafile");
    for (setting, path) in [
        ("userconfig", Some(user)),
        ("globalconfig", global),
        ("cafile", cafile),
    ] {
        if let Some(path) = path {
            step.set(&format!("npm_config_{setting}"), &path);
            step.allow([path]);
        }
    }
    step.allow(
        project
            .into_iter()
            .chain(globals)
            .chain(npmrc.client_certificates()),
    );
    step.set("npm_config_cache", copy.cache());
    step.cwd = copy.files();
    step.write.push(copy.cache());
    Ok(step.args([verb]).args(installer.command.specs()).args([
        "--global=false",
        "--workspaces=false",
        "--prefer-online",
        "--no-update-notifier",
        "--loglevel=error",
        "--logs-max=0",
    ]))
}

/// The `.npmrc` of the project that the entry's working folder is in.
fn project_npmrc(env: &Environment) -> Option<PathBuf> {
    let is_project = |folder: &&Path| {
        ["package.json", "node_modules"]
            .iter()
            .any(|name| folder.join(name).exists())
    };
    let file = env
        .cwd
        .ancestors()
        .find(is_project)
        .unwrap_or(&env.cwd)
        .join(".npmrc");
    (file.is_file() && file != env.resolve("~/.npmrc")).then_some(file)
}

/// npm's configuration, read only to learn which files and variables npm will need.
struct Npmrc<'a> {
    env: &'a Environment,
    /// The files' lines, those that take precedence first.
    text: String,
}

impl Npmrc<'_> {
    fn add(&mut self, file: &Path) {
        self.text += &fs::read_to_string(file).unwrap_or_default();
        self.text.push('\n');
    }

    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self
            .text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', ';']));
        lines
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (name.trim(), value.trim().trim_matches(['"', '\''])))
    }

    fn mentions(&self, variable: &str) -> bool {
        let forms = [format!("${{{variable}}}"), format!("${{{variable}?}}")];
        let mut texts = self.settings().flat_map(|(name, value)| [name, value]);
        variable != "HOME" && texts.any(|text| forms.iter().any(|form| text.contains(form)))
    }

    fn path(&self, setting: &str) -> Option<PathBuf> {
        let in_files = || Some(self.settings().find(|(name, _)| *name == setting)?.1);
        let value = self
            .env
            .get(&format!("npm_config_{setting}"))
            .or_else(in_files)?;
        (!value.is_empty()).then(|| self.env.resolve(&value.replace("${HOME}", "~")))
    }

    fn client_certificates(&self) -> impl Iterator<Item = PathBuf> {
        self.settings()
            .filter(|(name, value)| {
                value.starts_with('/')
                    && (name.ends_with(":certfile") || name.ends_with(":keyfile"))
            })
            .map(|(_, value)| value.into())
    }
}

/// A `package.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    name: String,
    version: String,
    bin: Option<Bin>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Bin {
    Named(BTreeMap<String, String>),
    /// One program, which has the package's name.
    Single(serde::de::IgnoredAny),
}

impl Manifest {
    pub fn read(folder: &Path) -> io::Result<Manifest> {
        let file = io::BufReader::new(fs::File::open(folder.join("package.json"))?);
        Ok(serde_json::from_reader(file)?)
    }

    pub fn has_program(&self, name: &str) -> bool {
        match &self.bin {
            Some(Bin::Named(programs)) => programs.contains_key(name),
            Some(Bin::Single(_)) => unscoped(&self.name) == name,
            None => false,
        }
    }

    /// What `npx` runs: the only program, under any of its names, or else the one with the package's name.
    fn default_program(&self) -> &str {
        let only = match &self.bin {
            Some(Bin::Named(programs)) if programs.values().all_equal() => programs.keys().next(),
            _ => None,
        };
        unscoped(only.unwrap_or(&self.name))
    }

    fn tarball(&self) -> String {
        let name = self.name.trim_start_matches('@').replace('/', "-");
        format!("{name}-{}.tgz", self.version)
    }
}

fn unscoped(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}
