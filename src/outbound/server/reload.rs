//! The methods by which a reload replaces a server: trying the new version, and draining the old
//! one.

use std::sync::{Arc, Weak};

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Server;
use super::lifecycle::DRAIN_POLL;
use super::status::ServerState;
use crate::identity::Principal;
use crate::outbound::context::ServerContext;
use crate::telemetry::Mask;

impl Server {
    /// Begins draining. The server's id stays in use for as long as the returned reference can be
    /// upgraded.
    pub fn retire(&self) -> Weak<ServerContext> {
        self.context.drain.begun.cancel();
        Arc::downgrade(&self.context)
    }

    /// Takes over from `old`, whose users learn at their next call that their state is gone.
    pub fn succeed(&self, old: &Server) {
        self.pool.lock().succeed(&old.pool.lock());
    }

    /// Also masks the secrets of a later configuration, under which this server goes on running.
    pub fn extend_mask(&self, later: &Mask) {
        self.context.mask().also_mask(later);
    }

    /// Has a server that failed to start try again, which for a process otherwise takes a call.
    pub fn retry(&self) {
        self.lifecycle.renew_baseline();
    }

    pub async fn until_up(&self) {
        let is_up = |state| state == ServerState::Connected;
        self.status.until(is_up).await;
    }

    /// Gives up its tasks, and returns once it is retired and its last instance has been told to end.
    pub async fn drain_without_tasks(&self) {
        self.context.drain.tasks_abandoned.cancel();
        self.context.drain.begun.cancelled().await;
        while self.instance_count() > 0 {
            tokio::time::sleep(DRAIN_POLL).await;
        }
    }

    /// A user who has connected their account and whom this replica serves. One whose instance is
    /// running is preferred, since their credential is known to work.
    pub fn connected_user(&self) -> Option<Principal> {
        let users = self.credentials().cached_users().into_iter();
        users
            .filter(|user| self.credentials().is_connected(user))
            .map(Principal::of_user)
            .filter(|caller| self.status.cluster_to_ask(caller).is_none())
            .max_by_key(|caller| self.has_own_instance(caller))
    }

    /// Keeps a reload from ending the server's instances until the returned guard is dropped.
    pub fn defer_drain(&self) -> TaskTrackerToken {
        self.context.drain.holds.token()
    }
}
