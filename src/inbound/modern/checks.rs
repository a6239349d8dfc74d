//! What every modern request must have: its `_meta`, and headers that say the same as its body.

use http::{HeaderMap, HeaderName, HeaderValue};
use itertools::Itertools;

use crate::notifications::ClientPreferences;
use crate::protocol::{
    ClientCapabilities, Object, Raw, Request, Revision, RpcError, code, headers, meta,
};

/// Validates a request and returns the client's preferences. An error is sent with HTTP 400.
pub fn check(
    sent: Option<&HeaderMap>,
    request: &Request,
    meta: &Object,
) -> Result<ClientPreferences, RpcError> {
    let missing = |key| RpcError::invalid_params(format!("Invalid params: `_meta` needs `{key}`"));
    let Some(version) = meta.string(meta::PROTOCOL_VERSION) else {
        // For a client of an unknown revision, "unsupported version" is a better error than
        // "missing `_meta`".
        let named = sent.and_then(|sent| headers::decode(sent.get(headers::PROTOCOL_VERSION)?));
        if let Some(named) = named {
            check_version(&named)?;
        }
        return Err(missing(meta::PROTOCOL_VERSION));
    };
    if let Some(sent) = sent {
        check_header(sent, &headers::PROTOCOL_VERSION, &version)?;
    }
    check_version(&version)?;
    let declared = meta
        .object(meta::CLIENT_CAPABILITIES)
        .ok_or_else(|| missing(meta::CLIENT_CAPABILITIES))?;
    if let Some(sent) = sent {
        let method = request.method_name.string().unwrap_or_default();
        check_header(sent, &headers::METHOD, &method)?;
        if let Some(param) = request.method.target()
            && let Some(target) = request.params.string(param)
        {
            check_header(sent, &headers::NAME, &target)?;
        }
    }
    let log_level = meta.get_non_null(meta::LOG_LEVEL).map(Raw::parse);
    if let Some(None) = log_level {
        let message = format!("Invalid params: `{}` is not a log level", meta::LOG_LEVEL);
        return Err(RpcError::invalid_params(message));
    }
    Ok(ClientPreferences {
        capabilities: ClientCapabilities::read(&declared),
        log_level: log_level.flatten(),
        is_log_level_explicit: true,
        ..ClientPreferences::default()
    })
}

fn check_version(version: &str) -> Result<(), RpcError> {
    if version == Revision::MODERN.as_str() {
        return Ok(());
    }
    let data = Object::new()
        .with("supported", supported_versions())
        .with("requested", Raw::of(version));
    let error = RpcError::new(code::UNSUPPORTED_VERSION, "Unsupported protocol version");
    Err(error.with_data(data.to_raw()))
}

/// Checks that a header is present once, and matches the value in the body.
fn check_header(sent: &HeaderMap, name: &HeaderName, in_body: &str) -> Result<(), RpcError> {
    let matches = |value: &HeaderValue| {
        if name == headers::NAME {
            headers::decode(value).is_some_and(|text| text == in_body)
        } else {
            value.as_bytes().trim_ascii() == in_body.as_bytes()
        }
    };
    let why = match sent.get_all(name).iter().at_most_one() {
        Ok(Some(value)) if matches(value) => return Ok(()),
        Ok(Some(_)) => "does not match the body",
        Ok(None) => "is missing",
        Err(_) => "is repeated",
    };
    let message = format!("Header mismatch: `{name}` {why}");
    Err(RpcError::new(code::HEADER_MISMATCH, message))
}

pub fn supported_versions() -> Raw {
    Raw::of(&Revision::NEWEST_FIRST.map(Revision::as_str))
}
