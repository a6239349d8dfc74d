//! What a failed request says about its link: whether the session is lost, or the server stuck.

use std::sync::Arc;
use std::time::Duration;

use super::connection::Connection;
use super::dialect::Request;
use super::expiry::{Wording, wording};
use super::fault::{Delivery, Fault, Kind};
use super::switchboard::Answer;
use crate::catalog::List;
use crate::protocol::{Method, Object, ServerCapabilities, code};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// How far an answer suggests that the session is lost.
pub fn suspicion(answer: &Answer) -> Wording {
    match answer {
        Ok(Ok(_)) => Wording::Unrelated,
        Ok(Err(error)) if error.code() == code::UNSUPPORTED_VERSION => Wording::SessionUnknown,
        Ok(Err(error)) => wording(&error.message()),
        Err(Fault {
            kind: Kind::Status(status),
            cause,
            ..
        }) => match status.as_u16() {
            // With these, servers meet a session that they do not know, in words of their own.
            400 | 404 | 409 | 410 | 412 | 422 => Wording::SessionUnknown,
            // Whatever it says, it may have failed after running the request.
            500.. => wording(cause).min(Wording::SessionEnded),
            _ if wording(cause) > Wording::Unrelated => Wording::SessionUnknown,
            _ => Wording::Unrelated,
        },
        Err(_) => Wording::Unrelated,
    }
}

/// Whether the request met silence, or a proxy with nothing behind it.
pub fn is_silence(answer: &Answer) -> bool {
    answer.as_ref().is_err_and(|fault| match fault.kind {
        Kind::Status(status) => matches!(status.as_u16(), 502..=504),
        kind => kind == Kind::TimedOut,
    })
}

/// Tests a connection with a harmless request. A ping would not do, since servers answer those
/// before `initialize` too.
pub async fn probe(
    connection: &Arc<Connection>,
    capabilities: ServerCapabilities,
) -> Result<(), Fault> {
    let offered = List::ALL
        .into_iter()
        .find(|list| list.is_offered(capabilities));
    let params = Object::new();
    let request = Request::own(offered.map_or(Method::Ping, List::method), &params);
    let answer = connection.call(request, None, PROBE_TIMEOUT).await;
    // A server that merely has no such method has shown that the session lives.
    let lacks_method = matches!(&answer, Err(Fault { said: Some(error), .. }) if error.code() == code::METHOD_NOT_FOUND);
    let (is_expired, is_silent) = (suspicion(&answer) > Wording::Unrelated, is_silence(&answer));
    let cause = match answer {
        _ if lacks_method => return Ok(()),
        Ok(Err(error)) if is_expired => connection
            .entry()
            .quote(&format!("it answered with {error}")),
        Err(fault) if is_expired => fault.cause,
        Err(fault) if is_silent => {
            return Err(Fault {
                kind: Kind::Unreachable,
                ..fault
            });
        }
        other => return other.map(drop),
    };
    Err(Fault::new(Delivery::Rejected, Kind::Expired, cause))
}
