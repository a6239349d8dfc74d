//! The queue in front of a transport that writes one message at a time.

use std::sync::{Arc, Weak};

use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::sink::{FrameSink, OutgoingMessage};
use crate::outbound::request::UpstreamId;

const LENGTH: usize = 64;

/// The sending end of the queue. Dropping it tells the transport to close.
pub struct WriteQueue {
    messages: mpsc::Sender<OutgoingMessage>,
    _close_on_drop: DropGuard,
}

impl WriteQueue {
    pub async fn push(&self, message: OutgoingMessage) {
        // If the writer is gone, the connection is about to close, and will give the cause.
        let _ = self.messages.send(message).await;
    }
}

/// The transport's end of the queue.
pub struct QueueReceiver<S> {
    messages: mpsc::Receiver<OutgoingMessage>,
    pub sink: Weak<S>,
    /// Cancelled when the `WriteQueue` is dropped.
    pub closed: CancellationToken,
}

/// Makes a queue, and gives its sending end to the sink that `new_sink` builds.
pub fn write_queue<S>(new_sink: impl FnOnce(WriteQueue) -> Arc<S>) -> (Arc<S>, QueueReceiver<S>) {
    let (sender, messages) = mpsc::channel(LENGTH);
    let closed = CancellationToken::new();
    let sink = new_sink(WriteQueue {
        messages: sender,
        _close_on_drop: closed.clone().drop_guard(),
    });
    let receiver = QueueReceiver {
        messages,
        sink: Arc::downgrade(&sink),
        closed,
    };
    (sink, receiver)
}

impl<S: FrameSink> QueueReceiver<S> {
    /// The next message to write. From here on, a request counts as sent.
    pub async fn next(&mut self) -> Option<OutgoingMessage> {
        loop {
            let message = self.messages.recv().await?;
            if self.mark_sent(message.id, true) {
                return Some(message);
            }
        }
    }

    /// Tells the sink whether a request has been written. Returns false if nobody waits for it any
    /// more, in which case it is better not sent.
    pub fn mark_sent(&self, id: Option<UpstreamId>, is_sent: bool) -> bool {
        let mark = |id| Some(self.sink.upgrade()?.mark_sent(id, is_sent));
        id.is_none_or(|id| mark(id) == Some(true))
    }
}
