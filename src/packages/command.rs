//! Recognising the usual forms of `npx` and `uvx` commands.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// A command that runs a program from packages in a registry.
#[derive(Clone, Debug, PartialEq)]
pub struct PackageCommand {
    pub(super) manager: Manager,
    /// `npx` or `uvx`, as the entry names it.
    pub(super) launcher: PathBuf,
    pub(super) package: Requirement,
    /// What further `--package` or `--with` options add.
    pub(super) others: Vec<Requirement>,
    /// Without one, the package's manifest decides.
    pub(super) program: Option<String>,
    pub(super) python: Option<String>,
    args: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Manager {
    Npm,
    Uv,
}

/// A package, and the versions of it that will do.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Requirement {
    pub name: String,
    /// The whole requirement, as npm or uv takes it.
    pub spec: String,
    pub is_pinned: bool,
}

impl PackageCommand {
    /// Returns `None` for any other command or form, which should run as it is written.
    pub fn parse(command: &str, args: &[String]) -> Option<PackageCommand> {
        let launcher = Path::new(command);
        let name = launcher.file_name()?.to_str()?;
        match name {
            _ if name != command && launcher.is_relative() => None,
            "npx" => parse_npx(launcher, args),
            "uvx" => parse_uvx(launcher, args),
            _ => None,
        }
    }

    /// The arguments that are the server's own.
    pub fn args(&self) -> &[String] {
        &self.args
    }

    /// Whether `npx`, run in `cwd`, would take a package that the operator has installed, in a project
    /// or globally. Such a command should run as written: the registry's package of that name may be
    /// someone else's.
    pub fn is_local(&self, cwd: &Path) -> bool {
        let is_installed = |name: &str| {
            let in_project = |folder: &Path| {
                let modules = folder.join("node_modules");
                modules.join(name).exists()
                    || modules.join(".bin").join(name).exists()
                    || super::npm::Manifest::read(folder).is_ok_and(|own| own.has_program(name))
            };
            let npx = super::environment::find_program(&self.launcher, std::env::var_os("PATH"));
            cwd.ancestors().any(in_project)
                || npx.is_some_and(|npx| npx.with_file_name(name).exists())
        };
        self.manager == Manager::Npm
            && self
                .requirements()
                .any(|package| package.spec == package.name && is_installed(&package.name))
    }

    pub(super) fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        std::iter::once(&self.package).chain(&self.others)
    }

    pub(super) fn specs(&self) -> impl Iterator<Item = &str> {
        self.requirements().map(|package| package.spec.as_str())
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.requirements().all(|package| package.is_pinned)
    }
}

fn parse_npx(launcher: &Path, args: &[String]) -> Option<PackageCommand> {
    let switches = [
        "-y",
        "--yes",
        "--yes=true",
        "-q",
        "--quiet",
        "-s",
        "--silent",
    ];
    let words = Words::split(args, &switches)?;
    let packages = words.options.iter().map(|(option, value)| match *option {
        "-p" | "--package" => npm_requirement(value),
        _ => None,
    });
    let mut packages = packages.collect::<Option<Vec<_>>>()?;
    let (package, program) = match words.target {
        target if packages.is_empty() => (npm_requirement(target)?, None),
        // These come from the system, and not from a package.
        "node" | "npm" | "npx" | "sh" | "bash" | "env" => return None,
        target => (packages.remove(0), Some(program_name(target)?)),
    };
    Some(PackageCommand {
        manager: Manager::Npm,
        launcher: launcher.into(),
        package,
        others: packages,
        program,
        python: None,
        args: words.rest.to_vec(),
    })
}

fn parse_uvx(launcher: &Path, args: &[String]) -> Option<PackageCommand> {
    let words = Words::split(args, &["-q", "--quiet", "--no-progress", "--isolated"])?;
    let (mut from, mut others, mut python) = (None, Vec::new(), None);
    for (option, value) in words.options {
        match option {
            "--from" => from = Some(python_requirement(value)?),
            "-w" | "--with" => match python_requirement(value) {
                Some(package) => others.push(package),
                None => {
                    for listed in value.split(',') {
                        others.push(python_requirement(listed.trim())?);
                    }
                }
            },
            "-p" | "--python" if !value.contains('/') => python = Some(value.to_owned()),
            _ => return None,
        }
    }
    let (program, package) = match from {
        Some(package) => (program_name(words.target)?, package),
        None => python_requirement(words.target).map(|package| (package.name.clone(), package))?,
    };
    // `uvx python` runs an interpreter, and no package of that name.
    let unversioned = package
        .name
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if ["python", "pythonw", "cpython", "pypy", "graalpy"].contains(&unversioned) {
        return None;
    }
    Some(PackageCommand {
        manager: Manager::Uv,
        launcher: launcher.into(),
        package,
        others,
        program: Some(program),
        python,
        args: words.rest.to_vec(),
    })
}

/// A command's arguments. Both `npx` and `uvx` read options only up to the first other word.
struct Words<'a> {
    options: Vec<(&'a str, &'a str)>,
    target: &'a str,
    rest: &'a [String],
}

impl<'a> Words<'a> {
    /// Skips `switches`, and takes every other option to have a value.
    fn split(args: &'a [String], switches: &[&str]) -> Option<Words<'a>> {
        let mut options = Vec::new();
        let mut words = args.iter();
        let target = loop {
            match words.next()?.as_str() {
                "--" => break words.next()?.as_str(),
                word if !word.starts_with('-') => break word,
                word if switches.contains(&word) => {}
                word => options.push(match word.split_once('=') {
                    Some(option) => option,
                    None => (word, words.next()?.as_str()),
                }),
            }
        };
        Some(Words {
            options,
            target,
            rest: words.as_slice(),
        })
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A name with an optional version, range or tag.
fn npm_requirement(spec: &str) -> Option<Requirement> {
    static SPEC: LazyLock<Regex> = LazyLock::new(|| {
        let (name, exact) = (r"\w[\w.-]*", r"[v=]?\d+\.\d+\.\d+(?:[-+][\w.+-]+)?");
        pattern(&format!(
            r"(?-u)^((?:@{name}/)?{name})(?:@({exact})|@[\w^~<>=*][\w^~<>=*|.+ -]*)?$"
        ))
    });
    let parts = SPEC.captures(spec).filter(|_| !is_file(spec))?;
    Some(Requirement {
        name: parts[1].to_owned(),
        spec: spec.to_owned(),
        is_pinned: parts.get(2).is_some(),
    })
}

/// A name with optional extras, and then version specifiers or uv's `@version`.
fn python_requirement(spec: &str) -> Option<Requirement> {
    static SPEC: LazyLock<Regex> = LazyLock::new(|| {
        let (version, clause) = (r"\d[\w.!+-]*", r"(?:[=!~<>]=|[<>]) *\d[\w.!+*-]*");
        pattern(&format!(
            r"(?-u)^(\w[\w.-]*)(\[[\w., -]*\])? *(?:@latest|(?:@|== *)({version})|({clause}(?: *, *{clause})*))?$"
        ))
    });
    let parts = SPEC.captures(spec).filter(|_| !is_file(spec))?;
    let [name, extras, exact, range] =
        [1, 2, 3, 4].map(|n| parts.get(n).map_or("", |part| part.as_str()));
    let equals = if exact.is_empty() { "" } else { "==" };
    Some(Requirement {
        name: name.to_owned(),
        spec: [name, extras, equals, exact, range].concat(),
        is_pinned: !exact.is_empty(),
    })
}

fn is_file(spec: &str) -> bool {
    let endings = [".tgz", ".tar", ".tar.gz", ".zip", ".whl", ".py"];
    endings.iter().any(|ending| spec.ends_with(ending))
}

fn program_name(word: &str) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (word.starts_with(char::is_alphanumeric) && word.chars().all(is_plain)).then(|| word.to_owned())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use itertools::Itertools;

    use crate::packages::tests::parse;

    /// Describes a command as `requirements; program; python; arguments`, with `!` after what is pinned.
    fn describe(line: &str) -> Option<String> {
        let command = parse(line)?;
        let mut specs = command
            .requirements()
            .map(|package| package.spec.clone() + if package.is_pinned { "!" } else { "" });
        let [program, python] =
            [&command.program, &command.python].map(|part| part.as_deref().unwrap_or("-"));
        let args = command.args().join(" ");
        Some(format!("{}; {program}; {python}; {args}", specs.join(" ")))
    }

    #[test]
    fn the_usual_forms_are_recognised() {
        for (line, expected) in [
            ("npx a", "a; -; -; "),
            (
                "/opt/node/bin/npx -y -q @s/a /srv -y",
                "@s/a; -; -; /srv -y",
            ),
            ("npx --yes -- a -- b", "a; -; -; -- b"),
            ("npx a@latest", "a@latest; -; -; "),
            ("npx @s/a@1.2.3", "@s/a@1.2.3!; -; -; "),
            ("npx a@1.2.3-rc.1", "a@1.2.3-rc.1!; -; -; "),
            ("npx a@1.2", "a@1.2; -; -; "),
            ("npx a@^1.2.3", "a@^1.2.3; -; -; "),
            (
                "npx -p a@1.0.0 --package=b run -p x",
                "a@1.0.0! b; run; -; -p x",
            ),
            ("uvx a --from b", "a; a; -; --from b"),
            ("/usr/bin/uvx -q a@latest", "a; a; -; "),
            ("uvx a@1.0", "a==1.0!; a; -; "),
            ("uvx a==1.0", "a==1.0!; a; -; "),
            ("uvx a==1.*", "a==1.*; a; -; "),
            ("uvx a[x,y]@1.0", "a[x,y]==1.0!; a; -; "),
            ("uvx s.a-b@latest", "s.a-b; s.a-b; -; "),
            ("uvx --from a[x]>=1,<2 run x", "a[x]>=1,<2; run; -; x"),
            ("uvx --from=a==1 python -m a", "a==1!; python; -; -m a"),
            ("uvx --with b<2 -w c,d==1 a", "a b<2 c d==1!; a; -; "),
            ("uvx --python 3.12 a", "a; a; 3.12; "),
        ] {
            assert_eq!(describe(line).as_deref(), Some(expected), "{line}");
        }
    }

    #[test]
    fn any_other_form_is_left_alone() {
        for line in [
            "node a",
            "./npx a",
            "npx",
            "npx -y",
            "npx -p",
            "npx -p a",
            "npx --no a b",
            "npx --registry=http://127.0.0.1 a",
            "npx -c a",
            "npx .",
            "npx ./a",
            "npx /srv/a",
            "npx a.tgz",
            "npx a@..",
            "npx owner/repository",
            "npx github:owner/repository",
            "npx a@npm:b",
            "npx -- --global",
            "npx -p a node a.js",
            "npx -p a ../a",
            "npx ${userDir}",
            "uvx --index http://127.0.0.1 a",
            "uvx --from git+https://example.com/a a",
            "uvx --from . a",
            "uvx --from a b@1",
            "uvx --with ./b a",
            "uvx --python /opt/python a",
            "uvx a.whl",
            "uvx a.py",
            "uvx a@main",
            "uvx python@3.12 -m a",
            "uvx python3.12",
        ] {
            assert_eq!(describe(line), None, "{line}");
        }
    }

    #[test]
    fn a_package_that_npx_finds_without_the_registry_is_local() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for path in [
            "node_modules/@s/a",
            "node_modules/.bin/b",
            "sub",
            "bin/global",
        ] {
            fs::create_dir_all(root.join(path)).unwrap();
        }
        fs::write(
            root.join("package.json"),
            r#"{"name": "own", "bin": "x.js"}"#,
        )
        .unwrap();
        fs::write(root.join("bin/npx"), "").unwrap();
        for (line, expected) in [
            ("npx @s/a", true),
            ("npx b", true),
            ("npx own", true),
            (&format!("{}/bin/npx global", root.display()), true),
            ("npx @s/a@latest", false),
            ("npx absent", false),
            ("uvx b", false),
        ] {
            assert_eq!(
                parse(line).unwrap().is_local(&root.join("sub")),
                expected,
                "{line}"
            );
        }
    }
}
