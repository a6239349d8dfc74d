//! A blocking interface to a folder or a bucket, through `object_store`.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt};
use scopeguard::ScopeGuard;
use tempfile::NamedTempFile;
use tokio::runtime::{Builder, Runtime};

use super::bucket::{self, Bucket};
use super::staging::Staging;
use super::{OBJECTS, ObjectKey, OwnerHash, UNFINISHED, folder_of};
use crate::config::StoreConfig;
use crate::output::id::SpillId;
use crate::state::create_private_dir;
use crate::telemetry::Mask;

/// The ids and sizes of each user's objects.
pub type ObjectListing = HashMap<OwnerHash, Vec<(SpillId, u64)>>;

pub struct ObjectBackend {
    pub objects: Arc<dyn ObjectStore>,
    pub staging: Staging,
    location: StoreLocation,
    mask: Mask,
    /// A separate runtime. Callers occupy the gateway's blocking threads, and might leave none for
    /// the library's own file work. It also keeps uploads from slowing small calls.
    runtime: ScopeGuard<Runtime, fn(Runtime)>,
}

enum StoreLocation {
    Folder(PathBuf),
    Bucket(Bucket),
}

impl ObjectBackend {
    pub fn open(default_root: PathBuf, config: Option<&StoreConfig>) -> io::Result<ObjectBackend> {
        let root = match config {
            Some(StoreConfig::Folder(folder)) => folder.clone(),
            _ => default_root,
        };
        let staging = Staging(root.join(UNFINISHED));
        let (objects, location, mask): (Arc<dyn ObjectStore>, _, _) = match config {
            Some(StoreConfig::Bucket(config)) => {
                let mask = bucket::mask(config);
                let bucket = Bucket::open(config).map_err(|error| masked(&mask, &error))?;
                (bucket.objects.clone(), StoreLocation::Bucket(bucket), mask)
            }
            _ => {
                let named = |error| io::Error::other(format!("{}: {error}", root.display()));
                create_private_dir(&root.join(OBJECTS)).map_err(named)?;
                let folder = LocalFileSystem::new_with_prefix(&root)?.with_fsync(true);
                let location = StoreLocation::Folder(root);
                (Arc::new(folder), location, Mask::new(&[]))
            }
        };
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("store")
            .enable_all()
            .build()?;
        Ok(ObjectBackend {
            objects,
            staging,
            location,
            mask,
            runtime: scopeguard::guard(runtime, Runtime::shutdown_background),
        })
    }

    /// Blocks on a store operation, and masks secrets in its error.
    pub fn run<T>(&self, work: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        let outcome = self.runtime.block_on(work);
        outcome.map_err(|error| masked(&self.mask, &error))
    }

    /// Stores a staged file atomically, and returns once it is durable.
    pub fn publish(&self, key: ObjectKey, staged: NamedTempFile) -> io::Result<()> {
        match &self.location {
            StoreLocation::Bucket(bucket) => self.run(bucket.upload(key, staged.as_file())),
            // The library's own files and folders would be open to the machine's other users.
            StoreLocation::Folder(root) => {
                staged.as_file().sync_data()?;
                create_private_dir(&root.join(folder_of(OBJECTS, key.owner).as_ref()))?;
                let name = staged.path().file_name().unwrap_or_default();
                let from = Path::from_iter([UNFINISHED, &name.to_string_lossy()]);
                self.run(self.objects.rename(&from, &key.under(OBJECTS)))
            }
        }
    }

    /// The objects of one user, or of all.
    pub fn list(&self, owner: Option<OwnerHash>) -> io::Result<ObjectListing> {
        let prefix = owner.map_or(OBJECTS.into(), |owner| folder_of(OBJECTS, owner));
        self.run(async {
            let (mut listing, mut objects) =
                (ObjectListing::new(), self.objects.list(Some(&prefix)));
            while let Some(object) = objects.try_next().await? {
                if let Some(ObjectKey { owner, id }) = ObjectKey::parse(OBJECTS, &object.location) {
                    listing.entry(owner).or_default().push((id, object.size));
                }
            }
            Ok(listing)
        })
    }

    /// Removes objects. It continues after an error, and returns the first.
    pub fn remove(&self, keys: Vec<ObjectKey>) -> io::Result<()> {
        let paths = stream::iter(keys).map(|key| Ok(key.under(OBJECTS)));
        self.run(async {
            let (mut outcome, mut removals) = (Ok(()), self.objects.delete_stream(paths.boxed()));
            while let Some(removal) = removals.next().await {
                outcome = outcome.and(ignore_not_found(removal));
            }
            outcome
        })
    }

    pub fn remove_abandoned(&self) -> io::Result<()> {
        let staged = self.staging.remove_abandoned();
        match &self.location {
            StoreLocation::Folder(_) => staged,
            StoreLocation::Bucket(bucket) => staged.and(self.run(bucket.abort_abandoned())),
        }
    }
}

/// Treats a missing object as removed, since another process may have been quicker.
pub fn ignore_not_found<T>(removal: object_store::Result<T>) -> object_store::Result<()> {
    match removal {
        Ok(_) | Err(Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Converts an error with its secrets masked, since a service's errors may quote the access keys.
fn masked(mask: &Mask, error: &Error) -> io::Error {
    let kind = match error {
        Error::NotFound { .. } => ErrorKind::NotFound,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, mask.apply(&error.to_string()))
}
