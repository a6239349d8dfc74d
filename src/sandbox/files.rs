//! The files and folders that a confined process may use.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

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

/// The paths of one configuration that bear on every sandbox. Their links are resolved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GuardedPaths {
    /// The gateway's own files and folders, which no grant includes.
    protected: Vec<PathBuf>,
    /// What some server's users can change. Nothing in it may decide what a process is granted.
    writable: Vec<PathBuf>,
}

impl GuardedPaths {
    pub fn new(protected: &[PathBuf], writable: impl Iterator<Item = PathBuf>) -> GuardedPaths {
        // An audit to `/dev/stdout` or a configuration from a pipe is no file to protect.
        let is_file = |path: &&PathBuf| {
            !path.starts_with("/proc") && path.parent().is_none_or(|folder| folder != "/dev")
        };
        GuardedPaths {
            protected: protected.iter().filter(is_file).cloned().collect(),
            writable: writable.map(|path| resolve_links(&path)).collect(),
        }
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
    }
}

/// What a process is granted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileAccess {
    /// The folders that the gateway keeps for this process. They lie in the protected data folder.
    own: Vec<Grant>,
    /// All other grants, which give way to what is protected.
    named: Vec<Grant>,
    guarded: GuardedPaths,
}

impl FileAccess {
    pub fn new(guarded: GuardedPaths) -> FileAccess {
        FileAccess {
            own: Vec::new(),
            named: Vec::new(),
            guarded,
        }
    }

    /// Grants a folder that the gateway keeps for this process.
    pub fn allow_own(&mut self, folder: &Path, access: Access) {
        let path = resolve_links(folder);
        self.own.push(Grant { path, access });
    }

    /// Grants whatever a path leads to, if it exists, apart from what is protected.
    pub fn allow(&mut self, path: &Path, access: Access) {
        if let Some(path) = self.resolve_trusted(path)
            && !self.named.iter().any(|grant| grant.allows(&path, access))
        {
            self.named.push(Grant { path, access });
        }
    }

    /// Returns what an existing, absolute path leads to. It is `None` if that is by way of a link
    /// in a folder that users can write, since one could have put it there to be granted more.
    pub fn resolve_trusted(&self, path: &Path) -> Option<PathBuf> {
        // Collecting components drops a trailing slash, which would hide that a path is a link.
        let mut path: PathBuf = path.is_absolute().then(|| path.components().collect())?;
        for _ in 0..MAX_LINKS {
            let Some(link) = path.ancestors().filter(|it| it.is_symlink()).last() else {
                return path.canonicalize().ok();
            };
            let folder = link.parent()?.canonicalize().ok()?;
            // The links in `/proc`, to which `/dev/stdout` leads, would be followed as the gateway's.
            if self.is_writable(&folder) || folder.starts_with("/proc") {
                return None;
            }
            let mut target = folder.join(link.read_link().ok()?);
            target.extend(path.strip_prefix(link).ok()?);
            path = target.components().collect();
        }
        None
    }

    /// Whether this process, or any other server's, can change a path.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.guarded.is_writable(path) || self.own_writable().any(|own| path.starts_with(own))
    }

    /// Whether a folder holds the gateway's files, or a folder of another server's.
    pub fn holds_others_files(&self, folder: &Path) -> bool {
        let is_ours = |path| self.named.iter().any(|it| it.allows(path, Access::Write));
        let mut writable = self.guarded.writable.iter();
        self.protected_in(folder).next().is_some()
            || writable.any(|path| path.starts_with(folder) && path != folder && !is_ours(path))
    }

    /// A granted folder that cannot be listed, since it holds a protected folder.
    pub fn unlistable_folder(&self) -> Option<&Path> {
        let mut folders = self.named.iter().map(|grant| &*grant.path);
        folders.find(|folder| self.protected_in(folder).any(|path| path.is_dir()))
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
        self.guarded.protected.iter().any(|it| path.starts_with(it))
    }

    /// The protected paths that are beneath a folder.
    pub fn protected_in(&self, folder: &Path) -> impl Iterator<Item = &PathBuf> {
        (self.guarded.protected.iter()).filter(move |path| path.starts_with(folder))
    }

    /// Lists the grants as Landlock needs them. It cannot exclude, so a folder that holds something
    /// protected is granted entry by entry, and nothing can be created in that folder itself.
    pub fn grants(&self) -> Vec<Grant> {
        let (mut grants, mut pending) = (self.own.clone(), self.named.clone());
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
            // It may be listed only if no protected folder is in it, since that right reaches down.
            if !self.protected_in(&path).any(|path| path.is_dir()) {
                let access = Access::List;
                grants.push(Grant { path, access });
            }
        }
        grants
    }
}

/// Follows links as far as the path exists. A folder such as the data folder may not yet.
pub fn resolve_links(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
        if resolved.is_symlink() {
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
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
        let mut files = FileAccess::new(GuardedPaths::new(
            &[at("gateway.yaml"), at("state/data")],
            [].into_iter(),
        ));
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
    fn a_link_that_a_user_could_have_made_grants_nothing() {
        let root = tempfile::tempdir().expect("a folder");
        let at = |path: &str| resolve_links(root.path()).join(path);
        for folder in ["mine", "share", "private", "named"] {
            create_dir_all(at(folder)).expect("created");
        }
        for (link, target) in [
            ("mine/db", "private"),
            ("share/repo", "private"),
            ("operators-link-to-repo", "share/repo"),
            ("operators-link", "named"),
        ] {
            symlink(at(target), at(link)).expect("linked");
        }
        let mut files = FileAccess::new(GuardedPaths::new(&[], [at("share")].into_iter()));
        files.allow_own(&at("mine"), Access::Full);
        for path in [
            "mine/db",
            "share/repo/",
            "operators-link-to-repo",
            "operators-link",
        ] {
            files.allow(&at(path), Access::Write);
        }
        assert!(!allows(&files, &at("private"), Access::List));
        assert!(allows(&files, &at("named"), Access::Write));
    }
}
