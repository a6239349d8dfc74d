//! The store that replicas share. `docs/redis.md` has the layout. No entry has an expiry of Redis's
//! own, so no `volatile-*` policy evicts one.

mod address;
mod checks;
mod connection;

pub use address::RedisAddress;
pub use connection::RedisConnection;

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use redis::{FromRedisValue, Script, ToRedisArgs};
use tokio_util::task::AbortOnDropHandle;

use super::backend::{StoreBackend, StoreEntry, ValueSwap};
use super::{Space, StoreResult};

/// The most entries that one command touches, since Redis serves nobody else meanwhile.
const PAGE: usize = 256;
const SPACES: &str = "trunkline:spaces";

static ENTRIES: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("redis/entries.lua")));

/// The store's Redis backend.
pub struct Redis {
    pub connection: Arc<RedisConnection>,
    _reconnect_task: AbortOnDropHandle<()>,
}

/// A key, its expiry in milliseconds, and its value.
type RedisEntry = (String, u64, Vec<u8>);

pub fn changes_topic(space: Space) -> String {
    format!("changed/{}", space.name())
}

pub fn millis(lifetime: Duration) -> u64 {
    lifetime.as_millis() as u64
}

impl Redis {
    pub async fn connect(address: &RedisAddress) -> StoreResult<Redis> {
        let (connection, _reconnect_task) = RedisConnection::start(address).await?;
        Ok(Redis {
            connection,
            _reconnect_task,
        })
    }

    /// Puts a value unless the key has one, which it then returns.
    pub async fn put_if_absent(
        &self,
        space: Space,
        key: &str,
        value: &[u8],
        lifetime: Duration,
    ) -> StoreResult<Option<Vec<u8>>> {
        self.run(space, "insert", (key, value, millis(lifetime)))
            .await
    }

    /// Reads the entries whose keys begin with `prefix`, in pages. Keys are sorted, so no others
    /// are scanned.
    async fn range(
        &self,
        space: Space,
        prefix: &str,
        with_values: bool,
    ) -> StoreResult<Vec<RedisEntry>> {
        let to = [b"(", prefix.as_bytes(), b"\xff"].concat();
        let (mut from, mut entries) = (format!("[{prefix}"), Vec::new());
        loop {
            let arguments = (&from, &to, PAGE, with_values);
            let (last, page): (Option<String>, Vec<RedisEntry>) =
                self.run(space, "page", arguments).await?;
            entries.extend(page);
            match last {
                Some(last) => from = format!("({last}"),
                None => return Ok(entries),
            }
        }
    }

    async fn run<T: FromRedisValue>(
        &self,
        space: Space,
        operation: &str,
        arguments: impl ToRedisArgs,
    ) -> StoreResult<T> {
        let message_prefix = if space.publishes_changes() {
            self.connection.message_prefix(&changes_topic(space))
        } else {
            String::new()
        };
        self.run_in(space.name(), &message_prefix, operation, arguments)
            .await
    }

    async fn run_in<T: FromRedisValue>(
        &self,
        space: &str,
        message_prefix: &str,
        operation: &str,
        arguments: impl ToRedisArgs,
    ) -> StoreResult<T> {
        let mut script = ENTRIES.prepare_invoke();
        for part in ["values", "keys", "expiries"] {
            script.key(format!("trunkline:{space}:{part}"));
        }
        script.key(SPACES);
        script.arg((operation, space, &self.connection.channel, message_prefix));
        self.connection.invoke(script.arg(arguments)).await
    }
}

#[async_trait]
impl StoreBackend for Redis {
    async fn put(
        &self,
        space: Space,
        key: String,
        value: Vec<u8>,
        lifetime: Duration,
    ) -> StoreResult<()> {
        self.run(space, "put", (key, value, millis(lifetime))).await
    }

    async fn get(&self, space: Space, key: String) -> StoreResult<Option<Vec<u8>>> {
        self.run(space, "get", key).await
    }

    async fn insert(
        &self,
        space: Space,
        key: String,
        value: Vec<u8>,
        lifetime: Duration,
    ) -> StoreResult<Vec<u8>> {
        let present = self.put_if_absent(space, &key, &value, lifetime).await?;
        Ok(present.unwrap_or(value))
    }

    async fn replace(
        &self,
        space: Space,
        key: String,
        old: Vec<u8>,
        new: Option<(Vec<u8>, Duration)>,
    ) -> StoreResult<bool> {
        let new = new.map(|(value, lifetime)| (value, millis(lifetime)));
        self.run(space, "replace", (key, old, new)).await
    }

    async fn swap_values(&self, space: Space, swaps: Vec<ValueSwap>) -> StoreResult<()> {
        for chunk in swaps.chunks(PAGE) {
            self.run::<()>(space, "swap", chunk).await?;
        }
        Ok(())
    }

    async fn list(
        &self,
        space: Space,
        prefix: String,
        limit: usize,
        before: u64,
    ) -> StoreResult<Vec<StoreEntry>> {
        let mut entries = self.range(space, &prefix, true).await?;
        entries.retain(|(_, expires, _)| expires / 1000 < before);
        entries.sort_by_key(|(_, expires, _)| Reverse(*expires));
        let longest = entries.into_iter().take(limit);
        Ok(longest.map(|(key, _, value)| (key, value)).collect())
    }

    async fn count(&self, space: Space, prefix: String) -> StoreResult<usize> {
        Ok(self.range(space, &prefix, false).await?.len())
    }

    async fn remove(&self, space: Space, keys: Vec<String>) -> StoreResult<()> {
        for chunk in keys.chunks(PAGE) {
            self.run::<()>(space, "remove", chunk).await?;
        }
        Ok(())
    }

    async fn remove_expired(&self) -> StoreResult<()> {
        let mut members = redis::cmd("SMEMBERS");
        let spaces: Vec<String> = self.connection.query(members.arg(SPACES)).await?;
        for space in spaces {
            while self.run_in::<usize>(&space, "", "sweep", PAGE).await? == PAGE {}
        }
        Ok(())
    }
}
