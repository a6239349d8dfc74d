//! Replica affinity: an instance that keeps a user's state runs only at that user's home.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{OnceCell, SetOnce};
use tokio::time::sleep;

use crate::cluster::{Cluster, HomeLease, INSTANCE_RECORD_INTERVAL};
use crate::config::Isolation;
use crate::identity::User;
use crate::outbound::context::InstanceContext;
use crate::outbound::session::ServerLink;

/// Ties an instance to its owner's lease on this replica, and records in the store that their
/// state is here. It does nothing outside a cluster.
pub struct Affinity {
    context: Arc<InstanceContext>,
    home: SetOnce<Arc<HomeLease>>,
    /// True once the store knows that the owner's state is here, and false if there can be none.
    recorded: OnceCell<bool>,
}

impl Affinity {
    pub fn new(context: Arc<InstanceContext>) -> Affinity {
        Affinity {
            context,
            home: SetOnce::new(),
            recorded: OnceCell::new(),
        }
    }

    /// Ties the instance to the user's lease, if this replica holds one.
    pub fn bind(&self, user: &User) {
        let cluster = self.context.server.cluster();
        if let Some(home) = cluster.and_then(|cluster| cluster.home_lease(user)) {
            let _ = self.home.set(home);
        }
    }

    /// Whether `record` must be called before the next request.
    pub fn is_unrecorded(&self) -> bool {
        self.home.initialized() && !self.recorded.initialized()
    }

    /// Records that the owner's state is here, and sets `lost_state` if it was on another replica.
    pub async fn record(&self, link: &ServerLink, lost_state: &AtomicBool) {
        let server = &self.context.server;
        let record = async || {
            let known = server.cluster().zip(self.context.owner.get());
            if let Some((cluster, owner)) = known.filter(|_| link.can_hold_state())
                && server.config.isolation != Isolation::Shared
            {
                let has_moved = cluster.record_instance(&server.name, owner).await;
                lost_state.fetch_or(has_moved.ok_or(())?, Ordering::Relaxed);
                return Ok(true);
            }
            Ok::<_, ()>(false)
        };
        // While the store is unavailable the call goes on, and the next one tries again.
        let _ = self.recorded.get_or_try_init(record).await;
    }

    /// Keeps the record from expiring, and returns the owner's lease once it is lost or this
    /// replica leaves the cluster.
    pub async fn until_home_ends(&self) -> &HomeLease {
        // The lease comes first, since the first instance starts before the replica has joined.
        let home = self.home.wait().await;
        let Some(cluster) = self.context.server.cluster() else {
            return std::future::pending().await;
        };
        tokio::select! {
            never = Box::pin(self.keep_recorded(cluster)) => match never {},
            () = home.lost.cancelled() => {}
            () = cluster.left.cancelled() => {}
        }
        home
    }

    async fn keep_recorded(&self, cluster: &Cluster) -> Infallible {
        loop {
            sleep(INSTANCE_RECORD_INTERVAL).await;
            if let (Some(owner), Some(true)) = (self.context.owner.get(), self.recorded.get()) {
                let server = &self.context.server.name;
                cluster.record_instance(server, owner).await;
            }
        }
    }
}
