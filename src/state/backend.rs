//! The operations on entries that SQLite and Redis both provide.

use std::time::Duration;

use async_trait::async_trait;

use super::{Space, StoreResult};

/// A key and its value.
pub type StoreEntry = (String, Vec<u8>);
/// A key, its current value, and the value that it should have.
pub type ValueSwap = (String, Vec<u8>, Vec<u8>);

/// Expiring values by space and key. A `Store` dereferences to this.
#[async_trait]
pub trait StoreBackend: Send + Sync {
    async fn put(
        &self,
        space: Space,
        key: String,
        value: Vec<u8>,
        lifetime: Duration,
    ) -> StoreResult<()>;

    async fn get(&self, space: Space, key: String) -> StoreResult<Option<Vec<u8>>>;

    /// Puts a value unless the key has one, and returns the value that it has then.
    async fn insert(
        &self,
        space: Space,
        key: String,
        value: Vec<u8>,
        lifetime: Duration,
    ) -> StoreResult<Vec<u8>>;

    /// Replaces or removes a value if it is still `old`, and returns whether it was.
    async fn replace(
        &self,
        space: Space,
        key: String,
        old: Vec<u8>,
        new: Option<(Vec<u8>, Duration)>,
    ) -> StoreResult<bool>;

    /// Puts each new value if the old one is still there, and keeps its expiry. The two must be
    /// equivalent, since no replica is told.
    async fn swap_values(&self, space: Space, swaps: Vec<ValueSwap>) -> StoreResult<()>;

    /// Up to `limit` entries whose keys begin with `prefix` and that expire before the Unix time
    /// `before`, the latest to expire first.
    async fn list(
        &self,
        space: Space,
        prefix: String,
        limit: usize,
        before: u64,
    ) -> StoreResult<Vec<StoreEntry>>;

    async fn count(&self, space: Space, prefix: String) -> StoreResult<usize>;

    async fn remove(&self, space: Space, keys: Vec<String>) -> StoreResult<()>;

    async fn remove_expired(&self) -> StoreResult<()>;
}
