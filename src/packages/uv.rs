//! Installing with uv what `uvx` would run.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::environment::Environment;
use super::installer::Installer;
use super::step::{InstallError, InstallStep};
use super::store::{Contents, InstalledPackage, Lease};

const REQUIREMENTS: &str = "requirements.in";

/// The variables that may name local files or folders, separated by commas or spaces.
const LOCAL_SOURCES: [&str; 7] = [
    "UV_CONSTRAINT",
    "UV_BUILD_CONSTRAINT",
    "UV_OVERRIDE",
    "UV_FIND_LINKS",
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
];

/// Returns the releases that the command's packages and their dependencies now resolve to.
pub async fn resolve(
    installer: &Installer,
    copy: &InstalledPackage,
) -> Result<Vec<String>, InstallError> {
    let mut step = step(installer, &copy.lease)?
        .args([
            "pip",
            "compile",
            "--refresh",
            "--quiet",
            "--no-header",
            "--no-annotate",
            "--python",
        ])
        .args([copy.bin.join("python"), copy.folder.join(REQUIREMENTS)]);
    step.read.push(copy.folder.clone());
    step.set("UV_HTTP_RETRIES", "0");
    let pins = step.run(&*installer.runner).await?;
    let pins = pins
        .split_whitespace()
        .filter_map(|word| word.split_once("=="));
    Ok(pins.map(|(name, version)| release(name, version)).collect())
}

/// Uses `uv tool install`, which reads the same settings and chooses the same Python as `uvx`.
pub async fn install(installer: &Installer, draft: &Lease) -> Result<Contents, InstallError> {
    let (command, files) = (&installer.command, draft.files());
    fs::write(files.join(REQUIREMENTS), command.specs().join("\n"))?;
    let mut step = step(installer, draft)?;
    step.write.push(files.clone());
    // uv keeps its Pythons in one folder. The operator's cannot be written, so downloads go in the copy.
    if uses_managed_python(installer, step.clone()).await {
        step.set("UV_PYTHON_DOWNLOADS", "never");
    } else {
        step.set("UV_PYTHON_INSTALL_DIR", files.join("python"));
    }
    step.set("UV_TOOL_DIR", files.join("tools"));
    step.set("UV_TOOL_BIN_DIR", draft.cache().join("bin"));
    step.args(["tool", "install", &command.package.spec])
        .args(["--quiet", "--compile-bytecode", "--link-mode=copy"])
        .args(
            command
                .others
                .iter()
                .map(|other| format!("--with={}", other.spec)),
        )
        .args(
            command
                .python
                .iter()
                .map(|python| format!("--python={python}")),
        )
        .run(&*installer.runner)
        .await?;

    let name = normalized(&command.package.name);
    let venv = files.join("tools").join(&name);
    let bin = venv.join("bin");
    // Only a known installation is named, since a build script could have pointed the link anywhere.
    let python = bin.join("python").canonicalize()?;
    let runtime = pythons(&installer.env).find(|prefix| python.starts_with(prefix));
    let program_name = command.program.as_deref().unwrap_or(&name);
    let program = bin.join(program_name);
    if !draft.has_file(&program) && program.canonicalize().ok() != Some(python) {
        return Err(InstallError::NoProgram {
            package: command.package.spec.clone(),
            program: program_name.to_owned(),
            advice: "name one as in `uvx --from PACKAGE PROGRAM`",
        });
    }
    let releases: Vec<_> = children(&venv.join("lib"))
        .flat_map(|lib| children(&lib.join("site-packages")))
        .filter_map(|path| {
            let (name, version) = path
                .file_name()?
                .to_str()?
                .strip_suffix(".dist-info")?
                .rsplit_once('-')?;
            Some(release(name, version))
        })
        .collect();
    let own = release(&name, "");
    let version = releases
        .iter()
        .find_map(|release| release.strip_prefix(&own));
    Ok(Contents {
        version: version.unwrap_or("unknown").to_owned(),
        name,
        program,
        bin,
        runtime,
        releases,
    })
}

/// Whether uv would choose one of the Pythons that it manages for the operator.
async fn uses_managed_python(installer: &Installer, step: InstallStep) -> bool {
    let Ok(managed) = managed_pythons(&installer.env).canonicalize() else {
        return false;
    };
    let step = step
        .args(["python", "find", "--system", "--no-project"])
        .args(&installer.command.python);
    let found = step.run(&*installer.runner).await.unwrap_or_default();
    Path::new(found.trim())
        .canonicalize()
        .is_ok_and(|python| python.starts_with(managed))
}

/// uv, with the operator's configuration and the copy's own cache.
fn step(installer: &Installer, copy: &Lease) -> Result<InstallStep, InstallError> {
    let env = &installer.env;
    let needs = |name: &str| name.starts_with("UV_") || name == "XDG_CONFIG_DIRS";
    let mut step = env.step(&installer.command.launcher, "uv", needs)?;
    let user = env.path_or("XDG_CONFIG_HOME", "~/.config");
    let mut configs: Vec<_> = [user.clone(), "/etc".into(), "/etc/xdg".into()]
        .into_iter()
        .chain(env.paths("XDG_CONFIG_DIRS"))
        .map(|folder| folder.join("uv/uv.toml"))
        .collect();
    if let Some(file) = env.paths("UV_CONFIG_FILE").next() {
        step.set("UV_CONFIG_FILE", &file);
        configs = vec![file];
    }
    step.allow(configs.iter().flat_map(|file| local_indexes(file)));
    step.allow(configs.into_iter().chain([user.join("uv/.python-version")]));
    step.set("XDG_CONFIG_HOME", user);

    let credentials = env.paths("UV_CREDENTIALS_DIR").next();
    for (name, path) in [
        ("NETRC", env.path_or("NETRC", "~/.netrc")),
        (
            "UV_CREDENTIALS_DIR",
            credentials.unwrap_or_else(|| data_folder(env).join("credentials")),
        ),
        ("UV_PYTHON_INSTALL_DIR", managed_pythons(env)),
    ] {
        if path.exists() {
            step.set(name, &path);
            step.read.push(path);
        }
    }
    let sources = LOCAL_SOURCES.iter().filter_map(|name| env.get(name));
    step.allow(
        sources
            .flat_map(|list| list.split([',', ' ']))
            .filter_map(local_path),
    );
    step.allow(pythons(env));
    // uv runs each Python on `PATH`, and gives up at a virtual environment's that cannot read this.
    step.allow(
        env.paths("PATH")
            .map(|bin| bin.with_file_name("pyvenv.cfg")),
    );
    step.set("UV_CACHE_DIR", copy.cache());
    step.set("NO_COLOR", "1");
    step.cwd = copy.files();
    step.write.push(copy.cache());
    Ok(step)
}

/// The folders that a `uv.toml` names as sources of packages.
fn local_indexes(file: &Path) -> Vec<PathBuf> {
    let text = fs::read_to_string(file).unwrap_or_default();
    let settings: toml::Table = text.parse().unwrap_or_default();
    ["index", "index-url", "extra-index-url", "find-links"]
        .iter()
        .filter_map(|name| settings.get(*name))
        .flat_map(|value| {
            value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
        })
        .filter_map(|source| local_path(source.get("url").unwrap_or(source).as_str()?))
        .collect()
}

fn local_path(source: &str) -> Option<PathBuf> {
    let path = source.strip_prefix("file://").unwrap_or(source);
    path.starts_with('/').then(|| path.into())
}

fn data_folder(env: &Environment) -> PathBuf {
    env.path_or("XDG_DATA_HOME", "~/.local/share").join("uv")
}

fn managed_pythons(env: &Environment) -> PathBuf {
    let named = env.paths("UV_PYTHON_INSTALL_DIR").next();
    named.unwrap_or_else(|| data_folder(env).join("python"))
}

/// The installations of Python that uv may choose from: those that it manages, and those on `PATH`.
fn pythons(env: &Environment) -> impl Iterator<Item = PathBuf> {
    let on_path = env.paths("PATH").map(|folder| folder.join("python3"));
    let prefixes = on_path
        .chain(env.get("UV_PYTHON").and_then(local_path))
        .filter_map(|python| Some(python.canonicalize().ok()?.ancestors().nth(2)?.to_owned()))
        .filter(|prefix| prefix.parent().is_some())
        .filter(|prefix| children(&prefix.join("lib")).any(|lib| lib.join("os.py").exists()));
    managed_pythons(env)
        .canonicalize()
        .into_iter()
        .chain(prefixes)
        .unique()
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn release(name: &str, version: &str) -> String {
    format!("{}=={version}", normalized(name))
}

/// A package's name as PEP 503 normalizes it.
fn normalized(name: &str) -> String {
    let mut words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
    words.join("-").to_ascii_lowercase()
}
