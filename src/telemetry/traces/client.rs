//! Sends the SDK's export requests through the gateway's HTTP client, with its proxies and roots.
//!
//! OTLP over gRPC is the same protobuf message behind a five-byte prefix, so it is sent from here
//! too, and needs no gRPC library.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, TE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use tokio::runtime::Handle;
use tower::BoxError;
use url::Url;

use super::status::STATUS;
use crate::net::HttpClient;

const MAX_RESPONSE: usize = 64 << 10;
/// The length of a gRPC message's prefix: a flag for compression, and the message's length.
const GRPC_PREFIX: usize = 5;
/// The gRPC statuses after which OTLP lets a request be sent again.
const RETRYABLE_GRPC: [u8; 6] = [1, 4, 10, 11, 14, 15];
/// The HTTP statuses that make the SDK try again, and give up.
const RETRY: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
const GIVE_UP: StatusCode = StatusCode::BAD_REQUEST;

/// One of OTLP's three protocols.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Protobuf,
    Json,
    Grpc,
}

/// The collector, and how to reach it.
pub struct CollectorEndpoint {
    pub url: Url,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub roots: Vec<CertificateDer<'static>>,
    pub compresses: bool,
    /// The time for one attempt.
    pub timeout: Duration,
}

impl CollectorEndpoint {
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// The SDK's way to the collector. It logs why an attempt failed, which the SDK does not pass on.
/// Its `Debug` shows no field, since the URL and the headers may hold keys.
#[derive(derive_more::Debug)]
#[debug("OtlpClient")]
pub struct OtlpClient {
    to: CollectorEndpoint,
    /// The SDK's thread has no runtime, so requests are spawned on this one.
    runtime: Handle,
    /// Made for the first request, which says how the SDK encodes them all.
    http: OnceLock<Result<Arc<HttpClient>, String>>,
}

/// A failed attempt. Its cause quotes nothing that the collector said, which might echo a credential.
struct ExportError {
    cause: String,
    /// The status from which the SDK decides whether to try again.
    status: StatusCode,
    retry_after: Option<HeaderValue>,
}

impl ExportError {
    fn new(status: StatusCode, cause: impl ToString) -> ExportError {
        ExportError {
            cause: cause.to_string(),
            status,
            retry_after: None,
        }
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for OtlpClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let mut response = Response::default();
        match self.send(request).await {
            Ok(rejected) => STATUS.rejected.store(rejected, Relaxed),
            Err(error) => {
                STATUS.warn(&error.cause);
                let is_last = STATUS.shutdown_deadline.get().is_some();
                *response.status_mut() = if is_last { GIVE_UP } else { error.status };
                if let Some(wait) = error.retry_after {
                    response.headers_mut().insert(RETRY_AFTER, wait);
                }
            }
        }
        Ok(response)
    }
}

impl OtlpClient {
    pub fn new(to: CollectorEndpoint) -> OtlpClient {
        OtlpClient {
            to,
            runtime: Handle::current(),
            http: OnceLock::new(),
        }
    }

    /// Makes one attempt, and gives the number of spans that the collector rejected while it took the rest.
    async fn send(&self, request: Request<Bytes>) -> Result<u64, ExportError> {
        let (head, mut body) = request.into_parts();
        let is_gzip = head.headers.contains_key(CONTENT_ENCODING);
        let http = self.http.get_or_init(|| self.http_client(is_gzip)).clone();
        let http = http.map_err(|cause| ExportError::new(GIVE_UP, cause))?;
        if self.to.protocol == Protocol::Grpc {
            // The SDK sends at most 64 MiB.
            let length = (body.len() as u32).to_be_bytes();
            body = [&[u8::from(is_gzip)], &length[..], &body].concat().into();
        }
        let timeout = self.to.timeout;
        let exchange = async move { http.send(Method::POST, body, MAX_RESPONSE, timeout).await };
        let sent = self.runtime.spawn(exchange).await;
        let sent = sent.map_err(|error| ExportError::new(GIVE_UP, error))?;
        self.read(&sent.map_err(|cause| ExportError::new(RETRY, cause))?)
    }

    fn http_client(&self, is_gzip: bool) -> Result<Arc<HttpClient>, String> {
        let (to, text) = (&self.to, HeaderValue::from_static);
        let (content_type, encoding_header) = match to.protocol {
            Protocol::Protobuf => ("application/x-protobuf", "content-encoding"),
            Protocol::Json => ("application/json", "content-encoding"),
            Protocol::Grpc => ("application/grpc", "grpc-encoding"),
        };
        let mut headers = to.headers.clone();
        headers.insert(CONTENT_TYPE, text(content_type));
        let agent = concat!("trunkline/", env!("CARGO_PKG_VERSION"));
        headers.entry(USER_AGENT).or_insert(text(agent));
        if is_gzip {
            headers.insert(encoding_header, text("gzip"));
        }
        let client = if to.protocol == Protocol::Grpc {
            headers.insert(TE, text("trailers"));
            HttpClient::http2(&to.url, headers, &to.roots)
        } else {
            HttpClient::new(&to.url, headers, &to.roots)
        };
        client.map(Arc::new).map_err(|error| error.to_string())
    }

    fn read(&self, response: &Response<Bytes>) -> Result<u64, ExportError> {
        let (status, headers) = (response.status(), response.headers());
        if !status.is_success() {
            return Err(ExportError {
                retry_after: headers.get(RETRY_AFTER).cloned(),
                ..ExportError::new(status, format!("it answered HTTP {status}"))
            });
        }
        let grpc_status = || headers.get("grpc-status")?.to_str().ok()?.parse().ok();
        let rejected = match (self.to.protocol, grpc_status()) {
            (Protocol::Grpc, None) => None,
            (Protocol::Grpc, Some(code @ 1..)) => {
                let is_retryable = RETRYABLE_GRPC.contains(&code);
                let status = if is_retryable { RETRY } else { GIVE_UP };
                let cause = format!("it answered with gRPC status {code}");
                return Err(ExportError::new(status, cause));
            }
            _ => self.rejected_spans(response.body()),
        };
        let cause = "its answer is not OTLP; check the endpoint and the protocol";
        rejected.ok_or_else(|| ExportError::new(GIVE_UP, cause))
    }

    /// Reads the `partialSuccess` of a response, or gives `None` if the response is not OTLP.
    fn rejected_spans(&self, body: &[u8]) -> Option<u64> {
        let message = match self.to.protocol {
            _ if body.is_empty() => return Some(0),
            Protocol::Json => {
                let response: Value = serde_json::from_slice(body).ok()?;
                let count = &response["partialSuccess"]["rejectedSpans"];
                let quoted = count.as_str().and_then(|count| count.parse().ok());
                return Some(quoted.or(count.as_u64()).unwrap_or(0));
            }
            Protocol::Grpc => body.get(GRPC_PREFIX..)?,
            Protocol::Protobuf => body,
        };
        let response = ExportTraceServiceResponse::decode(message).ok()?;
        let partial = response.partial_success.unwrap_or_default();
        partial.rejected_spans.try_into().ok()
    }
}
