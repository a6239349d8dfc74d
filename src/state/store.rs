//! The store: expiring values by space and key, in SQLite or in a Redis that replicas share.

mod reserve;

use std::future::pending;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use self::reserve::DiskReserve;
use super::backend::{StoreBackend, StoreEntry};
use super::redis::Redis;
use super::sqlite::Sqlite;
use super::{RedisAddress, Space, StoreError, StoreResult, Subscriber};

/// How long a write that must not be lost waits for Redis to come back.
const OUTAGE_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const OUTAGE_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// A handle to the store, which is cheap to clone.
#[derive(Clone)]
pub struct Store(Arc<StoreKind>);

enum StoreKind {
    Sqlite(Sqlite, DiskReserve),
    Redis(Redis),
}

impl Deref for Store {
    type Target = dyn StoreBackend;

    fn deref(&self) -> &Self::Target {
        match &*self.0 {
            StoreKind::Sqlite(sqlite, _) => sqlite,
            StoreKind::Redis(redis) => redis,
        }
    }
}

impl Store {
    pub const FOREVER: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

    pub fn open(path: &Path) -> StoreResult<Store> {
        let sqlite = Sqlite::open(path)?;
        let reserve = DiskReserve(path.with_extension("reserve"));
        Ok(Store(Arc::new(StoreKind::Sqlite(sqlite, reserve))))
    }

    /// Connects to Redis. This fails only if retrying cannot help; an unavailable Redis is retried
    /// in the background.
    pub async fn connect(address: &RedisAddress) -> StoreResult<Store> {
        let redis = Redis::connect(address).await?;
        Ok(Store(Arc::new(StoreKind::Redis(redis))))
    }

    fn redis(&self) -> Option<&Redis> {
        match &*self.0 {
            StoreKind::Sqlite(..) => None,
            StoreKind::Redis(redis) => Some(redis),
        }
    }

    /// The Redis backend, for what cannot be done with SQLite.
    pub(super) fn require_redis(&self) -> StoreResult<&Redis> {
        self.redis()
            .ok_or_else(|| StoreError::Misconfigured("the store is not shared".into()))
    }

    pub(super) fn reserve(&self) -> Option<&DiskReserve> {
        match &*self.0 {
            StoreKind::Sqlite(_, reserve) => Some(reserve),
            StoreKind::Redis(_) => None,
        }
    }

    /// Whether there may be other replicas.
    pub fn is_shared(&self) -> bool {
        self.redis().is_some()
    }

    /// Fails if Redis is known to be unavailable. It makes no round trip.
    pub fn check_available(&self) -> StoreResult<()> {
        self.redis()
            .map_or(Ok(()), |redis| redis.connection.check_available())
    }

    /// Waits until Redis is available, or with `false` until it is not.
    pub async fn wait_for_availability(&self, is_available: bool) {
        match self.redis() {
            Some(redis) => redis.connection.wait_for_availability(is_available).await,
            None if is_available => {}
            None => pending().await,
        }
    }

    /// The settings of Redis under which it may lose what is stored.
    pub fn risks(&self) -> Vec<&'static str> {
        self.redis()
            .map_or_else(Vec::new, |redis| redis.connection.risks())
    }

    /// Retries a write through a short outage of Redis. The write must be idempotent.
    pub async fn retry_during_outage<T, Write: Future<Output = StoreResult<T>>>(
        &self,
        write: impl Fn() -> Write,
    ) -> StoreResult<T> {
        let deadline = Instant::now() + OUTAGE_RETRY_TIMEOUT;
        loop {
            match write().await {
                Err(error) if error.is_unavailable() && Instant::now() < deadline => {
                    sleep(OUTAGE_RETRY_INTERVAL).await;
                    let _ = timeout_at(deadline, self.wait_for_availability(true)).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Sends a message to the topic's subscribers in the other replicas, and to none in this one.
    /// Whoever can access Redis can read and forge it, so seal it. A topic has no line break. If
    /// this fails, the subscribers get `Missed` later.
    pub async fn publish(&self, topic: &str, message: &[u8]) -> StoreResult<()> {
        match self.redis() {
            Some(redis) => Box::pin(redis.connection.publish(topic, message)).await,
            None => Ok(()),
        }
    }

    /// Subscribes to what other replicas publish. With SQLite nothing ever arrives.
    pub fn subscribe(&self, topic: &str) -> Subscriber {
        self.redis().map_or_else(Subscriber::silent, |redis| {
            redis.connection.pub_sub.subscribe(topic)
        })
    }

    /// Subscribes to the keys that other replicas write or remove, in a space that
    /// `publishes_changes`. Redis publishes each as part of the write, so no crash comes between
    /// the two.
    pub fn changes(&self, space: Space) -> Subscriber {
        debug_assert!(space.publishes_changes());
        self.subscribe(&super::redis::changes_topic(space))
    }

    /// Removes a value if it is still `old`, and returns whether it was.
    pub async fn take(&self, space: Space, key: &str, old: Vec<u8>) -> StoreResult<bool> {
        self.replace(space, key.into(), old, None).await
    }

    /// Updates a value atomically, calling `change` again if another writer gets in between.
    /// `change` returns the new value, or `None` to write nothing, and the result of this call.
    pub async fn update<T>(
        &self,
        space: Space,
        key: &str,
        lifetime: Duration,
        mut change: impl FnMut(Option<&[u8]>) -> StoreResult<(Option<Vec<u8>>, T)>,
    ) -> StoreResult<T> {
        loop {
            let old = self.get(space, key.into()).await?;
            let (new, outcome) = change(old.as_deref())?;
            let Some(new) = new else {
                return Ok(outcome);
            };
            let key = key.to_owned();
            let is_done = match old {
                Some(old) => self.replace(space, key, old, Some((new, lifetime))).await?,
                None => self.insert(space, key, new.clone(), lifetime).await? == new,
            };
            if is_done {
                return Ok(outcome);
            }
        }
    }

    /// Up to `limit` entries whose keys begin with `prefix`, the latest to expire first.
    pub async fn all(
        &self,
        space: Space,
        prefix: String,
        limit: usize,
    ) -> StoreResult<Vec<StoreEntry>> {
        self.list(space, prefix, limit, u64::MAX).await
    }

    /// The keys that begin with `prefix`, the latest to expire first.
    pub async fn keys(&self, space: Space, prefix: String) -> StoreResult<Vec<String>> {
        let entries = self.all(space, prefix, usize::MAX).await?;
        Ok(entries.into_iter().map(|(key, _)| key).collect())
    }

    /// Like `all`, but entries that never expire are left out, and do not count toward `limit`.
    pub async fn all_expiring(&self, space: Space, limit: usize) -> StoreResult<Vec<StoreEntry>> {
        let before = super::now() + Store::FOREVER.as_secs() / 2;
        self.list(space, String::new(), limit, before).await
    }
}
