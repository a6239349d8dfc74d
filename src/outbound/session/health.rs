//! What a failed request says about its link, and whether it can have run.
//!
//! A tool's handler can produce almost any status and any words. So a refusal proves that the
//! request did not run only when a harmless request, the probe, is refused in the same way.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;

use crate::catalog::ListKind;
use crate::outbound::error::{Delivery, UpstreamError, UpstreamErrorKind, UpstreamResult};
use crate::outbound::request::{UpstreamId, UpstreamRequest};
use crate::outbound::rpc::{Connection, PROBE_TIMEOUT};
use crate::outbound::transport::{SessionHint, session_hint};
use crate::protocol::{Era, Method, Object, RpcError, ServerCapabilities, code};

/// How many words of two refusals are compared. Long ones are cut, and not at the same place.
const WORDS_COMPARED: usize = 24;

/// Decides the kind and delivery of an answer that is not a result, and has the connection replaced
/// if its session is gone.
pub async fn classify_failure(
    connection: &Arc<Connection>,
    capabilities: ServerCapabilities,
    request: UpstreamRequest<'_>,
    answer: UpstreamResult,
) -> UpstreamResult {
    let mut answer =
        answer.and_then(|outcome| request.normalize_outcome(outcome, connection.era()));
    let activity = request.channel.map(|channel| &channel.activity);
    let has_begun = activity.is_some_and(|activity| activity.has_begun());
    let (suspicion, is_doubtful) = (suspicion(&answer), may_be_from_handler(&answer));
    let can_expire = connection.era() == Era::Legacy || connection.is_stateless();
    let mut is_confirmed = false;
    if is_doubtful || can_expire && suspicion > SessionHint::Unrelated {
        let probed = send_probe(connection, capabilities, PROBE_TIMEOUT).await;
        is_confirmed = !has_begun && are_refused_alike(&answer, &probed);
        if let Err(lost) = read_probe(connection, probed)
            && let UpstreamErrorKind::Expired | UpstreamErrorKind::Changed = lost.kind
        {
            connection.mark_failed(&lost);
            // A session that is said to have ended may have done so while the request ran.
            if is_confirmed && suspicion == SessionHint::SessionUnknown {
                return Err(lost);
            }
        }
    }
    if let Err(error) = &mut answer {
        // A refusal of the gateway's revision is not passed on: the client would take it for one of its own.
        if let Some(own) = error.rpc_error()
            && own.code() != code::UNSUPPORTED_VERSION
        {
            return Ok(Err(own.clone()));
        }
        if is_doubtful && !is_confirmed {
            error.delivery = Delivery::MaybeRan;
            if error.breaks_link() {
                error.kind = UpstreamErrorKind::Other;
            }
        } else if has_begun && error.delivery == Delivery::Rejected {
            error.delivery = Delivery::MaybeRan;
        }
    }
    answer
}

/// Whether it is an HTTP refusal that the server could also have given after running the request.
fn may_be_from_handler(answer: &UpstreamResult) -> bool {
    let Err(error) = answer else {
        return false;
    };
    let could_be = match error.kind {
        UpstreamErrorKind::Status(status) => status.is_client_error(),
        UpstreamErrorKind::Expired => true,
        UpstreamErrorKind::Unauthorized => error.sign_in.is_none(),
        _ => false,
    };
    could_be && error.challenge().is_none() && error.delivery == Delivery::Rejected
}

/// Whether two refusals have the same status and words, but for ids, times and methods' names.
fn are_refused_alike(one: &UpstreamResult, other: &UpstreamResult) -> bool {
    fn text(answer: &UpstreamResult) -> Option<Cow<'_, str>> {
        match answer {
            Ok(outcome) => Some(outcome.as_ref().err()?.message()),
            Err(error) => Some(error.cause.as_str().into()),
        }
    }
    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(|c: char| !c.is_alphanumeric() && !"/-_".contains(c))
            .filter(|word| !word.is_empty() && word.chars().all(char::is_alphabetic))
            .take(WORDS_COMPARED)
    }
    let both = text(one).zip(text(other));
    both.is_some_and(|(one, other)| words(&one).eq(words(&other)))
}

/// How far an answer suggests that the session is lost.
fn suspicion(answer: &UpstreamResult) -> SessionHint {
    let error = match answer {
        Ok(Ok(_)) => return SessionHint::Unrelated,
        Ok(Err(error)) if error.code() == code::UNSUPPORTED_VERSION => {
            return SessionHint::SessionUnknown;
        }
        Ok(Err(error)) => return session_hint(&error.message()),
        Err(error) => error,
    };
    match error.kind {
        UpstreamErrorKind::Expired => SessionHint::SessionUnknown,
        UpstreamErrorKind::Status(status) => match (status.as_u16(), session_hint(&error.cause)) {
            // Servers give these statuses for a session that they do not know, in words of their own.
            (400 | 404 | 409 | 410 | 412 | 422, _) => SessionHint::SessionUnknown,
            // Whatever it says, it may have failed after running the request.
            (500.., hint) => hint.min(SessionHint::SessionEnded),
            (_, SessionHint::Unrelated) => SessionHint::Unrelated,
            _ => SessionHint::SessionUnknown,
        },
        _ => SessionHint::Unrelated,
    }
}

/// Whether the request timed out, or reached a proxy with nothing behind it.
pub fn is_unanswered(answer: &UpstreamResult) -> bool {
    answer.as_ref().is_err_and(|error| match error.kind {
        UpstreamErrorKind::Status(status) => matches!(status.as_u16(), 502..=504),
        kind => kind == UpstreamErrorKind::TimedOut,
    })
}

/// Tests a connection with a harmless request.
pub async fn probe(
    connection: &Arc<Connection>,
    capabilities: ServerCapabilities,
    timeout: Duration,
) -> Result<(), UpstreamError> {
    let answer = send_probe(connection, capabilities, timeout).await;
    read_probe(connection, answer)
}

/// Asks for a list. A ping would not do, since servers answer those before `initialize` too.
async fn send_probe(
    connection: &Arc<Connection>,
    capabilities: ServerCapabilities,
    timeout: Duration,
) -> UpstreamResult {
    let mut lists = ListKind::ALL.into_iter();
    let offered = lists.find(|list| list.is_offered(capabilities));
    let (method, params) = (
        offered.map_or(Method::Ping, ListKind::method),
        Object::new(),
    );
    let request = UpstreamRequest::internal(method, &params);
    connection.call(request, None, timeout).await
}

fn read_probe(connection: &Connection, answer: UpstreamResult) -> Result<(), UpstreamError> {
    let lacks_method = |error: &RpcError| error.code() == code::METHOD_NOT_FOUND;
    let is_expired = suspicion(&answer) > SessionHint::Unrelated;
    let (server, is_silent) = (connection.server(), is_unanswered(&answer));
    let cause = match answer {
        // A server that merely has no such method has shown that the session lives.
        Err(error) if error.rpc_error().is_some_and(lacks_method) => return Ok(()),
        Ok(Err(error)) if is_expired => server.masked_excerpt(&format!("it answered with {error}")),
        Err(error) if is_expired => error.cause,
        Err(error) if is_silent => return Err(error.with_kind(UpstreamErrorKind::Unreachable)),
        other => return other.map(drop),
    };
    // The modern era has no sessions, so a server that misses one has gone back to the legacy era.
    let kind = match connection.era() {
        Era::Legacy => UpstreamErrorKind::Expired,
        Era::Modern => UpstreamErrorKind::Changed,
    };
    Err(UpstreamError::new(Delivery::Rejected, kind, cause))
}

/// Probes a connection, and has it replaced if that fails.
pub async fn check_liveness(
    connection: Arc<Connection>,
    capabilities: ServerCapabilities,
    within: Duration,
) {
    let (liveness, order) = (&connection.liveness, Ordering::Relaxed);
    if liveness.unanswered() == 1 {
        let next = connection.pending.next_id();
        liveness.first_id_after.store(next.0, order);
    }
    while let Err(error) = probe(&connection, capabilities, within).await {
        // It may be busy with a call that progresses or waits for a person, or with one that it had
        // before the failure, which has its own timeout.
        if error.kind == UpstreamErrorKind::Unreachable {
            let first_after = UpstreamId(liveness.first_id_after.load(order));
            if liveness.unanswered() == 0 || !connection.input_requests.lock().is_empty() {
                break;
            } else if !connection.pending.calls_before(first_after).is_empty() {
                sleep(PROBE_TIMEOUT).await;
                continue;
            }
        }
        if error.breaks_link() {
            connection.mark_failed(&error);
        }
        break;
    }
    liveness.note_alive();
}
