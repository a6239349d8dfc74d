//! A request to a server, what each era adds to it, and how its errors are normalized.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue};

use super::error::{UpstreamError, UpstreamErrorKind, UpstreamResult};
use crate::catalog::Tool;
use crate::notifications::CallChannel;
use crate::protocol::{
    ClientCapabilities, Era, Method, Object, Outcome, Raw, code, headers, meta, write,
};

const MODERN_VERSION: Raw = Raw::literal("\"2026-07-28\"");

/// The JSON-RPC id that the gateway gives a request to a server. Ids rise on each connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpstreamId(pub u64);

/// A request to a server, independent of the era in which it is sent.
#[derive(Clone, Copy)]
pub struct UpstreamRequest<'a> {
    pub method: Method,
    /// Without `_meta`.
    pub params: &'a Object,
    /// The client's `_meta`, without the keys that describe one hop.
    pub meta: &'a Object,
    /// `None` for a request of the gateway's own.
    pub channel: Option<&'a Arc<CallChannel>>,
    /// The capabilities to declare on behalf of the client.
    pub capabilities: ClientCapabilities,
    /// The fingerprint of the tool as policy saw it, if the call may run under no other.
    pub checked_fingerprint: Option<&'a [u8; 32]>,
}

impl<'a> UpstreamRequest<'a> {
    /// Makes a request of the gateway's own, which no client waits for.
    pub fn internal(method: Method, params: &'a Object) -> UpstreamRequest<'a> {
        static NO_META: Object = Object::new();
        UpstreamRequest {
            method,
            params,
            meta: &NO_META,
            channel: None,
            capabilities: ClientCapabilities::NONE,
            checked_fingerprint: None,
        }
    }

    /// Serializes the request with the `_meta` that the era calls for.
    pub(super) fn body(&self, id: UpstreamId, era: Era) -> Bytes {
        let client = self.channel.map(|channel| channel.preferences);
        let (client, is_modern) = (client.unwrap_or_default(), era == Era::Modern);
        let capabilities = is_modern.then(|| self.capabilities.to_raw(era));
        let log_level = client.log_level.filter(|_| is_modern);
        let hop = [
            // The request's id is unique on this connection, which clients' tokens are not.
            (
                meta::PROGRESS_TOKEN,
                client.progress.then(|| Raw::of(&id.0)),
            ),
            (meta::PROTOCOL_VERSION, is_modern.then_some(MODERN_VERSION)),
            (meta::CLIENT_INFO, is_modern.then_some(meta::TRUNKLINE)),
            (meta::CLIENT_CAPABILITIES, capabilities),
            (meta::LOG_LEVEL, log_level.map(|level| Raw::of(&level))),
        ];
        let mut params = Cow::Borrowed(self.params);
        // Answers reach a legacy server only as replies to its own input requests.
        if era == Era::Legacy && params.get("inputResponses").is_some() {
            params.to_mut().remove("inputResponses");
        }
        // Nothing from a client is ever spooled.
        write::request(id.0, self.method, &params, self.meta, &hop)
            .into_bytes()
            .unwrap_or_default()
    }

    /// The headers in which the modern era mirrors the body.
    pub(super) fn headers(&self, tool: Option<&Tool>) -> Vec<(HeaderName, HeaderValue)> {
        let mut mirrored = Vec::with_capacity(2);
        let method = HeaderValue::from_static(self.method.as_str());
        mirrored.push((headers::METHOD, method));
        if let Some(name) = self.method.target()
            && let Some(target) = self.params.string(name)
        {
            mirrored.push((headers::NAME, headers::encode(&target)));
        }
        for mirror in tool.iter().flat_map(|tool| &tool.header_params) {
            let value = mirror.value(self.params.get("arguments"));
            mirrored.extend(value.map(|value| (mirror.header.clone(), value)));
        }
        mirrored
    }

    /// Turns JSON-RPC errors about this hop into upstream errors, and gives a missing resource the
    /// same code in both eras.
    pub(super) fn normalize_outcome(&self, outcome: Outcome, era: Era) -> UpstreamResult {
        let Err(error) = outcome else {
            return Ok(outcome);
        };
        let names_resource = || {
            let data = error.data().and_then(Raw::object).unwrap_or_default();
            data.get("uri").is_some() || error.message().to_ascii_lowercase().contains("not found")
        };
        let is_modern = era == Era::Modern;
        match error.code() {
            // The legacy era lets a server use these codes for its own errors.
            code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION if is_modern => {
                let cause = format!("it refused the request with {error}");
                Err(UpstreamError::rejected(cause).with_kind(UpstreamErrorKind::Changed))
            }
            code::INVALID_PARAMS
                if is_modern && self.method == Method::ReadResource && names_resource() =>
            {
                Ok(Err(error.with_code(code::RESOURCE_NOT_FOUND)))
            }
            _ => Ok(Err(error)),
        }
    }
}
