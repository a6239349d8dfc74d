//! A connection after its handshake, and the judgement of what its failures mean.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::dialect::Request;
use super::expiry::speaks_of_lost_session;
use super::fault::{Delivery, Fault, Kind};
use super::handshake::Greeted;
use super::listen;
use super::switchboard::Answer;
use crate::catalog::{Description, List, Tool};
use crate::notices::Wants;
use crate::protocol::{
    ClientCapabilities, Era, Level, Method, Object, Raw, ServerCapabilities, code,
};

const ERRAND_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Link {
    pub connection: Arc<Connection>,
    pub description: Description,
    /// Set once the stream for notifications is open, or known not to exist.
    pub is_listening: CancellationToken,
    log_level: Mutex<Option<Level>>,
    _listener: AbortOnDropHandle<()>,
}

impl Link {
    pub fn new((connection, description): Greeted) -> Arc<Link> {
        let is_listening = CancellationToken::new();
        let listener = listen::listen(
            connection.clone(),
            description.capabilities,
            is_listening.clone(),
        );
        let _listener = AbortOnDropHandle::new(tokio::spawn(listener));
        Arc::new(Link {
            connection,
            description,
            is_listening,
            log_level: Mutex::new(None),
            _listener,
        })
    }

    /// Sends a request, and has the link replaced if its failure calls for that.
    pub async fn request(
        &self,
        request: Request<'_>,
        tool: Option<&Tool>,
        timeout: Duration,
    ) -> Answer {
        let connection = &self.connection;
        let mut answer = connection.call(request, tool, timeout).await;
        if matches!(answer, Ok(Ok(_))) {
            return answer;
        }
        answer = answer.and_then(|outcome| request.understand(outcome, connection.era()));
        if connection.era() == Era::Legacy
            && may_mean_expiry(&answer)
            && let Err(probed) = Box::pin(probe(connection, self.description.capabilities)).await
            && probed.kind == Kind::Expired
        {
            connection.report(&probed);
            // Progress or a question shows that the error came from a call that was running.
            if !request.channel.is_some_and(|channel| channel.has_heard()) {
                return Err(probed);
            }
        }
        answer.map_err(|fault| {
            let cause = connection.entry().services.mask.apply(&fault.cause);
            let fault = Fault { cause, ..fault };
            if fault.breaks_link() {
                connection.report(&fault);
            }
            fault
        })
    }

    /// Whether `prepare` has anything to do.
    pub fn needs_preparing(&self, wants: Wants) -> bool {
        self.connection.era() == Era::Legacy
            && (self.level_to_set(wants).is_some() || self.can_offer_roots(wants))
    }

    /// Brings a legacy session up to what a client wants of it, which a modern request carries itself.
    pub async fn prepare(&self, wants: Wants) {
        if let Some(level) = self.level_to_set(wants) {
            let params = Object::new().with("level", Raw::of(&level));
            // A server that cannot set its level still runs the call, and the gateway filters.
            let _ = self
                .request(
                    Request::own(Method::SetLevel, &params),
                    None,
                    ERRAND_TIMEOUT,
                )
                .await;
            *self.log_level.lock() = Some(level);
        }
        if self.can_offer_roots(wants) {
            self.connection
                .inbox
                .awaits_roots
                .store(false, Ordering::Relaxed);
            let params = Object::new();
            let _ = tokio::time::timeout(
                ERRAND_TIMEOUT,
                self.connection.notify(Method::RootsChanged, &params),
            )
            .await;
        }
    }

    /// The session's level only ever gets more verbose, since several clients share it.
    fn level_to_set(&self, wants: Wants) -> Option<Level> {
        let wanted = wants
            .log_level
            .filter(|_| self.description.capabilities.logging)?;
        self.log_level
            .lock()
            .map_or(wants.chose_level, |set| wanted < set)
            .then_some(wanted)
    }

    fn can_offer_roots(&self, wants: Wants) -> bool {
        let inbox = &self.connection.inbox;
        (wants.capabilities & inbox.entry.features).has(ClientCapabilities::ROOTS)
            && inbox.owner.get().is_some()
            && inbox.awaits_roots.load(Ordering::Relaxed)
    }

    /// Whether the server may be keeping something for the user that ends with this link.
    pub fn holds_state(&self) -> bool {
        let connection = &self.connection;
        connection.is_touched.load(Ordering::Relaxed)
            && connection.wire.http().is_none_or(|http| http.has_session())
    }
}

fn may_mean_expiry(answer: &Answer) -> bool {
    match answer {
        Ok(Ok(_)) => false,
        Ok(Err(error)) => {
            error.code() == code::UNSUPPORTED_VERSION || speaks_of_lost_session(&error.message())
        }
        Err(Fault {
            kind: Kind::Status(status),
            cause,
            ..
        }) => is_baffled(*status) || speaks_of_lost_session(cause),
        Err(_) => false,
    }
}

/// The statuses with which servers meet a session that they do not know, in words of their own.
fn is_baffled(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 409 | 412 | 422)
}

/// Tests a legacy session with a harmless request. A ping would not do, since servers answer
/// those before `initialize` too.
pub async fn probe(
    connection: &Arc<Connection>,
    capabilities: ServerCapabilities,
) -> Result<(), Fault> {
    let offered = List::ALL
        .into_iter()
        .find(|list| list.is_offered(capabilities));
    let params = Object::new();
    let request = Request::own(offered.map_or(Method::Ping, List::method), &params);
    let answer = connection.call(request, None, ERRAND_TIMEOUT).await;
    let is_expired = may_mean_expiry(&answer);
    let cause = match answer {
        Ok(Err(error)) if is_expired => connection
            .entry()
            .quote(&format!("it answered with {error}")),
        Err(fault) if is_expired => fault.cause,
        other => return other.map(drop),
    };
    Err(Fault::new(Delivery::Rejected, Kind::Expired, cause))
}
