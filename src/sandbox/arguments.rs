//! The files and folders that an entry's arguments name, and their meaning in another working folder.

use std::path::{Component, Path, PathBuf};

use super::files::{Access, FileAccess};
use super::runtime::is_program;

/// Folders beneath which an argument grants only reading, since a change there alters the system.
const SYSTEM: [&str; 12] = [
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/nix", "/proc", "/run", "/sbin", "/sys",
    "/usr",
];
/// Programs whose first argument is code, even if it is a folder.
const INTERPRETERS: [&str; 4] = ["node", "python", "python3", "bun"];
/// Package managers, and the options by which they are told a project. Later relative paths start
/// there.
const PACKAGE_MANAGERS: [&str; 5] = ["uv", "poetry", "npm", "pnpm", "yarn"];
const PROJECT_OPTIONS: [&str; 5] = ["--directory", "--project", "--prefix", "--cwd", "-C"];

/// What the arguments of a process name.
#[derive(Default)]
pub struct NamedPaths {
    /// The arguments, with those that are clearly relative paths made absolute.
    pub absolute: Vec<String>,
    /// Scripts, executables and projects, which no process may change.
    pub code: Vec<PathBuf>,
    data: Vec<PathBuf>,
}

impl NamedPaths {
    /// Reads the arguments of `program`, whose relative paths start at `folder`.
    pub fn new(program: &str, args: &[String], folder: &Path) -> NamedPaths {
        let is_one_of = |names: &[&str]| names.iter().any(|it| Path::new(program).ends_with(it));
        let (mut named, mut has_moved) = (NamedPaths::default(), false);
        for (index, argument) in args.iter().enumerate() {
            let (flag, value) = split(argument);
            let previous = index.checked_sub(1).map_or("", |previous| &args[previous]);
            let option = flag.strip_suffix('=').unwrap_or(previous);
            let is_project = is_one_of(&PACKAGE_MANAGERS) && PROJECT_OPTIONS.contains(&option);
            let is_relative = !value.is_empty() && !has_moved && Path::new(value).is_relative();
            let joined = folder.join(value);
            // A folder's bare name may also be a subcommand or any other word, so it stays as it is.
            let is_path = starts_with_dot(value)
                || joined.is_file()
                || value.contains('/') && joined.parent().is_some_and(Path::is_dir);
            let is_module = option == "-m" && is_one_of(&INTERPRETERS);
            let path = match value
                .strip_prefix("file://")
                .or(value.strip_prefix("sqlite://"))
            {
                Some(path) => path.into(),
                None if is_module => module_path(folder, value),
                None if is_relative => joined.components().collect(),
                None => PathBuf::from(value),
            };
            named
                .absolute
                .push(if is_relative && is_path && !is_module {
                    format!("{flag}{}", path.display())
                } else {
                    argument.clone()
                });
            has_moved |= is_project && option != "--project";
            // A command for a shell may name a script among its words.
            let words = value.split_whitespace().filter(|word| *word != value);
            named.code.extend(
                words
                    .map(|word| folder.join(word))
                    .filter(|it| is_program(it)),
            );
            // A lone `/` is more often the root of a URL than the wish to share the whole machine.
            if !path.is_absolute() || path.parent().is_none() || !path.exists() {
                continue;
            }
            if is_project
                || is_module
                || is_program(&path)
                || index == 0 && is_one_of(&INTERPRETERS)
            {
                named.code.push(path);
            } else {
                named.data.push(path);
            }
        }
        named
    }

    /// The paths that the process may change.
    pub fn writable(self) -> impl Iterator<Item = PathBuf> {
        self.data.into_iter().filter(|path| !is_system(path))
    }

    /// Grants all but the code.
    pub fn allow_data(&self, files: &mut FileAccess) {
        for path in self
            .data
            .iter()
            .filter_map(|it| files.resolve_trusted(it))
            .collect::<Vec<_>>()
        {
            let access = if is_system(&path) {
                Access::Read
            } else {
                Access::Write
            };
            if path.parent().is_some() {
                files.allow(&path, access);
            }
        }
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}

/// Splits an argument into what comes before a path, such as `--db=`, and the rest.
fn split(argument: &str) -> (&str, &str) {
    let flag = argument.find('=').filter(|_| argument.starts_with('-'));
    argument.split_at(flag.map_or(0, |at| at + 1))
}

fn starts_with_dot(text: &str) -> bool {
    let first = Path::new(text).components().next();
    matches!(first, Some(Component::CurDir | Component::ParentDir))
}

/// The file or folder in which Python would find a module.
fn module_path(folder: &Path, module: &str) -> PathBuf {
    let package = folder.join(module.split('.').next().unwrap_or(module));
    if package.is_dir() {
        package
    } else {
        package.with_extension("py")
    }
}

/// Makes a variable's value absolute if it is clearly a path relative to `folder`.
pub fn absolute_variable(folder: &Path, value: &str) -> String {
    let joined: PathBuf = folder.join(value).components().collect();
    if starts_with_dot(value) || Path::new(value).is_relative() && joined.is_file() {
        joined.to_string_lossy().into_owned()
    } else {
        value.to_owned()
    }
}

/// Links into `working_folder` each entry of `folder` at which a word of these texts could start
/// as a relative path. Such a word then leads where it did, whether it is a path or not.
pub fn link_relative_paths<'a>(
    folder: &Path,
    working_folder: &Path,
    texts: impl Iterator<Item = &'a str>,
) {
    let words = texts.flat_map(|text| text.split([' ', '=', ':', ',']));
    for word in words.map(|word| word.strip_prefix("./").unwrap_or(word)) {
        let name = word.split('/').next().unwrap_or(word);
        for target in [folder.join(name), module_path(folder, name)] {
            if target.parent() == Some(folder)
                && let Some(name) = target.file_name().filter(|_| target.exists())
            {
                // It fails if the name is taken, as it is from the second start on.
                let _ = std::os::unix::fs::symlink(&target, working_folder.join(name));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn folder() -> tempfile::TempDir {
        let folder = tempfile::tempdir().expect("a folder");
        std::fs::create_dir(folder.path().join("docs")).expect("created");
        for file in ["main.py", "app.db"] {
            std::fs::write(folder.path().join(file), "").expect("written");
        }
        folder
    }

    #[test]
    fn arguments_are_made_absolute_and_sorted_into_code_and_data() {
        let folder = folder();
        // Each row is a command, and then its arguments, its code and its data. `@` is the folder.
        for (command, expected) in [
            ("x docs stdio", "docs stdio; ; @/docs"),
            (
                "x . docs/new.db ./new.db ../b",
                "@ @/docs/new.db @/new.db @/../b; ; @",
            ),
            ("x --db=app.db --name=", "--db=@/app.db --name=; ; @/app.db"),
            (
                "x scope/package https://example.com/a /",
                "scope/package https://example.com/a /; ; ",
            ),
            (
                "python3 main.py ./docs",
                "@/main.py @/docs; @/main.py; @/docs",
            ),
            ("python3 -m main", "-m main; @/main.py; "),
            ("python3 -m docs.server", "-m docs.server; @/docs; "),
            ("node ./docs", "@/docs; @/docs; "),
            (
                "uv --directory docs run main.py",
                "--directory docs run main.py; @/docs; ",
            ),
            ("x --directory docs", "--directory docs; ; @/docs"),
        ] {
            let words: Vec<_> = command.split(' ').map(String::from).collect();
            let named = NamedPaths::new(&words[0], &words[1..], folder.path());
            let [code, data] =
                [&named.code, &named.data].map(|it| it.iter().map(|it| it.display()).join(" "));
            let found = format!("{}; {code}; {data}", named.absolute.join(" "));
            assert_eq!(
                found.replace(&*folder.path().to_string_lossy(), "@"),
                expected
            );
        }
    }

    #[test]
    fn a_word_that_may_be_a_relative_path_is_linked() {
        let (folder, working) = (folder(), tempfile::tempdir().expect("a folder"));
        let texts = [
            "python3 -m main",
            "OUT=docs/new.json",
            "..",
            ".",
            "",
            "/docs",
            "missing",
        ];
        link_relative_paths(folder.path(), working.path(), texts.into_iter());
        let links = working.path().read_dir().expect("listed").flatten();
        let names: Vec<_> = links.map(|link| link.file_name()).sorted().collect();
        assert_eq!(names, ["docs", "main.py"]);
    }
}
