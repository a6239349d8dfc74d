//! Telling a lost session from every other failure. No code proves it, so the words count.

use http::StatusCode;

use super::fault::{Delivery, Fault, Kind};
use crate::protocol::{RpcError, code};

const UNINITIALISED: [&str; 9] = [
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
const LOST: [&str; 23] = [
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
    "terminated",
    "closed",
    "ended",
    "stale",
    "not exist",
    "n t exist",
    "no longer",
    "no such",
    "no session",
    "no active",
    "no transport",
];

pub fn speaks_of_lost_session(text: &str) -> bool {
    let words = text
        .to_ascii_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), " ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    says(&UNINITIALISED)
        || words.contains("session") && (says(&LOST) || words.contains("timed out"))
}

/// An HTTP response that is no success.
pub struct Refusal {
    pub status: StatusCode,
    /// The body's error, or the start of its text.
    pub words: String,
    pub error: Option<RpcError>,
    /// Whether `error` has the request's id, and so may come from the handler that ran it.
    pub answers_request: bool,
    pub had_session: bool,
}

impl Refusal {
    /// The server's own error, if that is what this is, and otherwise the fault.
    pub fn into_error(self) -> Result<RpcError, Fault> {
        use StatusCode as S;
        let Refusal {
            status,
            words,
            error,
            answers_request,
            had_session,
        } = self;
        let kind = match status {
            S::NOT_FOUND | S::GONE if had_session => Kind::Expired,
            S::UNAUTHORIZED if had_session && speaks_of_lost_session(&words) => Kind::Expired,
            S::UNAUTHORIZED => Kind::Unauthorized,
            _ => match error {
                Some(error) if answers_request || error.code() == code::UNSUPPORTED_VERSION => {
                    return Ok(error);
                }
                _ if status.is_client_error() && speaks_of_lost_session(&words) => Kind::Expired,
                _ => Kind::Status(status),
            },
        };
        let delivery = if status.is_server_error() {
            Delivery::MaybeRan
        } else {
            Delivery::Rejected
        };
        let cause = format!("it answered HTTP {status}: {words}");
        Err(Fault::new(
            delivery,
            kind,
            cause.trim_end_matches([':', ' ']),
        ))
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
            assert!(speaks_of_lost_session(text), "{text}");
        }
        for text in [
            "Request timed out",
            "Resource not found",
            "Invalid params",
            "session saved",
        ] {
            assert!(!speaks_of_lost_session(text), "{text}");
        }
    }
}
