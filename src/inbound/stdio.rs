//! Serving one client on standard input and output.

mod lines;
mod standard;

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
use super::edge::{Edge, MAX_MESSAGE, Peer, Presented, too_large};
use super::frames::{Answer, Frame, Frames, Reply};
use super::legacy::Session;
use crate::catalog::EndpointId;
use crate::identity::{Identity, LOCAL, SessionId};
use crate::protocol::{Era, Raw};

const MAX_RUNNING: usize = 4096;
const BUFFER: usize = 64 * 1024;

/// Returns when the input has ended or draining has begun. `running` then holds what is left to
/// finish, the writing of its answers included.
pub async fn serve(mut edge: Arc<Edge>, endpoint: EndpointId, running: &TaskTracker) {
    let (output, frames) = mpsc::channel(64);
    let draining = edge.gateway.draining.clone();
    let modes = Arc::new(standard::restore_later());
    let of_writer = modes.clone();
    running.spawn(async move {
        // With no way to answer, there is no point in going on.
        write(frames).await.unwrap_or_else(|_| draining.cancel());
        drop(of_writer);
    });
    let room = Arc::new(Semaphore::new(MAX_RUNNING));
    let send = async |mut frames: Frames| {
        let (permit, output) = (room.clone().acquire_owned().await, output.clone());
        running.spawn(async move {
            while let Some(frame) = frames.next().await
                && output.send(frame).await.is_ok()
            {}
            drop(permit);
        });
    };

    let connection = Some(SessionId::random());
    let mut peer = Peer {
        identity: Identity::named(LOCAL, Vec::new()),
        endpoint,
        headers: None,
        session: Presented::Nothing,
        connection,
        can_stream: true,
    };
    let mut input = BufReader::with_capacity(BUFFER, standard::input());
    while let Some(Ok(Some(line))) = edge
        .gateway
        .draining
        .run_until_cancelled(read_line(&mut input, MAX_MESSAGE))
        .await
    {
        if let Some(gateway) = edge.gateway.successor() {
            edge = edge.renewed(gateway);
            peer.identity = Identity::named(LOCAL, Vec::new());
        }
        let answer = match line {
            Ok(line) if line.trim_ascii().is_empty() => continue,
            Ok(line) => edge.receive(&peer, &line),
            Err(TooLong) => Answer::Now(Reply::error(
                StatusCode::PAYLOAD_TOO_LARGE,
                &Raw::NULL,
                &too_large(),
            )),
        };
        match answer {
            Answer::Accepted => {}
            Answer::Now(reply) => send(stream::iter([Frame::Reply(reply)]).boxed()).await,
            Answer::Later(exchange) => match exchange.session {
                Some(session) => {
                    peer.session()
                        .inspect(|earlier| edge.streams.end(earlier.id));
                    peer.session = Presented::Valid(session);
                    // Notifications follow the answer to `initialize`, and start from when it was made.
                    let (edge, caller) = (edge.clone(), peer.caller(Era::Legacy));
                    let later = stream::once(async move {
                        edge.open_stream(
                            &caller,
                            None,
                            Session {
                                opened: SystemTime::now(),
                                ..session
                            },
                        )
                    })
                    .flatten();
                    send(exchange.frames.chain(later).boxed()).await;
                }
                None => send(exchange.frames).await,
            },
        }
    }
}

async fn write(mut frames: mpsc::Receiver<Frame>) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER, standard::output());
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
