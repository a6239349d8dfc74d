//! A connection after its handshake.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::handshake::Established;
use super::health::{check_liveness, classify_failure, is_unanswered};
use super::notifications::listen;
use crate::catalog::{ServerDescription, Tool};
use crate::config::Isolation;
use crate::notifications::ClientPreferences;
use crate::outbound::context::{ClientRoots, TimeLimits};
use crate::outbound::error::{UpstreamError, UpstreamResult};
use crate::outbound::request::UpstreamRequest;
use crate::outbound::rpc::Connection;
use crate::protocol::{Era, Level, Method, Object, Raw, RpcError};

const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(5);

/// An instance's present connection, after its handshake. A reconnect replaces it.
pub struct ServerLink {
    pub connection: Arc<Connection>,
    pub description: ServerDescription,
    /// Set once the stream for notifications is open, or known not to exist.
    pub is_listening: CancellationToken,
    /// A random number that tells this link from those before and after it.
    pub id: u64,
    /// Whether the server has run, or may have run, a request of a user's.
    pub has_served: AtomicBool,
    pub opened: Instant,
    /// The latest test of whether the server still answers.
    probe: Mutex<Option<AbortOnDropHandle<()>>>,
    log_level: Mutex<Option<Level>>,
    _listener: AbortOnDropHandle<()>,
}

impl ServerLink {
    pub fn new((connection, description): Established) -> Arc<ServerLink> {
        let (is_listening, capabilities) = (CancellationToken::new(), description.capabilities);
        let listener = listen(connection.clone(), capabilities, is_listening.clone());
        Arc::new(ServerLink {
            connection,
            description,
            is_listening,
            id: fastrand::u64(..),
            has_served: AtomicBool::new(false),
            opened: Instant::now(),
            probe: Mutex::new(None),
            log_level: Mutex::new(None),
            _listener: AbortOnDropHandle::new(tokio::spawn(listener)),
        })
    }

    /// The cause that is shown with the state `connected`: the revision in use.
    pub fn connected_cause(&self) -> String {
        format!("using MCP {}", self.connection.revision().as_str())
    }

    /// Sends a request, and has the link replaced if its failure calls for that.
    pub async fn request(
        &self,
        request: UpstreamRequest<'_>,
        tool: Option<&Tool>,
        limits: impl Into<TimeLimits>,
    ) -> UpstreamResult {
        let liveness = &self.connection.liveness;
        let before = liveness.unanswered();
        // Most clients give up before `timeout`, so a cancelled call also counts as unanswered.
        let cancelled = request.channel.map(|channel| {
            channel.activity.start_request();
            scopeguard::guard((), |()| self.note_unanswered(before))
        });
        let answer = self.connection.call(request, tool, limits).await;
        if let Some(cancelled) = cancelled {
            ScopeGuard::into_inner(cancelled);
        }
        if is_unanswered(&answer) {
            self.note_unanswered(before);
        } else {
            liveness.note_alive();
        }
        if matches!(answer, Ok(Ok(_))) {
            return answer;
        }
        let (connection, capabilities) = (&self.connection, self.description.capabilities);
        match Box::pin(classify_failure(connection, capabilities, request, answer)).await {
            Ok(outcome) => Ok(outcome.map_err(|error| self.masked(error))),
            Err(mut error) => {
                error.cause = connection.server().mask().apply(&error.cause);
                if error.breaks_link() {
                    connection.mark_failed(&error);
                }
                Err(error)
            }
        }
    }

    /// Masks secrets in a server's error, which may well echo the credential that it refuses.
    fn masked(&self, error: RpcError) -> RpcError {
        let mask = self.connection.server().mask();
        let has_secret = |value: &Raw| value.json().is_some_and(|json| mask.applies_to(json));
        if !error.members().iter().any(|(_, value)| has_secret(value)) {
            return error;
        }
        // Only this user's token is masked. Another user may have entered ordinary text as theirs.
        let own = self.connection.instance.bearer().and_then(|own| own.last());
        error.rewritten(|json| match &own {
            Some(token) => mask.apply_configured(&token.secret.hide_in(json)),
            None => mask.apply_configured(json),
        })
    }

    fn note_unanswered(&self, before: u32) {
        let connection = &self.connection;
        let timeout = connection.server().config.timeout;
        if let Some(within) = connection.liveness.note_unanswered(before, timeout)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let check = check_liveness(connection.clone(), self.description.capabilities, within);
            *self.probe.lock() = Some(AbortOnDropHandle::new(runtime.spawn(check)));
        }
    }

    /// Whether `set_log_level` has anything to do.
    pub fn needs_log_level(&self, client: ClientPreferences) -> bool {
        self.connection.era() == Era::Legacy && self.level_to_set(client).is_some()
    }

    /// Sets a legacy session's log level to what a client wants, which a modern request carries itself.
    pub async fn set_log_level(&self, client: ClientPreferences) {
        if let Some(level) = self.level_to_set(client) {
            let params = Object::new().with("level", Raw::of(&level));
            // A server that cannot set its level still runs the call, and the gateway filters.
            let request = UpstreamRequest::internal(Method::SetLevel, &params);
            let _ = self.request(request, None, SET_LEVEL_TIMEOUT).await;
            *self.log_level.lock() = Some(level);
        }
    }

    /// The level that the session must be set to, if any. It only ever gets more verbose, since
    /// several clients share the session.
    fn level_to_set(&self, client: ClientPreferences) -> Option<Level> {
        let has_logging = self.description.capabilities.logging;
        let (level, set) = (
            client.log_level.filter(|_| has_logging)?,
            *self.log_level.lock(),
        );
        let is_new = set.map_or(client.is_log_level_explicit, |set| level < set);
        is_new.then_some(level)
    }

    /// Whether the server may be keeping something for the user that ends with this link.
    pub fn holds_state(&self) -> bool {
        self.has_served.load(Ordering::Relaxed) && self.can_hold_state()
    }

    /// Whether it may serve every user.
    pub fn is_shared(&self) -> bool {
        let connection = &self.connection;
        connection.instance.user_bearer.get().is_none()
            && (connection.server().config.isolation == Isolation::Shared
                || connection.is_stateless())
    }

    /// Makes these the instance's roots. Returns false, and does nothing, if it has another client's.
    pub async fn set_roots(&self, roots: &ClientRoots) -> Result<bool, UpstreamError> {
        let instance = &self.connection.instance;
        let owner = instance.owner.get();
        let is_for_one_client = owner.is_some_and(|owner| owner.session.is_some());
        let notify = self.connection.notify_roots_changed();
        let setting = instance.roots.try_set(roots, is_for_one_client, notify);
        setting.await
    }

    pub fn can_hold_state(&self) -> bool {
        let http = self.connection.transport.http();
        http.is_none_or(|http| http.has_session())
    }
}
