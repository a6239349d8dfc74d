//! Turns the edge's response into an HTTP response: plain JSON if the reply is the first frame and
//! comes soon, and an event stream otherwise.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use http::header::CACHE_CONTROL;
use http::{HeaderValue, Response, StatusCode};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::http_server::ResponseBody;
use crate::http_server::response::{empty, with_content_type};
use crate::inbound::frames::{ClientFrame, ClientFrames, EdgeResponse};
use crate::inbound::peer::ClientContext;
use crate::inbound::pending_inputs::DeliveryGuard;
use crate::protocol::{Era, headers};

/// How long a call may be silent before it gets an event stream, which can carry keep-alives.
const STREAM_AFTER: Duration = Duration::from_secs(5);
/// How often a silent stream gets a comment. Load balancers cut one that is silent for a minute.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// How long a client that has disconnected may still answer its input requests.
const INPUT_TIMEOUT_AFTER_DISCONNECT: Duration = Duration::from_secs(60);
const COMMENT: Bytes = Bytes::from_static(b": keep-alive\n\n");

pub async fn to_http(
    running: &TaskTracker,
    peer: &ClientContext<'_>,
    response: EdgeResponse,
) -> Response<ResponseBody> {
    let (frames, era, session) = match response {
        EdgeResponse::Accepted => return empty(StatusCode::ACCEPTED),
        EdgeResponse::Immediate(reply) => return reply.into_response(),
        EdgeResponse::Streamed(frames, era, session) => (frames, era, session),
    };
    let mut frames = DisconnectGuard {
        frames: Some(frames),
        input_requests: Vec::new(),
        // In the legacy era, a disconnect is no cancellation.
        background: (era == Era::Legacy).then(|| running.clone()),
    };
    let mut response = if peer.can_stream {
        match timeout(STREAM_AFTER, frames.next()).await {
            Ok(Some(ClientFrame::Reply(reply))) => reply.into_response(),
            first => event_stream(stream::iter(first.ok().flatten()).chain(frames)),
        }
    } else {
        loop {
            match frames.next().await {
                Some(ClientFrame::Reply(reply)) => break reply.into_response(),
                Some(_) => {}
                None => break empty(StatusCode::ACCEPTED),
            }
        }
    };
    let token = session.map(|session| session.seal(&peer.gateway.sealer, &peer.identity.user));
    if let Some(Ok(token)) = token.map(HeaderValue::try_from) {
        response.headers_mut().insert(headers::SESSION_ID, token);
    }
    response
}

pub fn event_stream(
    frames: impl Stream<Item = ClientFrame> + Send + Unpin + 'static,
) -> Response<ResponseBody> {
    let events = stream::unfold(frames, async |mut frames| {
        let event = match timeout(KEEP_ALIVE_INTERVAL, frames.next()).await {
            Ok(frame) => frame?.into_event().left_stream(),
            Err(_) => stream::iter([Ok(COMMENT)]).right_stream(),
        };
        Some((event, frames))
    });
    // Some proxies and clients pass on the headers only with the first bytes of the body.
    let body = ResponseBody::stream(stream::iter([Ok(COMMENT)]).chain(events.flatten()));
    let mut response = with_content_type(StatusCode::OK, headers::EVENT_STREAM, body);
    let headers = response.headers_mut();
    let uncached = HeaderValue::from_static("no-cache, no-transform");
    headers.insert(CACHE_CONTROL, uncached);
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// A request's frames. If the client disconnects before the reply, dropping this cancels the
/// request or moves it to the background.
struct DisconnectGuard {
    /// The remaining frames, or `None` after the reply.
    frames: Option<ClientFrames>,
    /// The input requests that the client has been sent. No server timeout covers them, so they
    /// are failed here.
    input_requests: Vec<DeliveryGuard>,
    /// Where the request keeps running if the client disconnects. With `None`, it is cancelled.
    background: Option<TaskTracker>,
}

impl Stream for DisconnectGuard {
    type Item = ClientFrame;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<ClientFrame>> {
        let frame = match &mut self.frames {
            Some(frames) => ready!(frames.poll_next_unpin(cx)),
            None => None,
        };
        match &frame {
            Some(ClientFrame::Notification(_)) => {}
            Some(ClientFrame::InputRequest(_, guard)) => {
                self.input_requests.retain(DeliveryGuard::is_open);
                self.input_requests.push(guard.clone());
            }
            Some(ClientFrame::Reply(_)) | None => {
                self.frames = None;
                mark_delivered(std::mem::take(&mut self.input_requests));
            }
        }
        Poll::Ready(frame)
    }
}

impl Drop for DisconnectGuard {
    fn drop(&mut self) {
        if let (Some(frames), Some(running)) = (self.frames.take(), &self.background)
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let input_requests = std::mem::take(&mut self.input_requests);
            running.spawn(async move {
                let mut rest = std::pin::pin!(frames.for_each(async |_| {}));
                let waited = timeout(INPUT_TIMEOUT_AFTER_DISCONNECT, &mut rest).await;
                if waited.is_ok() {
                    return mark_delivered(input_requests);
                }
                drop(input_requests);
                rest.await;
            });
        }
    }
}

fn mark_delivered(guards: Vec<DeliveryGuard>) {
    guards.into_iter().for_each(DeliveryGuard::mark_delivered);
}
