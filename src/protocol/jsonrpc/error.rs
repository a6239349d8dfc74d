//! JSON-RPC error objects, and the error for a message that cannot be read.

use std::borrow::Cow;
use std::fmt;

use crate::protocol::json::{Object, Raw, ScanError};

/// The error codes of JSON-RPC and MCP.
pub mod code {
    pub const PARSE_ERROR: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL_ERROR: i64 = -32603;
    /// Exists only in the legacy revisions.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// Exists only in revision 2025-11-25.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
}

/// A JSON-RPC error object, the gateway's own or a peer's.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("error {code}: {}", self.message())]
pub struct RpcError {
    code: i64,
    /// All members as they were sent, `code` included.
    members: Object,
}

impl RpcError {
    pub fn new(code: i64, message: impl AsRef<str>) -> RpcError {
        let members = Object::new()
            .with("code", Raw::of(&code))
            .with("message", Raw::of(message.as_ref()));
        RpcError { code, members }
    }

    pub fn invalid_params(message: impl AsRef<str>) -> RpcError {
        RpcError::new(code::INVALID_PARAMS, message)
    }

    pub fn invalid_request(message: impl AsRef<str>) -> RpcError {
        RpcError::new(code::INVALID_REQUEST, message)
    }

    pub fn internal(message: impl AsRef<str>) -> RpcError {
        RpcError::new(code::INTERNAL_ERROR, message)
    }

    /// The error for a valid request that was refused for now, and may be sent again.
    pub fn not_run(reason: &str) -> RpcError {
        RpcError::internal(format!("Not run: {reason}. Try again later."))
    }

    pub fn method_not_found(name: &str) -> RpcError {
        let message = format!("Method not found: {name:.200}");
        RpcError::new(code::METHOD_NOT_FOUND, message)
    }

    /// Reads a peer's error. One of the wrong shape becomes the data of a well-formed one, which
    /// a strict client will accept.
    pub fn read(raw: &Raw) -> RpcError {
        let well_formed = || {
            let members = raw.object()?;
            let code = members.get("code")?.parse()?;
            let has_message = members.get("message")?.is_string();
            has_message.then_some(RpcError { code, members })
        };
        well_formed().unwrap_or_else(|| {
            let json = raw.json().unwrap_or("too large");
            RpcError::internal(format!("Malformed error: {json:.200}")).with_data(raw.clone())
        })
    }

    pub fn with_data(mut self, data: Raw) -> RpcError {
        self.members.set("data", data);
        self
    }

    pub fn with_code(mut self, code: i64) -> RpcError {
        self.code = code;
        self.members.set("code", Raw::of(&code));
        self
    }

    /// Applies `change` to the error's JSON text. If the result is no longer an object, only the code
    /// and the changed message are kept.
    pub fn rewritten(self, change: impl Fn(&str) -> String) -> RpcError {
        let changed = change(self.members.to_raw().json().unwrap_or_default());
        match Object::parse(&changed.into()) {
            Some(members) => RpcError { members, ..self },
            None => RpcError::new(self.code, change(&self.message())),
        }
    }

    pub fn code(&self) -> i64 {
        self.code
    }

    /// Whether the client's software, rather than its model, is to act on it.
    pub fn requires_client_action(&self) -> bool {
        matches!(
            self.code,
            code::MISSING_CAPABILITY | code::URL_ELICITATION_REQUIRED
        )
    }

    pub fn message(&self) -> Cow<'_, str> {
        self.members.string("message").unwrap_or_default()
    }

    pub fn data(&self) -> Option<&Raw> {
        self.members.get("data")
    }

    pub fn members(&self) -> &Object {
        &self.members
    }
}

/// A message that cannot be served, with its id if that could be read.
#[derive(Debug)]
pub struct InvalidMessageError {
    pub id: Raw,
    pub error: RpcError,
}

impl InvalidMessageError {
    pub fn new(id: Option<&Raw>, reason: impl fmt::Display) -> InvalidMessageError {
        let id = id.filter(|id| is_id(id)).cloned().unwrap_or(Raw::NULL);
        let error = RpcError::invalid_request(format!("Invalid request: {reason}"));
        InvalidMessageError { id, error }
    }
}

impl From<RpcError> for InvalidMessageError {
    fn from(error: RpcError) -> InvalidMessageError {
        let id = Raw::NULL;
        InvalidMessageError { id, error }
    }
}

/// Whether a value may be the id of a request.
pub(super) fn is_id(id: &Raw) -> bool {
    id.is_string() || id.is_number()
}

impl From<ScanError> for InvalidMessageError {
    fn from(reason: ScanError) -> InvalidMessageError {
        match reason {
            ScanError::TooMany(..) => InvalidMessageError::new(None, reason),
            _ => RpcError::new(code::PARSE_ERROR, format!("Parse error: {reason}")).into(),
        }
    }
}
