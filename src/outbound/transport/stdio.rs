//! The stdio transport: a message on each line of a child's input and output.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::context::TransportContext;
use super::queue::{QueueReceiver, WriteQueue, write_queue};
use super::sink::FrameSink;
use crate::outbound::process::{ChildProcess, Pipes, StderrTail};
use crate::protocol::write::on_one_line;
use crate::spool::Spool;

const BUFFER: usize = 64 * 1024;
/// How long the pipes and the exit status are awaited once one of them has shown the end. A
/// grandchild can hold a pipe open for ever.
const EXIT_GRACE: Duration = Duration::from_millis(250);

/// Delivers a process's output to the sink that `new_sink` builds, and its stderr to `tail`.
pub fn connect_stdio<S: FrameSink>(
    context: Arc<TransportContext>,
    (process, pipes): (ChildProcess, Pipes),
    tail: Arc<StderrTail>,
    new_sink: impl FnOnce(WriteQueue) -> Arc<S>,
) -> Arc<S> {
    let (sink, queue) = write_queue(new_sink);
    let running = run(process, pipes, tail, queue, context.clone());
    context.cleanup.spawn(running);
    sink
}

async fn run(
    mut process: ChildProcess,
    (mut stdin, stdout, stderr): Pipes,
    tail: Arc<StderrTail>,
    queue: QueueReceiver<impl FrameSink>,
    context: Arc<TransportContext>,
) {
    let (sink, closed) = (queue.sink.clone(), queue.closed.clone());
    let mut draining = tokio::spawn({
        let context = context.clone();
        async move { tail.drain(stderr, &context.server, &context.mask).await }
    });
    let mut reading = pin!(read(stdout, &sink, &context.spool).fuse());

    let has_ended = tokio::select! {
        biased;
        () = &mut reading => true,
        () = write(&mut stdin, queue) => !closed.is_cancelled(),
        _ = process.exited() => true,
        () = closed.cancelled() => false,
        () = context.stop.cancelled() => false,
    };
    let cause = if has_ended {
        if !futures_util::future::FusedFuture::is_terminated(&*reading) {
            let _ = timeout(EXIT_GRACE, &mut reading).await;
        }
        let (status, _) = tokio::join!(
            timeout(EXIT_GRACE, process.exited()),
            timeout(EXIT_GRACE, &mut draining)
        );
        match status {
            Ok(Ok(status)) => format!("its process ended with {status}"),
            _ => "its process closed its input or output".to_owned(),
        }
    } else {
        "the gateway is shutting down".to_owned()
    };
    if let Some(sink) = sink.upgrade() {
        sink.on_process_exit(cause);
    }
    process.terminate(stdin).await;
    draining.abort();
}

async fn read(mut stdout: ChildStdout, sink: &Weak<impl FrameSink>, spool: &Spool) {
    let mut collector = spool.collector();
    let mut buffer = BytesMut::new();
    loop {
        if buffer.capacity() < BUFFER / 4 {
            buffer.reserve(BUFFER);
        }
        let is_end = !matches!(stdout.read_buf(&mut buffer).await, Ok(1..));
        let Some(sink) = sink.upgrade() else {
            return;
        };
        let mut chunk = buffer.split().freeze();
        while let Some(line) = collector.line(&mut chunk).await {
            sink.on_frame(line, None).await;
            // A flood of short lines must not keep this thread from other servers.
            tokio::task::consume_budget().await;
        }
        if is_end {
            if !collector.is_empty() {
                sink.on_frame(collector.finish().await, None).await;
            }
            return;
        }
    }
}

/// Writes all that is waiting in one go, which under load saves most of the system calls.
async fn write(stdin: &mut ChildStdin, mut queue: QueueReceiver<impl FrameSink>) {
    let (mut lines, mut ids) = (Vec::new(), Vec::new());
    while let Some(message) = queue.next().await {
        let ready = std::iter::from_fn(|| queue.next().now_or_never().flatten());
        for message in [message].into_iter().chain(ready) {
            lines.extend_from_slice(&on_one_line(message.body));
            lines.push(b'\n');
            ids.push(message.id);
            if lines.len() >= BUFFER {
                break;
            }
        }
        let Ok(written) = stdin.write(&lines).await else {
            // The process had already gone, so these can safely go to its successor.
            for id in ids {
                queue.mark_sent(id, false);
            }
            return;
        };
        if stdin.write_all(&lines[written..]).await.is_err() {
            return;
        }
        lines.clear();
        lines.shrink_to(BUFFER);
        ids.clear();
    }
}
