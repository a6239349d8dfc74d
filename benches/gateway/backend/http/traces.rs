//! An OTLP collector that only counts the spans that it is sent.

use std::sync::atomic::{AtomicUsize, Ordering};

use http::{Method, StatusCode};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

use super::{Reply, plain};

/// A GET here gives the count.
pub const PATH: &str = "/v1/traces";

static SPANS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn respond(method: &Method, body: &[u8]) -> Reply {
    if method == Method::GET {
        return plain(StatusCode::OK, SPANS.load(Ordering::Relaxed).to_string());
    }
    let Ok(export) = ExportTraceServiceRequest::decode(body) else {
        return plain(StatusCode::BAD_REQUEST, String::new());
    };
    let scopes = export.resource_spans.iter().flat_map(|of| &of.scope_spans);
    SPANS.fetch_add(scopes.map(|of| of.spans.len()).sum(), Ordering::Relaxed);
    plain(StatusCode::OK, String::new())
}
