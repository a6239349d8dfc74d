//! A process's own `TMPDIR`, which lasts as long as the process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::state::{create_private_dir, random};

const FOLDER: &str = "tmp";
/// The longest `TMPDIR` with which Chromium starts, since it makes a Unix socket below it.
const MAX_LENGTH: usize = 60;

/// A folder in the data folder. The gateway chooses it, and the supervisor creates and removes it.
#[derive(Serialize, Deserialize)]
pub struct TempDir {
    pub folder: PathBuf,
    /// A short link to it, if its own path is too long.
    link: Option<PathBuf>,
}

impl TempDir {
    pub fn new(data_dir: &Path) -> TempDir {
        let name = hex::encode(random::<6>());
        let folder = data_dir.join(FOLDER).join(&name);
        let is_long = folder.as_os_str().len() > MAX_LENGTH;
        let link = is_long.then(|| PathBuf::from(format!("/tmp/trunkline-{name}")));
        TempDir { folder, link }
    }

    /// The path that the process is told.
    pub fn path(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.folder)
    }

    /// Creates the folder. It is locked, and so known to be in use, until the returned guard
    /// removes it.
    pub fn create(&self) -> io::Result<impl Drop> {
        create_private_dir(&self.folder)?;
        let lock = File::open(&self.folder)?;
        lock.lock_shared()?;
        if let Some(link) = &self.link {
            std::os::unix::fs::symlink(&self.folder, link)?;
        }
        Ok(scopeguard::guard(lock, |_lock| {
            let _ = fs::remove_dir_all(&self.folder);
            let _ = self.link.as_ref().map(fs::remove_file);
        }))
    }
}

/// Removes the folders that were left behind when a machine or a container stopped. Does blocking
/// I/O.
pub fn remove_stale_temp_dirs(data_dir: &Path) {
    let is_stale = |folder: &File| {
        // A new folder may not be locked yet.
        let age = folder.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        Some(age > Duration::from_secs(60) && folder.try_lock().is_ok())
    };
    let entries = data_dir.join(FOLDER).read_dir();
    for path in entries.into_iter().flatten().flatten().map(|it| it.path()) {
        if File::open(&path).is_ok_and(|folder| is_stale(&folder) == Some(true)) {
            let _ = fs::remove_dir_all(&path);
        }
    }
}
