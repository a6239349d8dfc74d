//! The WebSocket transport: a message in each frame, under the subprotocol `mcp`.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{HeaderValue, Method};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tower::ServiceExt;

use super::auth::with_authorization;
use super::context::TransportContext;
use super::error_response::classify;
use super::queue::{QueueReceiver, WriteQueue, write_queue};
use super::remote::{RemoteClient, RequestTarget, connect_error};
use super::sink::FrameSink;
use super::tap::TapEvent;
use crate::credentials::AccessToken;
use crate::net::Socket;
use crate::outbound::error::{Symptom, UpstreamError};
use crate::spool::Spool;

/// The largest message. It is lower than on the other transports, since a frame is in memory whole
/// before it can be spooled.
const MAX_MESSAGE: usize = 64 << 20;

type WebSocket = WebSocketStream<TokioIo<Socket>>;

/// Opens the socket, and delivers its messages to the sink that `new_sink` builds.
pub async fn connect_websocket<S: FrameSink>(
    context: &TransportContext,
    remote: &RemoteClient,
    new_sink: impl FnOnce(WriteQueue) -> Arc<S>,
) -> Result<Arc<S>, UpstreamError> {
    let socket = with_authorization(context, |token| handshake(context, remote, token)).await?;
    let (sink, queue) = write_queue(new_sink);
    tokio::spawn(run(socket, queue, context.spool.clone()));
    Ok(sink)
}

async fn handshake(
    context: &TransportContext,
    remote: &RemoteClient,
    token: Option<Arc<AccessToken>>,
) -> Result<WebSocket, UpstreamError> {
    let target = remote.target.clone().with_token(token.as_deref());
    let opened = match open(remote, &target, true).await? {
        // Not every server confirms the subprotocol.
        Err(Error::Protocol(ProtocolError::SecWebSocketSubProtocolError(_))) => {
            open(remote, &target, false).await?
        }
        opened => opened,
    };
    opened.map_err(|error| {
        let Error::Http(response) = error else {
            let cause = context.quote(&format!("its WebSocket handshake failed ({error})"));
            return UpstreamError::not_sent(cause).with_symptom(Symptom::NotThisTransport);
        };
        let (status, headers) = (response.status(), response.headers());
        context.record(|| TapEvent::Response(Method::GET, status, headers.clone()));
        let response = response.map(|body| body.unwrap_or_default().into());
        classify(context, &response, None, false)
    })
}

async fn open(
    remote: &RemoteClient,
    target: &RequestTarget,
    names_subprotocol: bool,
) -> Result<Result<WebSocket, Error>, UpstreamError> {
    let connecting = remote.connector.clone().oneshot(target.uri.clone());
    let socket = TokioIo::new(connecting.await.map_err(|error| connect_error(&*error))?);
    let handshake = async {
        let url = target.uri.to_string().replacen("http", "ws", 1);
        let mut request = url.into_client_request()?;
        let headers = request.headers_mut();
        headers.extend(target.headers.clone());
        if names_subprotocol {
            headers.insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("mcp"));
        }
        let limits = WebSocketConfig::default()
            .max_message_size(Some(MAX_MESSAGE))
            .max_frame_size(Some(MAX_MESSAGE));
        let (socket, _) = client_async_with_config(request, socket, Some(limits)).await?;
        Ok(socket)
    };
    Ok(handshake.await)
}

async fn run(socket: WebSocket, mut queue: QueueReceiver<impl FrameSink>, spool: Spool) {
    let (sink, closed) = (queue.sink.clone(), queue.closed.clone());
    let (mut writer, mut stream) = socket.split();
    let write = async {
        while let Some(message) = queue.next().await {
            writer.send(Message::Text(message.body.try_into()?)).await?;
        }
        Ok::<_, Error>(())
    };
    let read = async {
        let mut collector = spool.collector();
        while let Some(message) = stream.next().await.transpose()? {
            let is_data = message.is_text() || message.is_binary();
            if is_data && let Some(sink) = sink.upgrade() {
                collector.push(message.into_data()).await;
                sink.on_frame(collector.finish().await, None).await;
            }
        }
        Ok(())
    };
    let ended = tokio::select! {
        biased;
        ended = read => ended,
        ended = write => ended,
        () = closed.cancelled() => Ok(()),
    };
    if let Some(sink) = sink.upgrade() {
        let why = ended.err().map(|error| format!(" ({error})"));
        sink.on_close(format!("its WebSocket closed{}", why.unwrap_or_default()));
    }
    let _ = tokio::time::timeout(std::time::Duration::from_secs(1), writer.close()).await;
}
