//! The client span of a request to a server, and passing its context on.

use http::{HeaderName, HeaderValue};

use crate::config::{RemoteConfig, RemoteKind, TransportConfig};
use crate::outbound::context::ServerContext;
use crate::outbound::error::{UpstreamErrorKind, UpstreamResult};
use crate::outbound::request::{UpstreamId, UpstreamRequest};
use crate::outbound::transport::OutgoingMessage;
use crate::protocol::{Raw, Revision};
use crate::telemetry::traces::{self, Span, TRACEPARENT, TRACESTATE, Transport};

/// Starts the client span, if the request is part of a traced call.
pub fn begin(
    server: &ServerContext,
    revision: Revision,
    request: &UpstreamRequest,
    id: UpstreamId,
) -> Option<Box<Span>> {
    let parent = request.channel?.span.get()?;
    let mut span = traces::tracer()?.client_span(request.method, parent);
    let transport = match &server.config.transport {
        TransportConfig::Process(_) => Transport::Stdio,
        TransportConfig::Remote(RemoteConfig { url, kind, .. }) => {
            if let Some((host, port)) = url.host_str().zip(url.port_or_known_default()) {
                span.set_address(&server.masked_excerpt(host.trim_matches(['[', ']'])), port);
            }
            match kind {
                RemoteKind::WebSocket => Transport::WebSocket,
                _ => Transport::Http,
            }
        }
    };
    span.set_request(&id.0.to_string(), revision, transport);
    span.set("trunkline.server", &server.name);
    if let Some(name) = request.params.string("name") {
        span.set_target(&server.mask().apply_configured(&name));
    }
    Some(Box::new(span))
}

/// The request with the span's context in `_meta`, and in headers for a server that traces only HTTP.
pub fn message(
    span: &Span,
    request: UpstreamRequest,
    compose: impl FnOnce(UpstreamRequest) -> OutgoingMessage,
) -> OutgoingMessage {
    let (parent, state) = (span.context().traceparent(), &span.context().state);
    let meta = &request.meta.clone().with(TRACEPARENT, Raw::of(&parent));
    let mut message = compose(UpstreamRequest { meta, ..request });
    for (name, value) in [
        (TRACEPARENT, Some(&*parent)),
        (TRACESTATE, state.as_deref()),
    ] {
        let value = value.and_then(|value| HeaderValue::from_str(value).ok());
        let header = value.map(|value| (HeaderName::from_static(name), value));
        message.headers.extend(header);
    }
    message
}

pub fn record_result(span: &mut Span, answer: &UpstreamResult) {
    match answer {
        Ok(Ok(result)) => span.answered(result.is_true("isError")),
        Ok(Err(error)) => span.answered_with_error(error.code()),
        Err(error) if error.kind == UpstreamErrorKind::TimedOut => span.failed("timeout"),
        Err(error) => span.failed(error.label()),
    }
}
