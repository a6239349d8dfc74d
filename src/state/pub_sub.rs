//! Delivering the messages that other replicas publish to the subscribers in this one.

use std::collections::HashMap;
use std::future::pending;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

/// How many messages a subscriber may lag behind before it gets `Missed`.
const BACKLOG: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum PubSubEvent {
    Message(Bytes),
    /// Messages may have been lost, so read again whatever they would have announced. Every
    /// subscription begins with this, and gets it after each outage.
    Missed,
}

/// A subscription to one topic.
pub struct Subscriber {
    receiver: broadcast::Receiver<PubSubEvent>,
    is_new: bool,
}

/// This replica's subscribers, by topic.
#[derive(Default)]
pub struct PubSub(Mutex<HashMap<String, broadcast::Sender<PubSubEvent>>>);

impl PubSub {
    pub fn subscribe(&self, topic: &str) -> Subscriber {
        let mut topics = self.0.lock();
        topics.retain(|_, sender| sender.receiver_count() > 0);
        let sender = topics
            .entry(topic.to_owned())
            .or_insert_with(|| broadcast::Sender::new(BACKLOG));
        Subscriber {
            receiver: sender.subscribe(),
            is_new: true,
        }
    }

    pub fn deliver(&self, topic: &str, event: PubSubEvent) {
        if let Some(sender) = self.0.lock().get(topic) {
            let _ = sender.send(event);
        }
    }

    pub fn notify_missed(&self) {
        for sender in self.0.lock().values() {
            let _ = sender.send(PubSubEvent::Missed);
        }
    }
}

impl Subscriber {
    /// A subscription that never receives anything.
    pub(super) fn silent() -> Subscriber {
        Subscriber {
            receiver: broadcast::Sender::new(1).subscribe(),
            is_new: false,
        }
    }

    /// Waits for the next event. It is cancel safe.
    pub async fn next(&mut self) -> PubSubEvent {
        if std::mem::take(&mut self.is_new) {
            return PubSubEvent::Missed;
        }
        match self.receiver.recv().await {
            Ok(event) => event,
            Err(RecvError::Lagged(_)) => {
                // The subscriber will read everything again, so skip the backlog, or it would lag
                // again.
                self.receiver = self.receiver.resubscribe();
                PubSubEvent::Missed
            }
            Err(RecvError::Closed) => pending().await,
        }
    }

    /// Waits for the next changed key of a space. `None` means that any key may have changed.
    pub async fn next_key(&mut self) -> Option<String> {
        match self.next().await {
            PubSubEvent::Message(key) => String::from_utf8(key.into()).ok(),
            PubSubEvent::Missed => None,
        }
    }
}
