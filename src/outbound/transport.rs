//! The transports to a server. Each takes messages through a `TransportHandle` and delivers frames
//! to a `FrameSink`, and knows nothing else of its owner.

mod auth;
mod context;
mod error_response;
mod events;
mod http;
mod queue;
mod remote;
mod sink;
mod sse;
mod stdio;
mod tap;
mod websocket;

pub use self::context::TransportContext;
pub use self::error_response::{SessionHint, session_hint};
pub use self::http::{HttpTransport, StreamPosition};
#[cfg(test)]
pub use self::queue::{QueueReceiver, write_queue};
pub use self::remote::RemoteClient;
pub use self::sink::{FrameSink, OutgoingMessage, StreamRequestId};
pub use self::sse::connect_sse;
pub use self::stdio::connect_stdio;
pub use self::tap::{Recording, Tap, TapEvent};
pub use self::websocket::connect_websocket;

use std::sync::Arc;

use self::queue::WriteQueue;
use self::sse::SseTransport;
use super::error::UpstreamError;

/// The sending side of a transport. Dropping it ends the process, socket or session.
pub enum TransportHandle {
    /// stdio or a WebSocket.
    Queue(WriteQueue),
    Http(HttpTransport),
    Sse(SseTransport),
}

impl TransportHandle {
    /// Sends or queues a message. Over Streamable HTTP, this lasts until a request has its answer.
    pub async fn send(
        &self,
        sink: &Arc<impl FrameSink>,
        message: OutgoingMessage,
    ) -> Result<(), UpstreamError> {
        match self {
            TransportHandle::Queue(queue) => queue.push(message).await,
            TransportHandle::Http(http) => http.post(sink, message).await?,
            TransportHandle::Sse(sse) => Box::pin(sse.post(&**sink, message)).await?,
        }
        Ok(())
    }

    /// Whether a message waits its turn, and so may turn out never to have been sent.
    pub fn is_queued(&self) -> bool {
        matches!(self, TransportHandle::Queue(_))
    }

    pub fn http(&self) -> Option<&HttpTransport> {
        match self {
            TransportHandle::Http(http) => Some(http),
            _ => None,
        }
    }
}
