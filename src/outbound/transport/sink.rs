//! What passes between a transport and the layer above it.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue};

use crate::outbound::decode::Frame;
use crate::outbound::request::UpstreamId;
use crate::protocol::{Rope, RpcError};

/// The id of the request on whose HTTP response a message arrived, if it did.
pub type StreamRequestId = Option<UpstreamId>;

/// A serialized JSON-RPC message for a server.
pub struct OutgoingMessage {
    /// Set for a request.
    pub id: Option<UpstreamId>,
    pub body: Bytes,
    /// Extra headers, which only Streamable HTTP sends.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl From<Rope> for OutgoingMessage {
    /// Wraps a notification or a response.
    fn from(message: Rope) -> OutgoingMessage {
        OutgoingMessage {
            id: None,
            body: message.into_bytes().unwrap_or_default(),
            headers: Vec::new(),
        }
    }
}

/// Takes what a transport reads, and what becomes of the messages that it writes.
///
/// The sink owns its transport, so a transport's tasks hold the sink only weakly.
pub trait FrameSink: Send + Sync + 'static {
    /// Takes a frame. Returns whether it answered the request of `stream`.
    fn on_frame(
        self: &Arc<Self>,
        frame: Frame,
        stream: StreamRequestId,
    ) -> impl Future<Output = bool> + Send;

    /// Takes the JSON-RPC error that an HTTP error response gave for a request.
    fn on_error_response(&self, id: UpstreamId, error: RpcError);

    /// Records whether a queued request has been written. Returns whether anyone still waits for it.
    fn mark_sent(&self, id: UpstreamId, is_sent: bool) -> bool;

    /// Learns that the socket or event stream has closed.
    fn on_close(&self, cause: String);

    /// Learns that the process has ended.
    fn on_process_exit(&self, cause: String);
}
