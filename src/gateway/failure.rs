//! Every way a call can fail, and the one place where that becomes JSON-RPC.

use std::sync::Arc;

use http::StatusCode;

use crate::catalog::List;
use crate::outbound::{Delivery, Fault};
use crate::protocol::{
    ClientCapabilities, Era, Method, Object, Outcome, Raw, RpcError, code, content,
};
use crate::telemetry::Verdict;

#[derive(Debug)]
pub enum Failure {
    /// The request is at fault.
    Request(RpcError),
    Denied {
        reason: Option<String>,
    },
    /// The server gave no answer.
    Unanswered {
        server: Arc<str>,
        fault: Fault,
    },
    /// The server needed something of the client, and did not get it.
    Unfinished {
        server: Arc<str>,
        why: String,
    },
    /// The server's own error.
    Server(RpcError),
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Failure {
        Failure::Request(error)
    }
}

impl Failure {
    /// Hidden things get this too, so that they cannot be told from those that do not exist.
    pub(super) fn unknown(list: List, name: &Raw) -> Failure {
        let text = name.string().unwrap_or_default();
        Failure::Request(match list {
            List::Tools => RpcError::invalid_params(format!("Unknown tool: {text:.200}")),
            List::Prompts => RpcError::invalid_params(format!("Unknown prompt: {text:.200}")),
            List::Resources | List::Templates => {
                Failure::no_resource(name, format!("Resource not found: {text:.200}"))
            }
        })
    }

    pub(super) fn no_resource(uri: &Raw, message: String) -> RpcError {
        RpcError::new(code::RESOURCE_NOT_FOUND, message)
            .with_data(Object::new().with("uri", uri.clone()).to_raw())
    }

    pub fn missing_capability(needed: ClientCapabilities) -> RpcError {
        let data = Object::new().with("requiredCapabilities", needed.to_raw(Era::Modern));
        let message = format!("Missing required client capability: {}", needed.name());
        RpcError::new(code::MISSING_CAPABILITY, message).with_data(data.to_raw())
    }

    pub(super) fn verdict(&self) -> Verdict {
        match self {
            Failure::Denied { .. } => Verdict::Denied,
            Failure::Unanswered { fault, .. } if fault.delivery == Delivery::MaybeRan => {
                Verdict::UnknownOutcome
            }
            Failure::Unanswered { .. } => Verdict::Unavailable,
            Failure::Request(_) | Failure::Unfinished { .. } | Failure::Server(_) => Verdict::Error,
        }
    }

    /// The answer for a client of `era`, and its HTTP status. That is never 404, on which clients
    /// send a call again.
    pub fn into_answer(self, method: Method, era: Era) -> (StatusCode, Outcome) {
        let (code, text) = match self {
            Failure::Request(error) | Failure::Server(error) => return in_era(error, era),
            Failure::Denied { reason } => (code::INVALID_PARAMS, denial(reason)),
            Failure::Unanswered { server, fault } => {
                (code::INTERNAL_ERROR, no_answer(&server, &fault))
            }
            Failure::Unfinished { server, why } => (
                code::INTERNAL_ERROR,
                format!(
                    "Not completed: the server `{server}` needed an answer from the client, but {why}."
                ),
            ),
        };
        // A model is shown a result's text, where an error may never reach it.
        let outcome = match method {
            Method::CallTool => Ok(content::tool_error(&text)),
            _ => Err(RpcError::new(code, text)),
        };
        (StatusCode::OK, outcome)
    }
}

fn in_era(error: RpcError, era: Era) -> (StatusCode, Outcome) {
    match error.code() {
        _ if era == Era::Legacy => (StatusCode::OK, Err(error)),
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY => (StatusCode::BAD_REQUEST, Err(error)),
        code::RESOURCE_NOT_FOUND => (StatusCode::OK, Err(error.with_code(code::INVALID_PARAMS))),
        code::URL_ELICITATION_REQUIRED => {
            (StatusCode::OK, Err(error.with_code(code::INTERNAL_ERROR)))
        }
        _ => (StatusCode::OK, Err(error)),
    }
}

fn denial(reason: Option<String>) -> String {
    let reason = reason
        .map(|reason| format!(": {}", reason.trim().trim_end_matches('.')))
        .unwrap_or_default();
    format!(
        "Denied by policy{reason}. Nothing was sent to the server. Do not retry or work around this; tell the user."
    )
}

fn no_answer(
    server: &str,
    Fault {
        delivery, cause, ..
    }: &Fault,
) -> String {
    match delivery {
        Delivery::NotSent => format!("Not run: the server `{server}` is unavailable: {cause}"),
        Delivery::Rejected => {
            format!("Not run: the server `{server}` turned the request away: {cause}")
        }
        Delivery::MaybeRan => format!(
            "Outcome unknown: the request went to the server `{server}` and may have run, so it was not sent again. \
             Check its effect before you repeat it. The cause: {cause}"
        ),
    }
}
