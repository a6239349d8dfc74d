//! The installed copies of one server's package, in a folder that several processes may share.
//!
//! ```text
//! lock                 held briefly, to add, choose or remove a copy
//! install.lock         held throughout an install
//! copies/<n>/lock      shared by all who use the copy; a later copy has a higher number
//!            record    written last: without it, the copy is not installed
//!            files/    the package, which only its install may write
//!            cache/    npm's or uv's
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::command::PackageCommand;
use crate::state::{create_private_dir, digest};

/// A copy of a package, which stays on disk at least as long as this value lives.
#[derive(Debug, derive_more::Deref)]
pub struct InstalledPackage {
    /// What the server must be able to read and run, and must not be able to write.
    pub folder: PathBuf,
    #[deref]
    contents: Contents,
    pub(super) lease: Lease,
}

/// What an install produced.
#[derive(Debug, Deserialize, Serialize)]
pub struct Contents {
    pub name: String,
    pub version: String,
    /// What to start, with the server's own arguments.
    pub program: PathBuf,
    /// The folder to put first on `PATH`.
    pub bin: PathBuf,
    /// The installation of Python that it runs on, if that is outside the copy's folder.
    pub runtime: Option<PathBuf>,
    /// The packages and versions, in the form in which resolving names them.
    pub(super) releases: Vec<String>,
}

#[derive(Deserialize, Serialize)]
struct Record {
    key: String,
    contents: Contents,
}

#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn new(folder: PathBuf) -> Store {
        Store { folder }
    }

    /// Identifies the copies that serve a command. The folder counts, since Python's cannot be moved.
    pub fn key(&self, command: &PackageCommand) -> String {
        let parts = [
            &self.folder.to_string_lossy(),
            <&str>::from(command.manager),
            command.program.as_deref().unwrap_or_default(),
            command.python.as_deref().unwrap_or_default(),
        ];
        hex::encode(digest(parts.into_iter().chain(command.specs())))
    }

    pub fn newest(&self, key: &str) -> io::Result<Option<InstalledPackage>> {
        let _lock = self.lock()?;
        for (_, copy) in self.copies()? {
            if let Some(record) = Record::read(&copy).filter(|record| record.key == key) {
                return Ok(Some(self.lease(copy)?.into_package(record.contents)));
            }
        }
        Ok(None)
    }

    /// Makes an empty copy, which is removed unless it is finished.
    pub fn draft(&self) -> io::Result<Lease> {
        let _lock = self.lock()?;
        let number = self
            .copies()?
            .first()
            .map_or(1, |(last, _)| last.saturating_add(1));
        let copy = self.folder.join(format!("copies/{number}"));
        create_private_dir(&copy.join("files"))?;
        create_private_dir(&copy.join("cache"))?;
        self.lease(copy)
    }

    pub fn try_lock_installs(&self) -> io::Result<Option<File>> {
        try_lock(&self.folder.join("install.lock"))
    }

    fn lock(&self) -> io::Result<File> {
        loop {
            create_private_dir(&self.folder.join("copies"))?;
            let file = open_lock(&self.folder.join("lock"))?;
            file.lock()?;
            // Its last holder may have removed the whole folder.
            if file.metadata()?.nlink() > 0 {
                return Ok(file);
            }
        }
    }

    fn lease(&self, copy: PathBuf) -> io::Result<Lease> {
        let lock = open_lock(&copy.join("lock"))?;
        lock.lock_shared()?;
        let store = self.clone();
        store.tidy();
        Ok(Lease { store, copy, lock })
    }

    /// Each copy's number and folder, newest first.
    fn copies(&self) -> io::Result<Vec<(u64, PathBuf)>> {
        let mut copies: Vec<_> = fs::read_dir(self.folder.join("copies"))?
            .flatten()
            .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
            .collect();
        copies.sort_by(|a, b| b.cmp(a));
        Ok(copies)
    }

    /// Removes old copies in the background. Without a runtime, that is left to the next start.
    fn tidy(&self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let store = self.clone();
            runtime.spawn_blocking(move || {
                if store.folder.exists()
                    && let Err(error) = store.remove_old()
                {
                    tracing::warn!(folder = %store.folder.display(), %error, "could not remove an old package");
                }
            });
        }
    }

    /// Removes each copy that nobody uses, if it is unfinished, or has a successor, or only other
    /// commands' copies are in use. So the copy that the next start needs outlasts the gateway.
    fn remove_old(&self) -> io::Result<()> {
        let lock = self.lock()?;
        let mut copies = Vec::new();
        for (_, copy) in self.copies()? {
            let key = Record::read(&copy).map(|record| record.key);
            let unused = try_lock(&copy.join("lock"))?;
            copies.push((copy, key, unused));
        }
        let used = copies.iter().filter(|(_, _, unused)| unused.is_none());
        let used: Vec<_> = used.filter_map(|(_, key, _)| key.clone()).collect();
        let (mut newer, mut old) = (Vec::new(), Vec::new());
        for (copy, key, unused) in copies {
            let is_wanted = key
                .as_ref()
                .is_some_and(|key| !newer.contains(key) && (used.is_empty() || used.contains(key)));
            newer.extend(key);
            if let Some(copy_lock) = unused.filter(|_| !is_wanted) {
                File::create(copy.join("record"))?;
                old.push((copy, copy_lock));
            }
        }
        // Their records are blank, so the slow part need hold up no start.
        drop(lock);
        for (copy, _) in &old {
            remove_folder(&copy.join("files"))?;
            remove_folder(&copy.join("cache"))?;
        }
        if old.is_empty() {
            return Ok(());
        }
        let _lock = self.lock()?;
        old.into_iter().try_for_each(|(copy, copy_lock)| {
            drop(copy_lock);
            remove_folder(&copy)
        })
    }
}

impl Record {
    /// Reads a finished copy's record, unless its program or its Python has since gone.
    fn read(copy: &Path) -> Option<Record> {
        let record: Record = serde_json::from_slice(&fs::read(copy.join("record")).ok()?).ok()?;
        let python = record.contents.bin.join("python");
        let is_whole =
            record.contents.program.exists() && (python.exists() || !python.is_symlink());
        is_whole.then_some(record)
    }
}

/// The use of a copy, which keeps every process from removing it.
#[derive(Debug)]
pub struct Lease {
    store: Store,
    copy: PathBuf,
    lock: File,
}

impl Lease {
    pub fn files(&self) -> PathBuf {
        self.copy.join("files")
    }

    pub fn cache(&self) -> PathBuf {
        self.copy.join("cache")
    }

    /// Whether `path` is a file of the copy. An install script may have left a link to any other.
    pub fn has_file(&self, path: &Path) -> bool {
        let real = path
            .canonicalize()
            .ok()
            .zip(self.files().canonicalize().ok());
        real.is_some_and(|(path, files)| path.starts_with(files) && path.is_file())
    }

    /// Records the copy as installed.
    pub fn finish(self, key: String, contents: Contents) -> io::Result<InstalledPackage> {
        remove_folder(&self.cache())?;
        create_private_dir(&self.cache())?;
        // After a power failure, there must be no record of files that were lost.
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&self.lock)?;
        let record = Record { key, contents };
        let _lock = self.store.lock()?;
        fs::write(self.copy.join("record"), serde_json::to_vec(&record)?)?;
        self.store.tidy();
        Ok(self.into_package(record.contents))
    }

    fn into_package(self, contents: Contents) -> InstalledPackage {
        InstalledPackage {
            folder: self.files(),
            contents,
            lease: self,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
        self.store.tidy();
    }
}

/// Removes the servers' folders in `parent`, but for the `configured` ones and those that some process
/// still uses. It blocks.
pub fn remove_unconfigured(parent: &Path, configured: &[PathBuf]) -> io::Result<()> {
    if !parent.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(parent)? {
        let store = Store::new(entry?.path());
        if store.folder.is_dir() && !configured.contains(&store.folder) {
            let _lock = store.lock()?;
            let copies = store.copies()?;
            let is_unused =
                |(_, copy): &(u64, PathBuf)| matches!(try_lock(&copy.join("lock")), Ok(Some(_)));
            if copies.iter().all(is_unused) {
                // Records go first, so that a crash leaves no half copy that counts as installed.
                for (_, copy) in copies {
                    let _ = fs::remove_file(copy.join("record"));
                }
                remove_folder(&store.folder.join("copies"))?;
                remove_folder(&store.folder)?;
            }
        }
    }
    Ok(())
}

/// Removes a folder that another process may be removing too.
fn remove_folder(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)
}

/// Locks a file exclusively, unless someone else has a lock on it.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = open_lock(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
