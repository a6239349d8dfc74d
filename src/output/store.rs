//! Spills as immutable objects in a folder, with expiry and a quota for each user. Blocks.
//!
//! Later releases must open what this one wrote: `docs/large-output.md` has the layout.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, DirEntry, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::id::Id;
use crate::config::OutputConfig;
use crate::protocol::{Raw, Span};

/// An unfinished file may be another process's, until it has lain untouched this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const MAX_HEADER: u64 = 4096;
/// A user's objects are listed once for each such share of the quota, not for each spill.
const QUOTA_STEPS: u64 = 16;

pub struct Store {
    objects: PathBuf,
    unfinished: PathBuf,
    keep_for: Duration,
    quota: u64,
    /// How much may be added to a user's folder before its quota is checked again.
    allowances: Mutex<HashMap<PathBuf, u64>>,
}

/// The first line of an object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub mime_type: String,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Text,
    Base64,
}

pub struct Stored {
    pub id: Id,
    pub header: Header,
    /// UTF-8 text, which is JSON only by chance. It is a `Raw` so that the spool can read it.
    pub body: Raw,
}

impl Store {
    pub fn open(root: PathBuf, config: &OutputConfig) -> io::Result<Store> {
        let store = Store {
            objects: root.join("v1"),
            unfinished: root.join("unfinished"),
            keep_for: config.keep_for,
            quota: config.quota_per_user,
            allowances: Mutex::default(),
        };
        private_folder(&store.objects)?;
        Ok(store)
    }

    pub fn batch(&self, user: &str) -> Batch<'_> {
        Batch {
            store: self,
            folder: self.folder_of(user),
            ids: Vec::new(),
            size: 0,
        }
    }

    /// Expiry is told from the id alone, so no answer says whether another user has the object.
    pub fn get(&self, user: &str, id: Id) -> io::Result<Stored> {
        if id.age() > self.keep_for {
            let kept = humantime::format_duration(self.keep_for);
            let cause = format!("this output has expired: output is kept for {kept}.");
            return Err(io::Error::other(cause));
        }
        match File::open(self.folder_of(user).join(id.to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(io::Error::other(
                "unknown output: the URI is wrong, or the output was removed to make room for newer.",
            )),
            file => Stored::read(id, file?),
        }
    }

    /// A file without a name, for an answer that is too large for memory.
    pub fn scratch(&self) -> io::Result<File> {
        tempfile::tempfile_in(private_folder(&self.unfinished)?)
    }

    /// Goes on past a failure, and reports the first.
    pub fn sweep(&self) -> io::Result<()> {
        self.allowances.lock().clear();
        let mut outcome = Ok(());
        for file in entries(&self.unfinished)? {
            let modified = file.metadata().and_then(|file| file.modified());
            if modified.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
                outcome = outcome.and(remove(&file.path()));
            }
        }
        for folder in entries(&self.objects)? {
            if folder.path().is_dir() {
                outcome = outcome.and(self.trim(&folder.path(), &[]).map(drop));
            }
        }
        outcome
    }

    fn folder_of(&self, user: &str) -> PathBuf {
        self.objects
            .join(hex::encode(digest(&SHA256, user.as_bytes())))
    }

    /// Removes a user's oldest objects while they are expired or over the quota, and tells the
    /// size of the rest.
    fn trim(&self, folder: &Path, spared: &[Id]) -> io::Result<u64> {
        let object = |file: DirEntry| {
            Some((
                Id::parse(file.file_name().to_str()?)?,
                file.metadata().ok()?.len(),
            ))
        };
        let mut objects: Vec<(Id, u64)> = entries(folder)?.filter_map(object).collect();
        objects.sort_unstable();
        let mut used: u64 = objects.iter().map(|(_, size)| size).sum();
        let mut goal = self.quota;
        for (id, size) in objects.into_iter().filter(|(id, _)| !spared.contains(id)) {
            if id.age() <= self.keep_for {
                if used <= goal {
                    break;
                }
                goal = self.quota - self.quota / QUOTA_STEPS;
            }
            remove(&folder.join(id.to_string()))?;
            used -= size;
        }
        Ok(used)
    }
}

impl Stored {
    fn read(id: Id, file: File) -> io::Result<Stored> {
        let mut line = Vec::new();
        BufReader::new((&file).take(MAX_HEADER)).read_until(b'\n', &mut line)?;
        let range = line.len() as u64..file.metadata()?.len();
        let file = Arc::new(file);
        Ok(Stored {
            id,
            header: serde_json::from_slice(&line)?,
            body: Raw::Spooled(Arc::new(Span { file, range })),
        })
    }
}

/// The objects of one result. They share the user's quota, and none makes room for another.
pub struct Batch<'a> {
    store: &'a Store,
    folder: PathBuf,
    ids: Vec<Id>,
    size: u64,
}

impl Batch<'_> {
    pub fn start(&self, header: &Header) -> io::Result<Upload> {
        let file = NamedTempFile::new_in(private_folder(&self.store.unfinished)?)?;
        let mut upload = Upload {
            file: BufWriter::with_capacity(64 << 10, file),
            size: 0,
            limit: self.store.quota.saturating_sub(self.size),
        };
        serde_json::to_writer(&mut upload, header)?;
        upload.write_all(b"\n")?;
        Ok(upload)
    }

    /// Gives the object its name once all of it is on disk, so that none is ever seen in part.
    pub fn commit(&mut self, upload: Upload) -> io::Result<Stored> {
        let (id, file) = (Id::new()?, upload.file.into_inner()?);
        file.as_file().sync_data()?;
        let path = private_folder(&self.folder)?.join(id.to_string());
        let stored = Stored::read(id, file.reopen()?)?;
        file.persist(path)?;
        self.ids.push(id);
        self.size += upload.size;
        if let Err(error) = self.make_room(upload.size) {
            tracing::warn!(%error, "old spilled output could not be removed");
        }
        Ok(stored)
    }

    fn make_room(&self, added: u64) -> io::Result<()> {
        let store = self.store;
        if let Some(allowance) = store.allowances.lock().get_mut(&self.folder)
            && *allowance >= added
        {
            *allowance -= added;
            return Ok(());
        }
        let free = store
            .quota
            .saturating_sub(store.trim(&self.folder, &self.ids)?);
        let allowance = free.min(store.quota / QUOTA_STEPS);
        store
            .allowances
            .lock()
            .insert(self.folder.clone(), allowance);
        Ok(())
    }
}

/// An object that is being written. Dropping it removes it.
pub struct Upload {
    file: BufWriter<NamedTempFile>,
    size: u64,
    limit: u64,
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len() as u64;
        if self.size > self.limit {
            let cause = "it is larger than output.quotaPerUser";
            return Err(io::Error::new(ErrorKind::QuotaExceeded, cause));
        }
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn private_folder(path: &Path) -> io::Result<&Path> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    Ok(path)
}

fn entries(folder: &Path) -> io::Result<impl Iterator<Item = DirEntry>> {
    Ok(fs::read_dir(private_folder(folder)?)?.flatten())
}

/// Another process may have been quicker.
fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
