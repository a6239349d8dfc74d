//! Writes the objects of one result.

use std::io::{self, BufWriter, ErrorKind, Write};

use tempfile::NamedTempFile;

use super::{Header, ObjectKey, OwnerHash, SpillStore, StoredObject};
use crate::output::id::SpillId;

/// The objects of one result. They share the user's quota, and none is evicted for another.
pub struct Batch<'a> {
    store: &'a SpillStore,
    owner: OwnerHash,
    ids: Vec<SpillId>,
    size: u64,
    /// Set after a failure, so that a store that hangs is waited for once and not for each part.
    has_failed: bool,
}

impl Batch<'_> {
    pub(super) fn new(store: &SpillStore, owner: OwnerHash) -> Batch<'_> {
        Batch {
            store,
            owner,
            ids: Vec::new(),
            size: 0,
            has_failed: false,
        }
    }

    pub fn start(&self, header: &Header) -> io::Result<Upload> {
        if self.has_failed {
            return Err(io::Error::other("the store failed on an earlier part"));
        }
        let mut upload = Upload {
            file: BufWriter::with_capacity(64 << 10, self.store.backend.staging.start()?),
            size: 0,
            limit: self.store.quotas.largest().saturating_sub(self.size),
        };
        serde_json::to_writer(&mut upload, header)?;
        upload.write_all(b"\n")?;
        Ok(upload)
    }

    /// Stores the object. The returned handle reads the local copy.
    pub fn commit(&mut self, upload: Upload) -> io::Result<StoredObject> {
        let (owner, id, file) = (self.owner, SpillId::new(), upload.file.into_inner()?);
        let stored = StoredObject::in_file(id, file.reopen()?)?;
        if let Err(error) = self.store.backend.publish(ObjectKey { owner, id }, file) {
            self.has_failed = true;
            return Err(error);
        }
        self.ids.push(id);
        self.size += upload.size;
        if let Err(error) = self.store.quotas.charge(owner, upload.size, &self.ids) {
            tracing::warn!(%error, "old spilled output could not be removed");
        }
        Ok(stored)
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
            let cause = "it is larger than output.quotaPerUser or output.quotaTotal";
            return Err(io::Error::new(ErrorKind::QuotaExceeded, cause));
        }
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
