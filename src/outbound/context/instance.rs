//! The state of an instance that outlasts its connections.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::roots::InstanceRoots;
use super::server::ServerContext;
use super::tasks::RunningTasks;
use super::topics::Topics;
use crate::catalog::ListKind;
use crate::config::{ProcessConfig, ServerAuth, TokenPlacement};
use crate::credentials::BearerTokenCache;
use crate::identity::{Principal, User};
use crate::outbound::process::{ChildProcess, LaunchError, Pipes, StderrTail};
use crate::outbound::transport::TransportContext;
use crate::protocol::{Method, Object, Raw, content};

/// Who an instance belongs to, and where its connections put what belongs to no call.
pub struct InstanceContext {
    /// Cancelled when the instance is to end.
    pub stop: CancellationToken,
    pub server: Arc<ServerContext>,
    /// Unset while the instance is shared, or has yet to go to a user.
    pub owner: OnceLock<Principal>,
    /// Set for an instance that has its owner's own credential.
    pub user_bearer: OnceLock<Arc<BearerTokenCache>>,
    pub topics: Topics,
    pub tasks: RunningTasks,
    pub roots: InstanceRoots,
    /// The end of what the latest process wrote on stderr.
    pub stderr: Mutex<Arc<StderrTail>>,
    stale: Mutex<StaleLists>,
    pub went_stale: Notify,
}

/// The lists that need to be fetched again, as flags indexed by `ListKind`.
#[derive(Clone, Copy, Default)]
pub struct StaleLists {
    pub to_fetch: [bool; 4],
    /// The lists that the server said had changed. Clients are told even if they turn out the same.
    pub announced: [bool; 4],
}

impl InstanceContext {
    pub fn new(server: Arc<ServerContext>) -> Arc<InstanceContext> {
        Arc::new(InstanceContext {
            stop: server.services.shared.stop.child_token(),
            server,
            owner: OnceLock::new(),
            user_bearer: OnceLock::new(),
            topics: Topics::default(),
            tasks: RunningTasks::default(),
            roots: InstanceRoots::default(),
            stderr: Mutex::default(),
            stale: Mutex::default(),
            went_stale: Notify::new(),
        })
    }

    /// The source of the instance's token: its owner's credential, or else the service's.
    pub fn bearer(&self) -> Option<&Arc<BearerTokenCache>> {
        let service = self.server.credentials.service.as_ref();
        self.user_bearer.get().or(service)
    }

    /// The last lines of stderr as a clause to append to a cause, or nothing if there are none.
    pub fn stderr_clause(&self) -> String {
        self.stderr.lock().as_clause(self.server.mask())
    }

    /// Whether the instance belongs to one of this user's sessions, or to all of them.
    pub fn belongs_to(&self, user: &User) -> bool {
        self.owner.get().is_some_and(|owner| owner.user == *user)
    }

    /// Gathers what the transport of a new connection needs.
    pub fn transport_context(&self) -> Arc<TransportContext> {
        let (server, services) = (&self.server, &self.server.services.shared);
        let can_sign_in = matches!(
            server.config.auth,
            ServerAuth::Detect | ServerAuth::Oauth(_)
        );
        Arc::new(TransportContext {
            server: server.name.clone(),
            mask: server.mask().clone(),
            spool: services.spool.clone(),
            tap: server.tap.clone(),
            bearer: self.bearer().cloned(),
            sign_in: can_sign_in.then(|| server.credentials.clone()),
            stop: services.stop.clone(),
            cleanup: services.cleanup.clone(),
        })
    }

    /// Starts this instance's process, with its owner's folders and token.
    pub async fn launch(
        &self,
        config: &ProcessConfig,
    ) -> Result<(ChildProcess, Pipes), LaunchError> {
        let (server, user) = (&self.server, self.owner.get().map(|owner| &*owner.user));
        let token = self.bearer().and_then(|bearer| bearer.last());
        let variable = match (server.config.auth.placement(), token) {
            (Some(TokenPlacement::Variable(name)), Some(token)) => {
                Some((name.clone(), token.secret.expose().into()))
            }
            _ => None,
        };
        server
            .launcher
            .launch(config, user, variable, server.mask())
            .await
    }

    /// Adds to a tool's error what the sandbox denied it, if the error shows that.
    pub fn explain_denial(&self, result: &mut Object) {
        let content = result
            .get("content")
            .and_then(Raw::json)
            .unwrap_or_default();
        let stderr = self.stderr.lock().clone();
        if let Some(note) = stderr.explain_denial(content, self.server.mask()) {
            content::append_text(result, &format!("Note for the gateway's operator: {note}."));
        }
    }

    pub fn mark_all_stale(&self) {
        for list in ListKind::ALL {
            self.mark_stale(list);
        }
    }

    /// Marks as stale the lists that a `list_changed` notification is about.
    pub fn list_changed(&self, notification: Method) {
        for list in ListKind::ALL {
            if list.changed() == notification {
                self.stale.lock().announced[list as usize] = true;
                self.mark_stale(list);
            }
        }
    }

    pub fn mark_stale(&self, list: ListKind) {
        self.stale.lock().to_fetch[list as usize] = true;
        self.went_stale.notify_one();
    }

    pub fn take_stale(&self) -> StaleLists {
        std::mem::take(&mut self.stale.lock())
    }
}
