//! The local folder in which every object is written before it is stored.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::ABANDONED_AFTER;
use crate::state::create_private_dir;

/// The prefix of staged files. Only these are removed, since the folder may hold others.
const PREFIX: &str = ".tmp";

pub struct Staging(pub PathBuf);

impl Staging {
    fn folder(&self) -> io::Result<&Path> {
        create_private_dir(&self.0).map(|()| &*self.0)
    }

    /// A file of mode 0600, which is removed when it is dropped.
    pub fn start(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(PREFIX, self.folder()?)
    }

    pub fn scratch(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.folder()?)
    }

    pub fn remove_abandoned(&self) -> io::Result<()> {
        let mut outcome = Ok(());
        for file in fs::read_dir(self.folder()?)?.flatten() {
            let modified = file.metadata().and_then(|file| file.modified());
            if file.file_name().to_string_lossy().starts_with(PREFIX)
                && modified.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
                && let Err(error) = fs::remove_file(file.path())
                // Another process may have been quicker.
                && error.kind() != ErrorKind::NotFound
            {
                outcome = outcome.and(Err(error));
            }
        }
        outcome
    }
}
