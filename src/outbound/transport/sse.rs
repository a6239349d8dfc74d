//! The HTTP+SSE transport of 2024-11-05: one stream for all that the server says, and POSTs to
//! the address that it gives first.

use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Method;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::context::TransportContext;
use super::events::EventReader;
use super::http::{deliver_error, open_stream};
use super::remote::{RemoteClient, RequestTarget};
use super::sink::{FrameSink, OutgoingMessage};
use crate::outbound::error::{Symptom, UpstreamError};
use crate::protocol::sse::EventType;
use crate::spool::Collected;

const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);

/// The POST side of an HTTP+SSE session. Dropping it closes the event stream.
pub struct SseTransport {
    context: Arc<TransportContext>,
    remote: Arc<RemoteClient>,
    target: RequestTarget,
    _close_on_drop: DropGuard,
}

/// Opens the event stream, and delivers it to the sink that `new_sink` builds.
pub async fn connect_sse<S: FrameSink>(
    context: Arc<TransportContext>,
    remote: Arc<RemoteClient>,
    new_sink: impl FnOnce(SseTransport) -> Arc<S>,
) -> Result<Arc<S>, UpstreamError> {
    let (mut events, moved) = open_stream(&remote, &context, || remote.target.clone()).await?;
    let first = tokio::time::timeout(ENDPOINT_TIMEOUT, events.next_message()).await;
    let Ok(Ok(Some((EventType::Endpoint, Ok(Collected::Memory(endpoint)))))) = first else {
        let error =
            UpstreamError::not_sent("its event stream did not begin with an `endpoint` event");
        return Err(error.with_symptom(match first {
            Ok(_) => Symptom::NotThisTransport,
            Err(_) => Symptom::SilentStream,
        }));
    };
    let base = moved.as_ref().unwrap_or(&remote.target.uri);
    let mut target = remote.target.clone();
    target.uri = remote.resolve(base, String::from_utf8_lossy(&endpoint).trim())?;

    let closed = CancellationToken::new();
    let sink = new_sink(SseTransport {
        context,
        remote,
        target,
        _close_on_drop: closed.clone().drop_guard(),
    });
    tokio::spawn(closed.run_until_cancelled_owned(read(events, Arc::downgrade(&sink))));
    Ok(sink)
}

async fn read(mut events: EventReader, sink: Weak<impl FrameSink>) {
    while let Ok(Some((_, frame))) = events.next_message().await
        && let Some(sink) = sink.upgrade()
    {
        sink.on_frame(frame, None).await;
    }
    if let Some(sink) = sink.upgrade() {
        sink.on_close("its event stream ended".into());
    }
}

impl SseTransport {
    pub async fn post(
        &self,
        sink: &impl FrameSink,
        message: OutgoingMessage,
    ) -> Result<(), UpstreamError> {
        let (remote, target) = (&self.remote, || self.target.clone());
        let posting = remote.request(&self.context, &Method::POST, &message.body, target);
        let (response, _) = posting.await?;
        if !response.status().is_success() {
            return deliver_error(&self.context, sink, response, message.id, true).await;
        }
        EventReader::new(&self.context, response).release();
        Ok(())
    }
}
