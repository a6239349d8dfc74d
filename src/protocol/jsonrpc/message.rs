//! Classifies an envelope as a request, a notification or a response.

use super::error::is_id;
use super::{Envelope, InvalidMessageError, Method, RpcError};
use crate::protocol::json::{Object, Raw};

/// The content of a response: a result or an error.
pub type Outcome = Result<Object, RpcError>;

#[derive(Debug)]
pub enum Message {
    Request(Request),
    Notification {
        method: Method,
        params: Object,
    },
    /// A response. Its id is `null` if the peer could not read the request's.
    Response {
        id: Raw,
        outcome: Outcome,
    },
}

#[derive(Debug)]
pub struct Request {
    pub id: Raw,
    pub method: Method,
    /// The method as it was sent, since `method` may be `Unknown`.
    pub method_name: Raw,
    pub params: Object,
}

impl Message {
    pub fn read(envelope: Envelope) -> Result<Message, InvalidMessageError> {
        let (members, params) = (envelope.members, envelope.params);
        let id = members.get("id");
        let invalid = |reason: &str| Err(InvalidMessageError::new(id, reason));
        let Some(method_name) = members.get_non_null("method") else {
            let outcome = match (members.get_non_null("error"), members.get("result")) {
                (Some(error), _) => Err(RpcError::read(error)),
                (None, Some(kind)) if kind.is_object() => Ok(envelope.result),
                (None, Some(_)) => return invalid("`result` must be an object"),
                (None, None) => return invalid("there is no method, result or error"),
            };
            let id = id.cloned().unwrap_or(Raw::NULL);
            return Ok(Message::Response { id, outcome });
        };
        let Some(method) = method_name.string().map(|name| Method::parse(&name)) else {
            return invalid("`method` must be a string");
        };
        if !members.get_non_null("params").is_none_or(Raw::is_object) {
            return invalid("`params` must be an object");
        }
        match id {
            None => Ok(Message::Notification { method, params }),
            Some(id) if is_id(id) => Ok(Message::Request(Request {
                id: id.clone(),
                method,
                method_name: method_name.clone(),
                params,
            })),
            Some(_) => invalid("`id` must be a string or a number"),
        }
    }
}

impl Request {
    pub fn method_not_found(&self) -> RpcError {
        RpcError::method_not_found(&self.method_name.string().unwrap_or_default())
    }
}
