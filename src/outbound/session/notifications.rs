//! Keeping open the stream on which a server sends notifications that belong to no request.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::health::probe;
use crate::notifications::{CallChannel, ChannelEvent, ClientPreferences};
use crate::outbound::backoff::ReopenBackoff;
use crate::outbound::error::{Delivery, UpstreamErrorKind, UpstreamResult};
use crate::outbound::request::UpstreamRequest;
use crate::outbound::rpc::{Connection, PROBE_TIMEOUT};
use crate::outbound::transport::{FrameSink, HttpTransport, StreamPosition};
use crate::protocol::{ClientCapabilities, Era, Method, Object, Raw, ServerCapabilities};

const ALL_LISTS: Raw = Raw::literal(
    r#"{"toolsListChanged":true,"promptsListChanged":true,"resourcesListChanged":true}"#,
);

/// Listens for as long as the link lasts. Cancels `is_open` once the stream is open, or known not
/// to exist.
pub async fn listen(
    connection: Arc<Connection>,
    capabilities: ServerCapabilities,
    is_open: CancellationToken,
) {
    let _settled = is_open.clone().drop_guard();
    match (connection.era(), connection.transport.http()) {
        (Era::Modern, _) if capabilities.list_changed => {
            listen_for_lists(&connection, &is_open).await
        }
        (Era::Legacy, Some(http)) => get_stream(&connection, http, capabilities, &is_open).await,
        // The other transports carry everything on their one channel.
        _ => {}
    }
}

async fn listen_for_lists(connection: &Arc<Connection>, is_open: &CancellationToken) {
    let mut reopen = ReopenBackoff::default();
    loop {
        let opened = Instant::now();
        let mut was_acknowledged = false;
        let acknowledge = |_: &Object| {
            was_acknowledged = true;
            catch_up(connection, is_open);
        };
        match subscribe(connection, ALL_LISTS, acknowledge).await {
            Ok(_) if !was_acknowledged => return,
            Err(error) if error.breaks_link() => return connection.mark_failed(&error),
            _ => is_open.cancel(),
        }
        reopen.wait(opened, None).await;
    }
}

/// Holds a modern subscription until it ends. `acknowledged` is given the filter that the server accepted.
pub async fn subscribe(
    connection: &Arc<Connection>,
    filter: Raw,
    mut acknowledged: impl FnMut(&Object),
) -> UpstreamResult {
    let params = Object::new().with("notifications", filter);
    let channel = CallChannel::new(ClientPreferences::default());
    let request = UpstreamRequest {
        channel: Some(&channel),
        capabilities: ClientCapabilities::TASKS,
        ..UpstreamRequest::internal(Method::Listen, &params)
    };
    let mut held = std::pin::pin!(connection.call(request, None, Duration::MAX));
    poll_fn(|cx| {
        let ended = held.as_mut().poll(cx);
        while let std::task::Poll::Ready(event) = channel.poll_event(cx) {
            if let ChannelEvent::Notification(Method::Acknowledged, params) = event {
                acknowledged(&params.object("notifications").unwrap_or_default());
            }
        }
        ended
    })
    .await
}

async fn get_stream(
    connection: &Arc<Connection>,
    http: &HttpTransport,
    capabilities: ServerCapabilities,
    is_open: &CancellationToken,
) {
    let (mut reopen, mut position, mut has_worked) =
        (ReopenBackoff::default(), StreamPosition::default(), false);
    loop {
        let opened = Instant::now();
        match http.get(&position).await {
            Ok(mut events) => {
                has_worked = true;
                if position.last_id.is_none() {
                    catch_up(connection, is_open);
                }
                while let Ok(Some((_, frame))) = events.next_message().await {
                    connection.on_frame(frame, None).await;
                }
                position.advance(&events);
            }
            Err(error) => {
                is_open.cancel();
                if error.delivery == Delivery::Rejected {
                    if !has_worked && !is_transient(error.kind) {
                        let (server, cause) = (&*connection.server().name, error.cause);
                        return tracing::debug!(server, cause, "no stream for notifications");
                    }
                    position.last_id = None;
                }
                // Only a request can tell a lost session from a refused stream.
                if connection.is_healthy()
                    && let Err(probed) = probe(connection, capabilities, PROBE_TIMEOUT).await
                    && let UpstreamErrorKind::Expired | UpstreamErrorKind::Unreachable = probed.kind
                {
                    connection.mark_failed(&probed);
                }
            }
        }
        reopen.wait(opened, position.retry).await;
    }
}

fn is_transient(kind: UpstreamErrorKind) -> bool {
    matches!(kind, UpstreamErrorKind::Status(status) if matches!(status.as_u16(), 408 | 409 | 425 | 429))
}

/// Marks the stream as open. If it was reopened, the lists are fetched again, since changes may
/// have been missed while it was down.
fn catch_up(connection: &Connection, is_open: &CancellationToken) {
    if is_open.is_cancelled() {
        connection.instance.mark_all_stale();
    }
    is_open.cancel();
}
