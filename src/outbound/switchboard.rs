//! The requests that are waiting on one connection, by the ids that the gateway gave them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::fault::{Delivery, Fault};
use crate::notices::Channel;
use crate::protocol::Outcome;

const MAX_WAITING: usize = 4096;

pub type Answer = Result<Outcome, Fault>;

pub struct Switchboard(Mutex<Lines>);

struct Lines {
    next_id: u64,
    waiting: BTreeMap<u64, Waiting>,
    closed: Option<Fault>,
}

struct Waiting {
    answer: oneshot::Sender<Answer>,
    channel: Option<Arc<Channel>>,
    is_sent: bool,
}

/// What there is to know of a request that its caller has given up.
pub struct Abandoned {
    pub was_sent: bool,
    pub was_alone: bool,
}

impl Switchboard {
    pub fn new() -> Switchboard {
        // Large, to stand out from the ids in payloads, yet within the 32 bits of some servers.
        let next_id = fastrand::u64(100_000_000..1_000_000_000);
        Switchboard(Mutex::new(Lines {
            next_id,
            waiting: BTreeMap::new(),
            closed: None,
        }))
    }

    pub fn open(
        &self,
        channel: Option<Arc<Channel>>,
        is_sent: bool,
    ) -> Result<(u64, oneshot::Receiver<Answer>), Fault> {
        let (answer, answered) = oneshot::channel();
        let mut lines = self.0.lock();
        if let Some(fault) = &lines.closed {
            return Err(fault.clone().with_delivery(Delivery::NotSent));
        } else if lines.waiting.len() >= MAX_WAITING {
            return Err(Fault::not_sent(format!(
                "{MAX_WAITING} requests are already waiting for it"
            )));
        }
        let id = lines.next_id;
        lines.next_id += 1;
        lines.waiting.insert(
            id,
            Waiting {
                answer,
                channel,
                is_sent,
            },
        );
        Ok((id, answered))
    }

    /// Returns whether anyone still waits for the request.
    pub fn mark_sent(&self, id: u64, is_sent: bool) -> bool {
        self.0
            .lock()
            .waiting
            .get_mut(&id)
            .map(|waiting| waiting.is_sent = is_sent)
            .is_some()
    }

    /// Returns whether anyone was waiting for it.
    pub fn answer(&self, id: u64, answer: Answer) -> bool {
        let waiting = self.0.lock().waiting.remove(&id);
        waiting.map(|waiting| waiting.answer.send(answer)).is_some()
    }

    pub fn abandon(&self, id: u64) -> Option<Abandoned> {
        let mut lines = self.0.lock();
        let was_sent = lines.waiting.remove(&id)?.is_sent;
        Some(Abandoned {
            was_sent,
            was_alone: lines.waiting.is_empty(),
        })
    }

    pub fn channel(&self, id: u64) -> Option<Arc<Channel>> {
        self.0.lock().waiting.get(&id)?.channel.clone()
    }

    pub fn newest(&self, fits: impl Fn(&Arc<Channel>) -> bool) -> Option<Arc<Channel>> {
        let lines = self.0.lock();
        let sent = lines
            .waiting
            .values()
            .rev()
            .filter(|waiting| waiting.is_sent);
        sent.filter_map(|waiting| waiting.channel.as_ref())
            .find(|channel| fits(channel))
            .cloned()
    }

    /// How many clients' calls are waiting.
    pub fn calls(&self) -> usize {
        self.0
            .lock()
            .waiting
            .values()
            .filter(|waiting| waiting.channel.is_some())
            .count()
    }

    /// The request that has been sent, if there is just one.
    pub fn only_request(&self) -> Option<u64> {
        let lines = self.0.lock();
        let mut sent = lines.waiting.iter().filter(|(_, waiting)| waiting.is_sent);
        sent.next()
            .filter(|_| sent.next().is_none())
            .map(|(id, _)| *id)
    }

    /// Fails every waiting request, and all later ones.
    pub fn close(&self, fault: &Fault) {
        let mut lines = self.0.lock();
        lines.closed.get_or_insert_with(|| fault.clone());
        for waiting in std::mem::take(&mut lines.waiting).into_values() {
            let delivery = if waiting.is_sent {
                Delivery::MaybeRan
            } else {
                Delivery::NotSent
            };
            let _ = waiting
                .answer
                .send(Err(fault.clone().with_delivery(delivery)));
        }
    }
}
