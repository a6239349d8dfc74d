//! Serving one client on standard input and output.

mod lines;
mod nonblocking;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, StreamExt};
use http::StatusCode;
use tokio::io::{AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;

use self::lines::{TooLong, read_line};
use super::edge::Edge;
use super::frames::{ClientFrame, ClientReply, EdgeResponse};
use super::legacy::SessionClient;
use super::peer::{ClientContext, PeerSession};
use crate::catalog::EndpointId;
use crate::http_server::{MAX_MESSAGE, too_large};
use crate::identity::{Identity, LOCAL, SessionId};
use crate::protocol::Raw;

const MAX_RUNNING: usize = 4096;
const BUFFER_SIZE: usize = 64 * 1024;

/// Serves the client until its input ends or draining begins. The requests that are still running,
/// and the writing of their replies, are then left in `running`.
pub async fn serve(mut edge: Arc<Edge>, endpoint: EndpointId, running: &TaskTracker) {
    let (output, frames) = mpsc::channel(64);
    let draining = edge.gateway.draining.clone();
    let modes = Arc::new(nonblocking::restore_flags_on_drop());
    let writer_modes = modes.clone();
    running.spawn(async move {
        // With no way to answer, there is no point in going on.
        write(frames).await.unwrap_or_else(|_| draining.cancel());
        drop(writer_modes);
    });
    let permits = Arc::new(Semaphore::new(MAX_RUNNING));
    let connection = Some(SessionId::random());
    let (mut identity, mut session) = (Identity::named(LOCAL, Vec::new()), PeerSession::Absent);
    let mut input = BufReader::with_capacity(BUFFER_SIZE, nonblocking::input());
    let draining = edge.gateway.draining.clone();
    while let Some(Ok(Some(line))) = draining
        .run_until_cancelled(read_line(&mut input, MAX_MESSAGE))
        .await
    {
        if let Some(gateway) = edge.gateway.successor() {
            edge = edge.with_gateway(gateway);
            identity = Identity::named(LOCAL, Vec::new());
        }
        let mut peer = ClientContext {
            gateway: &edge.gateway,
            identity: identity.clone(),
            endpoint,
            headers: None,
            session,
            connection,
            can_stream: true,
        };
        let response = match line {
            Ok(line) if line.trim_ascii().is_empty() => continue,
            Ok(line) => edge.receive(&peer, &line),
            Err(TooLong) => {
                ClientReply::error(StatusCode::PAYLOAD_TOO_LARGE, &Raw::NULL, &too_large()).into()
            }
        };
        let mut opened = None;
        if let EdgeResponse::Streamed(_, _, Some(new)) = response {
            if let Some(previous) = peer.session_id() {
                edge.legacy.streams.end(previous);
            }
            session = PeerSession::Valid(new);
            peer.session = session;
            opened = SessionClient::of(&peer, &Raw::NULL);
        }
        let Some(mut frames) = response.into_frames() else {
            continue;
        };
        if let Some(mut client) = opened {
            // Notifications follow the answer to `initialize`, and start from when it was made.
            let streams = edge.legacy.streams.clone();
            let later = stream::once(async move {
                client.session.opened = SystemTime::now();
                streams.open(client)
            });
            frames = frames.chain(later.flatten()).boxed();
        }
        let (permit, output) = (permits.clone().acquire_owned().await, output.clone());
        running.spawn(async move {
            while let Some(frame) = frames.next().await
                && output.send(frame).await.is_ok()
            {}
            drop(permit);
        });
    }
}

async fn write(mut frames: mpsc::Receiver<ClientFrame>) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER_SIZE, nonblocking::output());
    while let Some(frame) = frames.recv().await {
        let mut line = pin!(frame.into_line("", "\n"));
        while let Some(chunk) = line.next().await {
            output.write_all(&chunk?).await?;
        }
        if frames.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}
