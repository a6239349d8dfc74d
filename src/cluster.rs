//! The replicas that share a store. Each user has one of them as their home, where their instances
//! and notification streams are, and a message that belongs on another replica is forwarded there.

mod forward;
mod heartbeat;
mod homes;
mod keys;
mod link;
mod listener;
mod membership;
mod wire;

pub use forward::ForwardRetry;
pub use homes::{Home, HomeLease, INSTANCE_RECORD_INTERVAL};
pub use keys::ClusterKeys;
pub use link::ForwardOutcome;
pub use listener::ReplicaListener;
pub use wire::{misdirected, request};

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::notifications::Hub;
use crate::state::{Store, StoreError, random};
use crate::telemetry::ClusterMetrics;
use homes::Homes;
use link::ReplicaLinks;
use membership::Membership;

/// The length of a replica's lease. A replica that has been silent for this long loses its users.
const LEASE: Duration = Duration::from_secs(10);
/// How often a replica renews its lease, and how long it waits for the store or for a connection.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// How long a user keeps a home replica that no longer has anything of theirs.
const CLAIM_LIFETIME: Duration = Duration::from_secs(300);

/// Identifies one run of one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReplicaId(pub u64);

/// A replica, and the address where the others reach it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: ReplicaId,
    pub address: SocketAddr,
}

/// This replica's view of the cluster.
pub struct Cluster {
    me: Member,
    store: Store,
    hub: Arc<Hub>,
    pub keys: Arc<ClusterKeys>,
    links: ReplicaLinks,
    membership: Membership,
    homes: Homes,
    /// Cancelled when shutdown begins, some seconds before the listener closes.
    pub leaving: CancellationToken,
    /// Cancelled once the store has recorded that this replica is leaving. From then on it is
    /// nobody's home.
    pub left: CancellationToken,
    metrics: ClusterMetrics,
}

impl Cluster {
    /// Creates a replica that the others reach at `address`. Call `join` next.
    pub fn new(
        address: SocketAddr,
        keys: Arc<ClusterKeys>,
        store: Store,
        hub: Arc<Hub>,
        metrics: ClusterMetrics,
    ) -> Arc<Cluster> {
        let id = ReplicaId(u64::from_ne_bytes(random()));
        let me = Member { id, address };
        Arc::new(Cluster {
            me,
            links: ReplicaLinks::new(keys.clone()),
            membership: Membership::new(me, store.clone()),
            store,
            hub,
            keys,
            homes: Homes::default(),
            leaving: CancellationToken::new(),
            left: CancellationToken::new(),
            metrics,
        })
    }

    pub fn id(&self) -> ReplicaId {
        self.me.id
    }

    pub fn is_alone(&self) -> bool {
        self.membership.others().is_empty()
    }

    pub fn status(&self) -> Value {
        let others = Vec::from_iter(self.membership.others().iter().map(|one| one.address));
        json!({"address": self.me.address, "users": self.user_count(), "others": others})
    }
}

async fn with_timeout<T>(query: impl Future<Output = Result<T, StoreError>>) -> Result<T, String> {
    match timeout(HEARTBEAT, query).await {
        Ok(answer) => answer.map_err(|error| error.to_string()),
        Err(_) => Err("it did not answer in time".into()),
    }
}
