//! The part of the store that is sealed at rest. Each value opens only under its own key.

mod lock;
mod unsaved;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::unsaved::UnsavedWrites;
use super::backend::ValueSwap;
use super::{Binding, Purpose, Sealer, Space, Store, StoreResult};

/// Stores values as sealed JSON.
#[derive(Clone)]
pub struct Vault {
    pub store: Store,
    sealer: Arc<ArcSwap<Sealer>>,
    unsaved: UnsavedWrites,
}

/// A value as it was read, which can be replaced unless it has changed since.
#[derive(derive_more::Deref)]
pub struct VaultEntry<T> {
    #[deref]
    pub value: T,
    pub key: String,
    space: Space,
    sealed: Vec<u8>,
}

impl Vault {
    pub fn new(store: Store, sealer: Sealer) -> Vault {
        Vault {
            store,
            sealer: Arc::new(ArcSwap::from_pointee(sealer)),
            unsaved: UnsavedWrites::default(),
        }
    }

    /// Reads a value. One that none of the secrets opens counts as absent.
    pub async fn get<T: DeserializeOwned>(
        &self,
        space: Space,
        key: &str,
    ) -> StoreResult<Option<VaultEntry<T>>> {
        let sealed = self.store.get(space, key.to_owned()).await?;
        Ok(sealed.and_then(|sealed| self.open(space, key.to_owned(), sealed)))
    }

    pub async fn all<T: DeserializeOwned>(
        &self,
        space: Space,
        prefix: &str,
        limit: usize,
    ) -> StoreResult<Vec<VaultEntry<T>>> {
        let entries = self.store.all(space, prefix.to_owned(), limit).await?;
        let open = |(key, sealed)| self.open(space, key, sealed);
        Ok(entries.into_iter().filter_map(open).collect())
    }

    pub async fn put(
        &self,
        space: Space,
        key: &str,
        value: &impl Serialize,
        lifetime: Duration,
    ) -> StoreResult<()> {
        let sealed = self.seal(space, key, value)?;
        self.store.put(space, key.into(), sealed, lifetime).await
    }

    /// Replaces `old` unless it has changed. Returns whether it did.
    pub async fn replace<T: Serialize>(
        &self,
        old: &VaultEntry<T>,
        new: &T,
        lifetime: Duration,
    ) -> StoreResult<bool> {
        let new = Some((self.seal(old.space, &old.key, new)?, lifetime));
        let (key, sealed) = (old.key.clone(), old.sealed.clone());
        self.store.replace(old.space, key, sealed, new).await
    }

    /// Like `replace`, but keeps the expiry, retries through a short outage, and tells no replica.
    /// Even if it fails, `new` is kept in memory and written later.
    pub async fn renew<T: Serialize>(&self, old: &VaultEntry<T>, new: &T) -> StoreResult<()> {
        let swap = self.swap(old, new)?;
        let write = || self.store.swap_values(old.space, vec![swap.clone()]);
        match self.store.retry_during_outage(write).await {
            Ok(()) => Ok(()),
            Err(_) => self.rescue(old, new).await,
        }
    }

    /// The last resort after a failed write, under a lock, of a value that exists nowhere else. It
    /// frees the disk reserve and tries again, and then keeps the value until the store accepts it.
    pub async fn rescue<T: Serialize>(&self, old: &VaultEntry<T>, new: &T) -> StoreResult<()> {
        let swap = self.swap(old, new)?;
        if let Some(reserve) = self.store.reserve() {
            reserve.release().await;
        }
        let written = self.store.swap_values(old.space, vec![swap.clone()]).await;
        if written.is_err() {
            self.unsaved.keep(&self.store, old.space, swap).await;
        }
        written
    }

    fn swap<T: Serialize>(&self, old: &VaultEntry<T>, new: &T) -> StoreResult<ValueSwap> {
        let sealed = self.seal(old.space, &old.key, new)?;
        Ok((old.key.clone(), old.sealed.clone(), sealed))
    }

    /// Removes `old` unless it has changed. Returns whether it did, which is true for only one
    /// caller.
    pub async fn take<T>(&self, old: &VaultEntry<T>) -> StoreResult<bool> {
        let sealed = old.sealed.clone();
        self.store.take(old.space, &old.key, sealed).await
    }

    pub fn sealer(&self) -> Arc<Sealer> {
        self.sealer.load_full()
    }

    /// Switches to new secrets. Call `reseal_all` afterwards.
    pub fn rotate(&self, sealer: Sealer) {
        self.sealer.store(Arc::new(sealer));
    }

    /// Reseals every value with the newest secret, so that the older ones can be removed.
    pub async fn reseal_all(&self) -> StoreResult<()> {
        self.unsaved.save(&self.store).await?;
        let (sealer, mut moved, mut unreadable) = (self.sealer.load_full(), 0, 0);
        for &space in Space::SEALED {
            let mut swaps = Vec::new();
            for (key, old) in self.store.all(space, String::new(), usize::MAX).await? {
                if sealer.is_newest(&old) {
                    continue;
                }
                match self.resealed(space, &key, &old) {
                    Some(new) => swaps.push((key, old, new)),
                    None => unreadable += 1,
                }
            }
            moved += swaps.len();
            self.store.swap_values(space, swaps).await?;
        }
        if moved > 0 {
            tracing::info!(
                moved,
                "stored credentials are now sealed with the newest secret"
            );
        }
        if unreadable > 0 {
            tracing::warn!(
                unreadable,
                "stored credentials are sealed with another secret; they are kept, and open again if it is added to `secret`"
            );
        }
        Ok(())
    }

    /// A value sealed with the newest secret, or `None` if none of the secrets opens it.
    pub(super) fn resealed(&self, space: Space, key: &str, old: &[u8]) -> Option<Vec<u8>> {
        let (sealer, binding) = (self.sealer.load(), binding(space, key));
        let plain = sealer.open(binding, old)?;
        Some(sealer.seal(binding, &plain, Store::FOREVER).into_bytes())
    }

    fn seal(&self, space: Space, key: &str, value: &impl Serialize) -> StoreResult<Vec<u8>> {
        let plain = serde_json::to_vec(value).map_err(std::io::Error::from)?;
        let (sealer, binding) = (self.sealer.load(), binding(space, key));
        Ok(sealer.seal(binding, &plain, Store::FOREVER).into_bytes())
    }

    fn open<T: DeserializeOwned>(
        &self,
        space: Space,
        key: String,
        sealed: Vec<u8>,
    ) -> Option<VaultEntry<T>> {
        let plain = self.sealer.load().open(binding(space, &key), &sealed)?;
        let value = serde_json::from_slice(&plain).ok()?;
        Some(VaultEntry {
            value,
            key,
            space,
            sealed,
        })
    }
}

fn binding(space: Space, key: &str) -> Binding<'_> {
    Binding {
        purpose: Purpose::Stored,
        user: space.name(),
        subject: key.as_bytes(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPACE: Space = Space::Credentials;

    fn vault(store: &Store, secrets: &[&str]) -> Vault {
        let secrets: Vec<_> = secrets.iter().map(|&secret| secret.into()).collect();
        Vault::new(store.clone(), Sealer::new(&secrets).unwrap())
    }

    async fn read(vault: &Vault, key: &str) -> Option<String> {
        vault
            .get(SPACE, key)
            .await
            .unwrap()
            .map(|entry| entry.value)
    }

    #[tokio::test]
    async fn a_value_opens_under_its_own_key_and_outlasts_its_secret() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("state.db")).unwrap();
        let old = vault(&store, &["old"]);
        old.put(SPACE, "mine", &"token", Store::FOREVER)
            .await
            .unwrap();
        let sealed = store.get(SPACE, "mine".into()).await.unwrap().unwrap();
        store
            .put(SPACE, "yours".into(), sealed, Store::FOREVER)
            .await
            .unwrap();
        assert_eq!(read(&old, "yours").await, None);

        let new = vault(&store, &["new"]);
        new.reseal_all().await.unwrap();
        assert_eq!(read(&new, "mine").await, None);
        vault(&store, &["new", "old"]).reseal_all().await.unwrap();
        assert_eq!(read(&new, "mine").await.unwrap(), "token");
    }
}
