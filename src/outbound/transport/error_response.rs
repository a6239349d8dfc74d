//! Reading and classifying HTTP error responses. No status or code proves that a session is lost,
//! so the wording counts too.

use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::context::TransportContext;
use super::tap::TapEvent;
use crate::credentials::Challenge;
use crate::outbound::decode;
use crate::outbound::error::{Delivery, ErrorResponse, UpstreamError, UpstreamErrorKind};
use crate::outbound::request::UpstreamId;
use crate::protocol::{Message, code};

const MAX_BODY: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// What a server says when it expects `initialize` first.
const UNINITIALIZED: [&str; 9] = [
    "not initiali",
    "not been initiali",
    "not yet initiali",
    "uninitiali",
    "reinitiali",
    "re initiali",
    "initialize request",
    "before initiali",
    "session initiali",
];
/// What a server says of a session that it did not find when the request came.
const UNKNOWN: [&str; 20] = [
    "not found",
    "notfound",
    "not find",
    "no valid",
    "not valid",
    "invalid",
    "expired",
    "unknown",
    "unrecogni",
    "not recogni",
    "missing",
    "required",
    "stale",
    "not exist",
    "n t exist",
    "no longer",
    "no such",
    "no session",
    "no active",
    "no transport",
];
/// What it may also say of a session that ended while the request ran.
const ENDED: [&str; 4] = ["terminated", "closed", "ended", "timed out"];

/// How strongly an error suggests that the session was lost before the request ran, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SessionHint {
    Unrelated,
    SessionEnded,
    SessionUnknown,
}

/// Reads the hint from the text of an error.
pub fn session_hint(text: &str) -> SessionHint {
    let words = text
        .to_ascii_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), " ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let names_session = words.contains("session");
    if says(&UNINITIALIZED) || names_session && says(&UNKNOWN) {
        SessionHint::SessionUnknown
    } else if names_session && says(&ENDED) {
        SessionHint::SessionEnded
    } else {
        SessionHint::Unrelated
    }
}

/// Reads the start of an error response's body.
pub async fn read_start(
    context: &TransportContext,
    response: Response<Incoming>,
) -> Response<Bytes> {
    let ((head, mut body), mut text) = (response.into_parts(), Vec::new());
    let read = async {
        while text.len() < MAX_BODY
            && let Some(Ok(frame)) = body.frame().await
        {
            text.extend(frame.into_data().unwrap_or_default());
        }
    };
    let _ = tokio::time::timeout(BODY_TIMEOUT, read).await;
    let text = Bytes::from(text);
    context.record(|| TapEvent::Received(text.clone()));
    Response::from_parts(head, text)
}

/// The error for a response whose status is not a success. `id` is that of the request, if it was
/// one.
pub fn classify(
    context: &TransportContext,
    response: &Response<Bytes>,
    id: Option<UpstreamId>,
    had_session: bool,
) -> UpstreamError {
    let (answered, error) = match decode::in_memory(response.body()) {
        Ok(Message::Response { id, outcome }) => (id.parse().map(UpstreamId), outcome.err()),
        _ => (None, None),
    };
    // An error with the request's id may come from the handler that ran it.
    let answers_request = error.is_some() && id.is_some() && answered == id;
    let words = match &error {
        Some(error) if error.data().is_none() => context.quote(&error.message()),
        _ => context.quote(&String::from_utf8_lossy(response.body())),
    };
    let says_unknown = session_hint(&words) == SessionHint::SessionUnknown;
    let status = response.status();
    // For a user's request this is only a suspicion, which `classify_failure` tests with a probe.
    let is_expired = match status {
        StatusCode::NOT_FOUND | StatusCode::GONE => {
            had_session && (says_unknown || !answers_request)
        }
        StatusCode::UNAUTHORIZED => had_session && says_unknown,
        StatusCode::BAD_REQUEST => says_unknown && !answers_request,
        _ => false,
    };
    let kind = match status {
        _ if is_expired => UpstreamErrorKind::Expired,
        StatusCode::UNAUTHORIZED => UpstreamErrorKind::Unauthorized,
        _ => UpstreamErrorKind::Status(status),
    };
    let rpc_error = error
        .filter(|error| answers_request || error.code() == code::UNSUPPORTED_VERSION)
        .filter(|_| kind != UpstreamErrorKind::Unauthorized);
    let delivery = if status.is_server_error() {
        Delivery::MaybeRan
    } else {
        Delivery::Rejected
    };
    let cause = format!("it answered HTTP {status}: {words}");
    let challenge = Challenge::read(response.headers());
    UpstreamError {
        response: Some(Box::new(ErrorResponse {
            rpc_error,
            challenge,
        })),
        ..UpstreamError::new(delivery, kind, cause.trim_end_matches([':', ' ']))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_expiry_are_recognised() {
        for text in [
            "Bad Request: No valid session ID provided",
            "Bad Request: Server not initialized",
            "Invalid session ID",
            "Unauthorized: Session not found",
            "Unexpected message, expect initialize request",
            "method \"tools/call\" is invalid during session initialization",
            "SESSION_NOT_FOUND",
            "The session doesn't exist",
            "Mcp-Session-Id header is required",
            "No transport found for sessionId",
        ] {
            assert_eq!(session_hint(text), SessionHint::SessionUnknown, "{text}");
        }
        for text in [
            "Request timed out",
            "Resource not found",
            "Invalid params",
            "session saved",
        ] {
            assert_eq!(session_hint(text), SessionHint::Unrelated, "{text}");
        }
        assert_eq!(
            session_hint("Session terminated"),
            SessionHint::SessionEnded
        );
    }
}
