//! State that outlives a request: sealed tokens that clients carry, and the store.

mod backend;
#[cfg(test)]
mod contract;
mod copy;
mod counts;
mod data_dir;
mod error;
mod pub_sub;
mod redis;
mod seal;
mod space;
mod sqlite;
mod store;
mod vault;
mod worker;

pub use self::redis::RedisAddress;
pub use copy::CopiedSpace;
pub use counts::{SharedCounter, SharedLimitError, SharedPermit};
pub use data_dir::{create_private_dir, generated_secret};
pub use error::{StoreError, StoreResult};
pub use pub_sub::{PubSubEvent, Subscriber};
pub use seal::{Binding, Purpose, Sealer, digest, random};
pub use space::Space;
pub use store::Store;
pub use vault::{Vault, VaultEntry};

use std::time::{Duration, UNIX_EPOCH};

/// Seconds since the Unix epoch, in which every stored or sealed expiry is counted.
pub fn now() -> u64 {
    since_epoch().as_secs()
}

pub fn since_epoch() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
