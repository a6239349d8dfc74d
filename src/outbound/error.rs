//! Why a request got no answer from its server, and whether it may have run.

use http::StatusCode;

use crate::credentials::{Challenge, CredentialError};
use crate::net::ConnectErrorKind;
use crate::protocol::{Outcome, RpcError};
use crate::telemetry::Mask;

/// A failure to get an answer from a server. A JSON-RPC error that the server sends is an answer,
/// and not one of these.
#[derive(Clone, Debug)]
pub struct UpstreamError {
    pub delivery: Delivery,
    pub kind: UpstreamErrorKind,
    pub symptom: Option<Symptom>,
    /// The reason as a clause for people, with secrets masked.
    pub cause: String,
    /// Set if the failure is an HTTP error response.
    pub(super) response: Option<Box<ErrorResponse>>,
    /// Set if the user can fix the error by connecting their account.
    pub sign_in: Option<Box<SignInRequest>>,
}

/// What an HTTP error response held besides its status and text.
#[derive(Clone, Debug)]
pub struct ErrorResponse {
    /// The server's JSON-RPC error. It becomes the answer if the session turns out to be alive.
    pub rpc_error: Option<RpcError>,
    /// Its authentication challenge, which no tool's handler sends.
    pub challenge: Option<Challenge>,
}

/// The sign-in that a server asks for.
#[derive(Clone, Debug)]
pub struct SignInRequest {
    /// The scopes to ask for, besides the usual ones.
    pub scopes: Vec<String>,
}

/// How far a failed request got, which decides whether it may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    NotSent,
    /// The server turned it away before running it.
    Rejected,
    MaybeRan,
}

/// The class of an error, which decides what the gateway does about the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamErrorKind {
    /// The server no longer knows the session.
    Expired,
    /// The server no longer matches what was discovered of it.
    Changed,
    Unreachable,
    /// The process exited, or the socket that carried the session closed.
    Closed,
    Unauthorized,
    TimedOut,
    /// Any other HTTP status than success.
    Status(StatusCode),
    Other,
}

/// Detail that the kind lacks. The gateway acts on the kind, and `doctor` advises on the symptom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    NoCommand,
    NoFolder,
    NotStartable,
    NoSandbox,
    NotInstalled,
    Blocked(ConnectErrorKind),
    /// No token could be had, or none with the scope that the server asks for.
    NoToken,
    /// A redirect that is not followed.
    Redirect,
    /// HTTP succeeded, but with something other than what the transport calls for.
    NotThisTransport,
    /// An event stream opened, and its first event did not come.
    SilentStream,
    UnreadableAnswer,
    NoCommonRevision,
    MalformedHandshake,
    RefusedHandshake,
    BadList,
}

impl UpstreamError {
    pub(super) fn new(
        delivery: Delivery,
        kind: UpstreamErrorKind,
        cause: impl Into<String>,
    ) -> UpstreamError {
        UpstreamError {
            delivery,
            kind,
            symptom: None,
            cause: cause.into(),
            response: None,
            sign_in: None,
        }
    }

    pub fn not_sent(cause: impl Into<String>) -> UpstreamError {
        UpstreamError::new(Delivery::NotSent, UpstreamErrorKind::Other, cause)
    }

    pub(super) fn rejected(cause: impl Into<String>) -> UpstreamError {
        UpstreamError::new(Delivery::Rejected, UpstreamErrorKind::Other, cause)
    }

    pub fn maybe_ran(cause: impl Into<String>) -> UpstreamError {
        UpstreamError::new(Delivery::MaybeRan, UpstreamErrorKind::Other, cause)
    }

    pub(super) fn from_credential(mask: &Mask, error: CredentialError) -> UpstreamError {
        match error {
            CredentialError::Other(cause) => {
                UpstreamError::not_sent(mask.excerpt(&cause)).with_symptom(Symptom::NoToken)
            }
            CredentialError::SignIn { cause, scopes } => UpstreamError {
                sign_in: Some(Box::new(SignInRequest { scopes })),
                ..UpstreamError::not_sent(mask.excerpt(&cause))
                    .with_kind(UpstreamErrorKind::Unauthorized)
            },
        }
    }

    pub(super) fn closed(cause: impl Into<String>) -> UpstreamError {
        UpstreamError::new(Delivery::MaybeRan, UpstreamErrorKind::Closed, cause)
    }

    pub(super) fn with_symptom(self, symptom: Symptom) -> UpstreamError {
        let symptom = Some(symptom);
        UpstreamError { symptom, ..self }
    }

    pub(super) fn with_kind(self, kind: UpstreamErrorKind) -> UpstreamError {
        UpstreamError { kind, ..self }
    }

    pub(super) fn with_delivery(self, delivery: Delivery) -> UpstreamError {
        UpstreamError { delivery, ..self }
    }

    pub(super) fn rpc_error(&self) -> Option<&RpcError> {
        self.response.as_ref()?.rpc_error.as_ref()
    }

    pub(super) fn challenge(&self) -> Option<&Challenge> {
        self.response.as_ref()?.challenge.as_ref()
    }

    /// Whether the link that gave this error must be checked or replaced before further use.
    pub fn breaks_link(&self) -> bool {
        !matches!(
            self.kind,
            UpstreamErrorKind::TimedOut | UpstreamErrorKind::Status(_) | UpstreamErrorKind::Other
        ) && self.sign_in.is_none()
    }

    /// Whether sending the request once more, on a new link, is both safe and worth it.
    pub(super) fn allows_retry(&self) -> bool {
        self.delivery != Delivery::MaybeRan
            && self.breaks_link()
            && self.kind != UpstreamErrorKind::Unauthorized
    }

    pub(super) const LABELS: [&str; 6] = [
        "session_expired",
        "changed",
        "unreachable",
        "closed",
        "unauthorized",
        "error",
    ];

    /// The `cause` label of the reconnect that follows.
    pub(super) fn label(&self) -> &'static str {
        let [expired, changed, unreachable, closed, unauthorized, error] = UpstreamError::LABELS;
        match self.kind {
            UpstreamErrorKind::Expired => expired,
            UpstreamErrorKind::Changed => changed,
            UpstreamErrorKind::Unreachable => unreachable,
            UpstreamErrorKind::Closed => closed,
            UpstreamErrorKind::Unauthorized => unauthorized,
            _ => error,
        }
    }
}

/// A server's result or JSON-RPC error, or the reason why there is neither.
pub type UpstreamResult = Result<Outcome, UpstreamError>;
