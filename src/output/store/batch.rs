//! Writes the objects of one result.

use std::io::{self, BufWriter, ErrorKind, Write};

use tempfile::NamedTempFile;

use super::{Encoding, Header, ObjectKey, OwnerHash, SpillStore, StoredObject};
use crate::output::id::SpillId;
use crate::protocol::Raw;
use crate::spool;

/// The objects of one result. They share the user's quota, and none is evicted for another.
pub struct Batch<'a> {
    store: &'a SpillStore,
    owner: OwnerHash,
    ids: Vec<SpillId>,
    size: u64,
    /// Set after a failure, so that a store that hangs is waited for once and not for each part.
    has_failed: bool,
}

impl<'a> Batch<'a> {
    pub fn new(store: &'a SpillStore, user: &str) -> Batch<'a> {
        Batch {
            store,
            owner: super::owner(user),
            ids: Vec::new(),
            size: 0,
            has_failed: false,
        }
    }

    pub fn start(&self, mime_type: &str, encoding: Encoding) -> Upload {
        let header = Header {
            mime_type: mime_type.to_owned(),
            encoding,
        };
        let limit = self.store.quotas.largest().saturating_sub(self.size);
        Upload {
            file: self.stage(&header),
            header,
            size: 0,
            limit,
        }
    }

    fn stage(&self, header: &Header) -> io::Result<BufWriter<NamedTempFile>> {
        if self.has_failed {
            return Err(io::Error::other("the store failed on an earlier part"));
        }
        let mut file = BufWriter::with_capacity(64 << 10, self.store.backend.staging.start()?);
        writeln!(file, "{}", serde_json::to_string(header)?)?;
        Ok(file)
    }

    /// Stores the object. The returned handle reads the local copy.
    pub fn commit(&mut self, upload: Upload) -> io::Result<StoredObject> {
        let (owner, id, file) = (self.owner, SpillId::new(), upload.file?.into_inner()?);
        // Quotas count the header too.
        let size = file.as_file().metadata()?.len();
        if size > upload.limit {
            return Err(over_quota());
        }
        let stored = StoredObject::in_file(id, file.reopen()?)?;
        if let Err(error) = self.store.backend.publish(ObjectKey { owner, id }, file) {
            self.has_failed = true;
            return Err(error);
        }
        self.ids.push(id);
        self.size += size;
        if let Err(error) = self.store.quotas.charge(owner, size, &self.ids) {
            tracing::warn!(%error, "old spilled output could not be removed");
        }
        Ok(stored)
    }
}

/// An object that is being written. Dropping it removes it. It keeps accepting bytes after the
/// store has failed, so that its size and its preview are still right.
pub struct Upload {
    file: io::Result<BufWriter<NamedTempFile>>,
    pub header: Header,
    /// The size of the body.
    pub size: u64,
    limit: u64,
}

impl Upload {
    pub fn push(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        let Ok(file) = &mut self.file else { return };
        if self.size > self.limit {
            self.file = Err(over_quota());
        } else if let Err(error) = file.write_all(bytes) {
            self.file = Err(error);
        }
    }

    /// Adds a value's JSON text. It fails only if that cannot be read.
    pub fn push_json(&mut self, json: &Raw) -> io::Result<()> {
        for piece in spool::pieces(json) {
            self.push(&piece?);
        }
        Ok(())
    }
}

fn over_quota() -> io::Error {
    let cause = "it is larger than output.quotaPerUser or output.quotaTotal";
    io::Error::new(ErrorKind::QuotaExceeded, cause)
}
