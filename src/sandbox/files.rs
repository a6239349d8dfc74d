//! The files and folders that a confined process may use.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// What may be done beneath a path. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// Listing folders.
    List,
    /// Reading and running files.
    Read,
    Write,
    /// Making Unix sockets and connecting to them. It is apart from `Write` because a folder that
    /// an argument names may hold the socket of a container engine.
    Full,
}

/// Access to a file, or to all that is beneath a folder. The path has no link in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub path: PathBuf,
    pub access: Access,
}

impl Grant {
    pub fn allows(&self, path: &Path, access: Access) -> bool {
        self.access >= access && path.starts_with(&self.path)
    }
}

/// What a process is granted, and what no grant may include.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileAccess {
    /// The folders that the gateway keeps for this process. They lie in the protected data folder.
    own: Vec<Grant>,
    shared: Vec<Grant>,
    protected: Vec<PathBuf>,
}

impl FileAccess {
    pub fn new(protected: &[PathBuf]) -> FileAccess {
        // A protected link counts both where it is and where it leads.
        let link = |path: &Path| Some(resolve_links(path.parent()?).join(path.file_name()?));
        let both = |path: &PathBuf| link(path).into_iter().chain([resolve_links(path)]);
        let mut protected: Vec<_> = protected.iter().flat_map(both).collect();
        // An audit to `/dev/stdout` or a configuration from a pipe is no file to protect.
        protected.retain(|path| {
            !path.starts_with("/proc") && path.parent().is_none_or(|it| it != "/dev")
        });
        protected.dedup();
        FileAccess {
            own: Vec::new(),
            shared: Vec::new(),
            protected,
        }
    }

    /// Grants a folder that the gateway keeps for this process.
    pub fn allow_own(&mut self, folder: &Path, access: Access) {
        let path = resolve_links(folder);
        self.own.push(Grant { path, access });
    }

    /// Grants whatever a path leads to, if it exists, apart from what is protected.
    pub fn allow(&mut self, path: &Path, access: Access) {
        if let Some(path) = self.follow(path)
            && !self.shared.iter().any(|grant| grant.allows(&path, access))
        {
            self.shared.push(Grant { path, access });
        }
    }

    /// Returns what an absolute path leads to. It is `None` if that is by way of a link in a folder
    /// that the process can write, since the process could have put it there to be granted more.
    pub fn follow(&self, path: &Path) -> Option<PathBuf> {
        let target = path.canonicalize().ok().filter(|_| path.is_absolute())?;
        let is_planted = |link: &Path| {
            link.is_symlink() && self.is_writable(&resolve_links(link.parent().unwrap_or(link)))
        };
        (target == path || !path.ancestors().any(is_planted)).then_some(target)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        let mut grants = self.own.iter().chain(&self.shared);
        grants.any(|grant| grant.allows(path, Access::Write))
    }

    /// The process's own folders that it can fill.
    pub fn own_writable(&self) -> impl Iterator<Item = &Path> {
        let writable = self.own.iter().filter(|own| own.access >= Access::Write);
        writable.map(|own| &*own.path)
    }

    pub fn is_own(&self, path: &Path) -> bool {
        self.own.iter().any(|own| path.starts_with(&own.path))
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        self.protected.iter().any(|it| path.starts_with(it))
    }

    /// The protected paths that are beneath a folder.
    pub fn protected_in(&self, folder: &Path) -> impl Iterator<Item = &PathBuf> {
        (self.protected.iter()).filter(move |path| path.starts_with(folder))
    }

    /// Lists the grants as Landlock needs them. It cannot exclude, so a folder that holds something
    /// protected is granted entry by entry, and nothing can be created in that folder itself.
    pub fn grants(&self) -> Vec<Grant> {
        let (mut grants, mut pending) = (self.own.clone(), self.shared.clone());
        while let Some(Grant { path, access }) = pending.pop() {
            if self.is_protected(&path) {
                continue;
            }
            if self.protected_in(&path).next().is_none() {
                grants.push(Grant { path, access });
                continue;
            }
            // A link needs no grant: what counts is where it leads.
            let entries = path.read_dir().into_iter().flatten().flatten();
            let entries = entries.map(|entry| entry.path());
            pending.extend(
                (entries.filter(|path| !path.is_symlink())).map(|path| Grant { path, access }),
            );
            // The right to list reaches every folder below, protected ones too.
            if !self.protected_in(&path).any(|path| path.is_dir()) {
                let access = Access::List;
                grants.push(Grant { path, access });
            }
        }
        grants
    }
}

/// Resolves the links in as much of an absolute path as exists.
pub fn resolve_links(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|ancestor| {
        let mut resolved = ancestor.canonicalize().ok()?;
        resolved.extend(path.strip_prefix(ancestor).ok()?);
        Some(resolved)
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use std::fs::{create_dir_all, write};
    use std::os::unix::fs::symlink;

    use super::*;

    fn allows(files: &FileAccess, path: &Path, access: Access) -> bool {
        (files.grants().iter()).any(|grant| grant.allows(path, access))
    }

    #[test]
    fn a_folder_is_granted_around_what_is_protected() {
        let root = tempfile::tempdir().expect("a folder");
        let at = |path: &str| resolve_links(&root.path().join(path));
        for folder in [
            "docs",
            "state/data/mine",
            "state/data/theirs",
            "state/notes",
        ] {
            create_dir_all(at(folder)).expect("created");
        }
        write(at("gateway.yaml"), "").expect("written");
        symlink(at("state/data"), at("link")).expect("linked");
        let mut files = FileAccess::new(&[at("gateway.yaml"), at("state/data")]);
        files.allow_own(&at("state/data/mine"), Access::Full);
        files.allow(root.path(), Access::Write);
        files.allow(&at("state/data/theirs"), Access::Read);
        for path in ["docs/new", "state/notes/new", "state/data/mine/new"] {
            assert!(allows(&files, &at(path), Access::Write), "{path}");
        }
        for path in ["gateway.yaml", "state/data/theirs", "link/secret", "new"] {
            assert!(!allows(&files, &at(path), Access::List), "{path}");
        }
    }

    #[test]
    fn a_link_that_the_process_could_have_made_grants_nothing() {
        let root = tempfile::tempdir().expect("a folder");
        let at = |path: &str| resolve_links(root.path()).join(path);
        for folder in ["mine", "private", "named"] {
            create_dir_all(at(folder)).expect("created");
        }
        symlink(at("private"), at("mine/db")).expect("linked");
        symlink(at("named"), at("operators-link")).expect("linked");
        let mut files = FileAccess::new(&[]);
        files.allow_own(&at("mine"), Access::Full);
        files.allow(&at("mine/db"), Access::Write);
        files.allow(&at("operators-link"), Access::Write);
        assert!(!allows(&files, &at("private"), Access::List));
        assert!(allows(&files, &at("named"), Access::Write));
    }
}
