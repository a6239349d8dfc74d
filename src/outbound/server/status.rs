//! A server's state and its cause, for logs, metrics and those who wait on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

use crate::cluster::Cluster;
use crate::config::Isolation;
use crate::identity::Principal;
use crate::outbound::context::ServerContext;
use crate::outbound::error::{UpstreamError, UpstreamErrorKind};

/// A server's state, as `status`, the admin API and metrics show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ServerState {
    Pending,
    Connected,
    NeedsAuth,
    Failed,
    Disabled,
    Blocked,
}

impl ServerState {
    pub const ALL: [ServerState; 6] = [
        ServerState::Pending,
        ServerState::Connected,
        ServerState::NeedsAuth,
        ServerState::Failed,
        ServerState::Disabled,
        ServerState::Blocked,
    ];

    /// The state of a server or instance that has failed with this error.
    pub(super) fn after(error: &UpstreamError) -> ServerState {
        if error.kind == UpstreamErrorKind::Unauthorized {
            ServerState::NeedsAuth
        } else {
            ServerState::Failed
        }
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What is known of a server as a whole, as opposed to one of its instances.
pub struct ServerStatus {
    context: Arc<ServerContext>,
    /// The state, and its cause.
    current: watch::Sender<(ServerState, String)>,
    may_start: AtomicBool,
    is_stateless: AtomicBool,
}

impl ServerStatus {
    pub fn new(context: Arc<ServerContext>) -> ServerStatus {
        ServerStatus {
            context,
            current: watch::Sender::new((ServerState::Pending, String::new())),
            may_start: AtomicBool::new(false),
            is_stateless: AtomicBool::new(false),
        }
    }

    /// Whether the server may be started or contacted.
    pub fn may_start(&self) -> bool {
        self.may_start.load(Ordering::Relaxed)
    }

    pub fn allow_start(&self) {
        self.may_start.store(true, Ordering::Relaxed);
    }

    /// Whether the server keeps nothing between requests, so that users need no isolation.
    pub fn is_stateless(&self) -> bool {
        self.is_stateless.load(Ordering::Relaxed)
    }

    pub fn set_stateless(&self, is_stateless: bool) {
        self.is_stateless.store(is_stateless, Ordering::Relaxed);
    }

    /// Whether the server keeps state for each user, so that their calls belong at their home replica.
    pub fn needs_home(&self) -> bool {
        self.context.config.isolation != Isolation::Shared
            && !self.is_stateless()
            && self.may_start()
    }

    /// Returns the cluster, if it has yet to agree to an instance for `caller` on this replica.
    pub fn cluster_to_ask(&self, caller: &Principal) -> Option<&Arc<Cluster>> {
        self.context
            .cluster()
            .filter(|cluster| self.needs_home() && !cluster.is_home_of(&caller.user))
    }

    pub fn state(&self) -> ServerState {
        self.current.borrow().0
    }

    pub fn cause(&self) -> String {
        self.current.borrow().1.clone()
    }

    /// Sets the state and its cause, and logs a change.
    pub fn set(&self, state: ServerState, cause: &str) {
        self.current.send_if_modified(|status| {
            if status.0 == state && status.1 == cause {
                return false;
            }
            *status = (state, cause.to_owned());
            let server = &*self.context.name;
            match state {
                _ if self.context.is_retired() => {}
                ServerState::Failed | ServerState::NeedsAuth | ServerState::Blocked => {
                    tracing::warn!(server, state = state.as_str(), cause, "server state")
                }
                _ => tracing::info!(server, state = state.as_str(), cause, "server state"),
            }
            true
        });
    }

    pub async fn until(&self, holds: impl Fn(ServerState) -> bool) {
        let mut status = self.current.subscribe();
        let _ = status.wait_for(|(state, _)| holds(*state)).await;
    }
}
