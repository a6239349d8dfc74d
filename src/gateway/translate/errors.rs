//! The one place where a failure becomes JSON-RPC, with the error codes of the client's era.

use http::StatusCode;

use crate::gateway::failure::{Failure, Refusal};
use crate::protocol::{ClientCapabilities, Era, Method, Object, Outcome, RpcError, code, content};

impl Failure {
    /// The answer for a client of `era`, and its HTTP status. That is never 404, on which clients
    /// send a call again.
    pub fn into_answer(self, method: Method, era: Era) -> (StatusCode, Outcome) {
        let code = match self {
            Failure::Request(error) | Failure::Server(error) => return in_era(error, era),
            // To a modern client, the other code would say that a resource does not exist.
            Failure::Refused(Refusal::Unchecked(_)) => code::INTERNAL_ERROR,
            Failure::Refused(_) => code::INVALID_PARAMS,
            _ => code::INTERNAL_ERROR,
        };
        let text = self.to_string();
        // A model is shown a result's text, where an error may never reach it.
        let outcome = match (method, self.details()) {
            (Method::CallTool, None) => Ok(content::tool_error(&text)),
            (Method::CallTool, Some(meta)) => Ok(content::tool_error(&text).with("_meta", meta)),
            (_, None) => Err(RpcError::new(code, text)),
            (_, Some(data)) => Err(RpcError::new(code, text).with_data(data)),
        };
        (StatusCode::OK, outcome)
    }

    /// The error for a client that has not declared a capability which the request needs.
    pub fn missing_capability(needed: ClientCapabilities) -> RpcError {
        let data = Object::new().with("requiredCapabilities", needed.to_raw(Era::Modern));
        let message = format!("Missing required client capability: {}", needed.name());
        RpcError::new(code::MISSING_CAPABILITY, message).with_data(data.to_raw())
    }
}

fn in_era(error: RpcError, era: Era) -> (StatusCode, Outcome) {
    let error = match error.code() {
        _ if era == Era::Legacy => error,
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY => {
            return (StatusCode::BAD_REQUEST, Err(error));
        }
        code::RESOURCE_NOT_FOUND => error.with_code(code::INVALID_PARAMS),
        code::URL_ELICITATION_REQUIRED => error.with_code(code::INTERNAL_ERROR),
        _ => error,
    };
    (StatusCode::OK, Err(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_told_that_its_call_may_have_run() {
        for (failure, start) in [
            (Failure::ResultDropped("it is full"), "Result dropped"),
            (Failure::Panicked, "Outcome unknown"),
        ] {
            let (_, outcome) = failure.into_answer(Method::CallTool, Era::Modern);
            let result = outcome.unwrap();
            assert!(result.is_true("isError"));
            assert!(result.to_raw().json().unwrap().contains(start));
        }
    }
}
