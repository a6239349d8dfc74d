//! The files and folders that an entry's arguments name.

use std::path::{Component, Path, PathBuf};

use super::files::{Access, FileAccess};
use super::runtime::is_program;

/// Folders beneath which an argument grants only reading, since a change there alters the system.
const SYSTEM: [&str; 12] = [
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/nix", "/proc", "/run", "/sbin", "/sys",
    "/usr",
];

/// Splits an argument into what comes before a path, such as `--db=`, and the rest.
fn split(argument: &str) -> (&str, &str) {
    let flag = argument.find('=').filter(|_| argument.starts_with('-'));
    argument.split_at(flag.map_or(0, |at| at + 1))
}

fn is_written_as_relative(text: &str) -> bool {
    let first = Path::new(text).components().next();
    matches!(first, Some(Component::CurDir | Component::ParentDir))
}

fn join(folder: &Path, path: &str) -> String {
    let joined: PathBuf = folder.join(path).components().collect();
    joined.to_string_lossy().into_owned()
}

/// Makes an argument absolute if it is a path relative to `folder`: one that starts with a dot, that
/// exists, or whose own folder exists. `previous` is the argument before it.
pub fn absolute_argument(folder: &Path, previous: &str, argument: &str) -> String {
    let (flag, value) = split(argument);
    let path = folder.join(value);
    let has_folder = value.contains('/') && path.parent().is_some_and(Path::is_dir);
    // What follows Python's `-m` is a module, although a folder may have its name.
    let is_path = is_written_as_relative(value) || has_folder || path.exists() && previous != "-m";
    if is_path && !value.is_empty() && Path::new(value).is_relative() {
        format!("{flag}{}", join(folder, value))
    } else {
        argument.to_owned()
    }
}

/// Makes a variable's value absolute if it is a path relative to `folder`. Most values are no paths,
/// so it must start with a dot, or name a file that exists.
pub fn absolute_variable(folder: &Path, value: &str) -> String {
    let is_file = Path::new(value).is_relative() && folder.join(value).is_file();
    if is_written_as_relative(value) || is_file {
        join(folder, value)
    } else {
        value.to_owned()
    }
}

/// The absolute paths among the arguments. A lone `/` is left out, since it is more often the root
/// of a URL than the wish to share the whole machine.
fn paths(args: &[String]) -> impl Iterator<Item = &Path> {
    let values = args.iter().map(|argument| split(argument).1);
    let paths = values.map(|value| {
        let after_scheme = ["file://", "sqlite://"].map(|scheme| value.strip_prefix(scheme));
        Path::new(after_scheme.into_iter().flatten().next().unwrap_or(value))
    });
    paths.filter(|path| path.is_absolute() && path.parent().is_some())
}

/// The arguments that name scripts or executables, which no process may change.
pub fn programs(args: &[String]) -> impl Iterator<Item = &Path> {
    paths(args).filter(|path| is_program(path))
}

/// Grants what the other arguments name.
pub fn allow_data(files: &mut FileAccess, args: &[String]) {
    let mut named: Vec<_> = paths(args).filter(|path| !is_program(path)).collect();
    // A folder comes before what is in it, so that a link in it is seen to be writable.
    named.sort();
    for path in named {
        let Some(path) = files.follow(path).filter(|path| path.parent().is_some()) else {
            continue;
        };
        let is_system = SYSTEM.iter().any(|system| path.starts_with(system));
        let access = if is_system {
            Access::Read
        } else {
            Access::Write
        };
        files.allow(&path, access);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_a_relative_path_is_made_absolute() {
        let folder = tempfile::tempdir().expect("a folder");
        std::fs::create_dir(folder.path().join("docs")).expect("created");
        let root = folder.path().display().to_string();
        for (previous, argument, expected) in [
            ("", "docs", "ROOT/docs"),
            ("", "docs/new.db", "ROOT/docs/new.db"),
            ("", ".", "ROOT"),
            ("", "./new.db", "ROOT/new.db"),
            ("", "../other", "ROOT/../other"),
            ("", "--root=docs", "--root=ROOT/docs"),
            ("-m", "docs", "docs"),
            ("", "@scope/package", "@scope/package"),
            ("", "https://example.com/a", "https://example.com/a"),
            ("", "/srv/", "/srv/"),
            ("", "--name=", "--name="),
            ("", "stdio", "stdio"),
        ] {
            let absolute = absolute_argument(folder.path(), previous, argument);
            assert_eq!(absolute, expected.replace("ROOT", &root));
        }
        assert_eq!(absolute_variable(folder.path(), "docs"), "docs");
        assert_eq!(absolute_variable(folder.path(), "./a"), format!("{root}/a"));
    }
}
