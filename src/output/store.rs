//! Stores spills as immutable objects in a folder or a bucket, with expiry and quotas. Does
//! blocking I/O.
//!
//! Later releases must be able to read what this one wrote: `docs/storage.md` has the layout.

mod allowances;
mod backend;
mod batch;
mod bucket;
mod object;
mod quota;
mod staging;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use object_store::path::Path;

use self::backend::ObjectBackend;
pub use self::batch::{Batch, Upload};
pub use self::object::{Encoding, Header, StoredObject};
use self::quota::Quotas;
use super::id::SpillId;
use crate::config::OutputConfig;

const OBJECTS: &str = "v1";
const UNFINISHED: &str = "unfinished";
/// The age at which an unfinished upload is removed. A younger one may be another process's.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct SpillStore {
    backend: Arc<ObjectBackend>,
    quotas: Quotas,
    keep_for: Duration,
}

impl SpillStore {
    /// Opens the store without contacting a bucket. `root` is its default folder.
    pub fn open(root: PathBuf, config: &OutputConfig) -> io::Result<SpillStore> {
        let backend = Arc::new(ObjectBackend::open(root, config.store.as_ref())?);
        Ok(SpillStore {
            quotas: Quotas::new(backend.clone(), config.clone(), Default::default()),
            backend,
            keep_for: config.keep_for,
        })
    }

    pub fn share_quotas(&self, state: &crate::state::Store) {
        let shared = || (state.clone(), self.backend.clone());
        self.quotas.allowances.shared.get_or_init(shared);
    }

    /// Opens a user's spill. The error's kind is `NotFound` for an unknown one, and `TimedOut` for
    /// an expired one. Expiry is derived from the id alone, so no error reveals whether another
    /// user has the object.
    pub fn get(&self, user: &str, id: SpillId) -> io::Result<StoredObject> {
        if id.age() > self.keep_for {
            let kept = humantime::format_duration(self.keep_for);
            let cause = format!("this output has expired: output is kept for {kept}.");
            return Err(io::Error::new(ErrorKind::TimedOut, cause));
        }
        let owner = owner(user);
        StoredObject::fetch(&self.backend, ObjectKey { owner, id })
    }

    /// An anonymous temporary file, for a result that is too large for memory.
    pub fn scratch(&self) -> io::Result<File> {
        self.backend.staging.scratch()
    }

    /// Removes expired, over-quota and abandoned objects. It continues after an error, and returns
    /// the first.
    pub fn sweep(&self) -> io::Result<()> {
        let leftovers = self.backend.remove_abandoned();
        leftovers.and(self.quotas.sweep())
    }
}

/// The SHA-256 of a user's name.
type OwnerHash = [u8; 32];

fn owner(user: &str) -> OwnerHash {
    let mut owner = OwnerHash::default();
    owner.copy_from_slice(digest(&SHA256, user.as_bytes()).as_ref());
    owner
}

/// The name of an object.
#[derive(Clone, Copy)]
struct ObjectKey {
    owner: OwnerHash,
    id: SpillId,
}

impl ObjectKey {
    fn under(self, top: &str) -> Path {
        folder_of(top, self.owner).join(self.id.to_string())
    }

    /// The key of the object at `path`, or `None` for anything that this store did not put under
    /// `top`.
    fn parse(top: &str, path: &Path) -> Option<ObjectKey> {
        let mut names = path.as_ref().rsplit('/');
        let key = ObjectKey {
            id: SpillId::parse(names.next()?)?,
            owner: hex::FromHex::from_hex(names.next()?).ok()?,
        };
        (key.under(top) == *path).then_some(key)
    }
}

fn folder_of(top: &str, owner: OwnerHash) -> Path {
    Path::from(top).join(hex::encode(owner))
}
