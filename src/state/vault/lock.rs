//! Locks in the store, so that only one of the processes that share it obtains a token at a time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Vault;
use crate::state::{Space, Store, StoreResult, random};

/// When a lock expires. It is longer than any request that is made under one.
const LIFETIME: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const RELEASE_RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Excludes every other holder until it is dropped or expires.
pub struct StoreLock {
    store: Store,
    key: String,
    holder: Vec<u8>,
}

impl Vault {
    /// Waits for the lock on `key`. It fails unless there is disk space for the token that the
    /// holder will obtain, and the tokens of earlier holders have all been stored.
    pub async fn lock(&self, key: &str) -> StoreResult<StoreLock> {
        if let Some(reserve) = self.store.reserve() {
            reserve.hold().await?;
        }
        let lock = StoreLock {
            store: self.store.clone(),
            key: key.to_owned(),
            holder: random::<16>().to_vec(),
        };
        loop {
            let (key, holder) = (lock.key.clone(), lock.holder.clone());
            let held_by = self.store.insert(Space::Locks, key, holder, LIFETIME);
            if held_by.await? == lock.holder {
                self.unsaved.save(&self.store).await?;
                return Ok(lock);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for StoreLock {
    fn drop(&mut self) {
        let (store, key, holder) = (self.store.clone(), self.key.clone(), self.holder.clone());
        // A lock that is not released expires.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let release = || store.take(Space::Locks, &key, holder.clone());
                let expiry = Instant::now() + LIFETIME;
                while store.retry_during_outage(release).await.is_err() && Instant::now() < expiry {
                    sleep(RELEASE_RETRY_INTERVAL).await;
                }
            });
        }
    }
}
