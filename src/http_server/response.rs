//! Constructors for the responses that several handlers give.

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Response, StatusCode};

use super::response_body::ResponseBody;
use crate::protocol::headers::JSON;
use crate::protocol::{Raw, RpcError, write};

pub fn empty(status: StatusCode) -> Response<ResponseBody> {
    let mut response = Response::new(Bytes::new().into());
    *response.status_mut() = status;
    response
}

pub fn with_content_type(
    status: StatusCode,
    content_type: &'static str,
    body: ResponseBody,
) -> Response<ResponseBody> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// An HTTP error whose body is a JSON-RPC error, since some clients cannot handle any other body.
pub fn error_response(status: StatusCode, message: &str) -> Response<ResponseBody> {
    rpc_error(status, &RpcError::invalid_request(message))
}

/// A 405 response. `allowed` is the value of its `Allow` header.
pub fn method_not_allowed(allowed: &'static str, message: &str) -> Response<ResponseBody> {
    let response = error_response(StatusCode::METHOD_NOT_ALLOWED, message);
    with_header(response, ALLOW, allowed)
}

/// A 503 response to a request that is shed before it is read, and so before its id is known.
pub fn overloaded(cause: &str) -> Response<ResponseBody> {
    service_unavailable(&RpcError::not_run(cause))
}

/// A 503 response that asks the client to retry in a second.
pub fn service_unavailable(error: &RpcError) -> Response<ResponseBody> {
    let response = rpc_error(StatusCode::SERVICE_UNAVAILABLE, error);
    with_header(response, RETRY_AFTER, "1")
}

/// Sets a header, unless `value` is not valid in one.
pub fn with_header<B>(mut response: Response<B>, name: HeaderName, value: &str) -> Response<B> {
    if let Ok(value) = HeaderValue::from_str(value) {
        response.headers_mut().insert(name, value);
    }
    response
}

fn rpc_error(status: StatusCode, error: &RpcError) -> Response<ResponseBody> {
    with_content_type(status, JSON, write::error(&Raw::NULL, error).into())
}
