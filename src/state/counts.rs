//! The counters of limits that all replicas share, in Redis. A running call is counted under a
//! lease, so the calls of a replica that dies stop counting.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::Script;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::redis::{RedisConnection, millis};
use super::{Store, StoreResult, random};

const LEASE_TTL: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);

static COUNTS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("counts.lua")));

/// One shared counter, and its limits.
pub struct SharedCounter {
    pub name: [u8; 32],
    /// The most calls in any window of this length.
    pub rate: Option<(usize, Duration)>,
    pub concurrent: Option<usize>,
}

/// The counter that refuses a call. If several are full, it is the one with the longest wait.
#[derive(Debug, PartialEq)]
pub struct SharedLimitError {
    pub index: usize,
    /// `None` when a running call has to end first.
    pub wait: Option<Duration>,
}

/// Counts a call as running until it is dropped or released.
#[must_use]
pub struct SharedPermit(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

/// One call's entry in a set of counters.
struct CountLease {
    connection: Arc<RedisConnection>,
    counts: Vec<SharedCounter>,
    holder: [u8; 16],
}

impl Store {
    /// Counts a call against all of `counts`, or against none if one is full. The store must be shared.
    pub async fn count_call(
        &self,
        counts: Vec<SharedCounter>,
    ) -> StoreResult<Result<SharedPermit, SharedLimitError>> {
        let lease = self.lease(counts)?;
        if lease.counts.iter().all(|count| count.concurrent.is_none()) {
            return Ok(lease.run("take").await?.map_or(Ok(SharedPermit(None)), Err));
        }
        // Spawned, so that the permit is released at whatever point the caller is cancelled.
        let ((reply, replied), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let holding = tokio::spawn(lease.hold(reply, ended));
        let full = replied.await.map_err(std::io::Error::other)??;
        Ok(full.map_or(Ok(SharedPermit(Some((end, holding)))), Err))
    }

    /// The limit that would refuse a call now, if any. Nothing is counted.
    pub async fn check_counts(
        &self,
        counts: Vec<SharedCounter>,
    ) -> StoreResult<Option<SharedLimitError>> {
        self.lease(counts)?.run("check").await
    }

    fn lease(&self, counts: Vec<SharedCounter>) -> StoreResult<CountLease> {
        Ok(CountLease {
            connection: self.require_redis()?.connection.clone(),
            counts,
            holder: random(),
        })
    }
}

impl CountLease {
    /// Takes the lease, and renews it until `ended`.
    async fn hold(
        self,
        reply: oneshot::Sender<StoreResult<Option<SharedLimitError>>>,
        mut ended: oneshot::Receiver<()>,
    ) {
        let taken = self.run("take").await;
        let is_held = matches!(taken, Ok(None));
        let _ = reply.send(taken);
        if is_held {
            // Errors are ignored: the next renewal makes up for a failed one, and the lease expires
            // if the release fails.
            while timeout(RENEW_INTERVAL, &mut ended).await.is_err() {
                let _ = self.run("renew").await;
            }
            let _ = self.run("release").await;
        }
    }

    async fn run(&self, operation: &str) -> StoreResult<Option<SharedLimitError>> {
        let mut script = COUNTS.prepare_invoke();
        script.arg((operation, &self.holder[..], millis(LEASE_TTL)));
        for counter in &self.counts {
            let (calls, every) = counter.rate.unwrap_or_default();
            let name = hex::encode(counter.name);
            script.key(format!("trunkline:calls:{name}"));
            script.key(format!("trunkline:running:{name}"));
            script.arg((calls, millis(every).max(1), counter.concurrent.unwrap_or(0)));
        }
        let full: Option<(usize, u64)> = self.connection.invoke(&script).await?;
        Ok(full.map(|(index, wait)| SharedLimitError {
            index,
            wait: (wait > 0).then(|| Duration::from_millis(wait)),
        }))
    }
}

impl SharedPermit {
    /// Releases the permit, and returns once every replica can see that.
    pub async fn release(&mut self) {
        if let Some((end, holding)) = self.0.take() {
            drop(end);
            let _ = holding.await;
        }
    }
}
