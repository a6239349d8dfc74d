//! The requests that are waiting on one connection, by the ids that the gateway gave them.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::abandoned::{AbandonedCall, AbandonedCalls, AbandonedOrigin};
use crate::identity::SessionId;
use crate::notifications::CallChannel;
use crate::outbound::error::{Delivery, UpstreamError, UpstreamResult};
use crate::outbound::request::{UpstreamId, UpstreamRequest};
use crate::protocol::Method;

const MAX_WAITING: usize = 4096;

/// The requests of one connection that have no answer yet.
pub struct PendingRequests(Mutex<PendingTable>);

struct PendingTable {
    next_id: UpstreamId,
    waiting: BTreeMap<UpstreamId, PendingRequest>,
    abandoned: AbandonedCalls,
    closed: Option<UpstreamError>,
}

struct PendingRequest {
    answer: oneshot::Sender<UpstreamResult>,
    channel: Option<Arc<CallChannel>>,
    /// The task whose result it waits for.
    task: Option<String>,
    /// Whether it is a `subscriptions/listen`, which has a channel but is no call.
    is_listen: bool,
    is_sent: bool,
}

impl PendingTable {
    /// The requests before `next` that have been sent, oldest first.
    fn sent_before(&self, next: UpstreamId) -> impl DoubleEndedIterator<Item = &PendingRequest> {
        let earlier = self.waiting.range(..next).map(|(_, request)| request);
        earlier.filter(|request| request.is_sent)
    }
}

impl PendingRequests {
    pub fn new() -> PendingRequests {
        // The first id is large, to stand out from the ids in payloads, yet within the 32 bits of
        // some servers.
        let next_id = UpstreamId(fastrand::u64(100_000_000..1_000_000_000));
        PendingRequests(Mutex::new(PendingTable {
            next_id,
            waiting: BTreeMap::new(),
            abandoned: AbandonedCalls::default(),
            closed: None,
        }))
    }

    /// Registers a request. Returns its id, and the receiver of its answer.
    pub fn open(
        &self,
        request: UpstreamRequest,
        is_sent: bool,
    ) -> Result<(UpstreamId, oneshot::Receiver<UpstreamResult>), UpstreamError> {
        let (answer, answered) = oneshot::channel();
        let task = || request.params.string("taskId").map(String::from);
        let pending = PendingRequest {
            answer,
            channel: request.channel.cloned(),
            task: (request.method == Method::TaskResult).then(task).flatten(),
            is_listen: request.method == Method::Listen,
            is_sent,
        };
        let mut table = self.0.lock();
        if let Some(error) = &table.closed {
            return Err(error.clone().with_delivery(Delivery::NotSent));
        } else if table.waiting.len() >= MAX_WAITING {
            let cause = format!("{MAX_WAITING} requests are already waiting for it");
            return Err(UpstreamError::not_sent(cause));
        }
        let id = table.next_id;
        table.next_id.0 += 1;
        table.waiting.insert(id, pending);
        Ok((id, answered))
    }

    /// Records whether the request has been written, and returns whether anyone still waits for it.
    pub fn mark_sent(&self, id: UpstreamId, is_sent: bool) -> bool {
        let mut table = self.0.lock();
        let Some(waiting) = table.waiting.get_mut(&id) else {
            return false;
        };
        waiting.is_sent = is_sent;
        true
    }

    /// Delivers an answer, and returns whether anyone was waiting for it.
    pub fn answer(&self, id: UpstreamId, answer: UpstreamResult) -> bool {
        let mut table = self.0.lock();
        let Some(waiting) = table.waiting.remove(&id) else {
            table.abandoned.note_answer(id);
            return false;
        };
        drop(table);
        let _ = waiting.answer.send(answer);
        true
    }

    /// Stops waiting for a request, and remembers it as `call` if it was sent. Returns whether it
    /// was, or `None` if it has ended already.
    pub fn abandon(&self, id: UpstreamId, call: Option<AbandonedCall>) -> Option<bool> {
        let mut table = self.0.lock();
        let was_sent = table.waiting.remove(&id)?.is_sent;
        if was_sent && let Some(call) = call {
            table.abandoned.insert(id, call);
        }
        Some(was_sent)
    }

    /// See `AbandonedCalls::origin`.
    pub fn abandoned_origin(
        &self,
        client: Option<SessionId>,
        next: UpstreamId,
        arrived: Instant,
    ) -> AbandonedOrigin {
        self.0.lock().abandoned.origin(client, next, arrived)
    }

    pub fn count(&self) -> usize {
        self.0.lock().waiting.len()
    }

    pub fn channel(&self, id: UpstreamId) -> Option<Arc<CallChannel>> {
        self.0.lock().waiting.get(&id)?.channel.clone()
    }

    /// The channel of the newest sent request that `fits`.
    pub fn newest(&self, fits: impl Fn(&Arc<CallChannel>) -> bool) -> Option<Arc<CallChannel>> {
        let table = self.0.lock();
        let sent = table.sent_before(table.next_id);
        let mut channels = sent.filter_map(|request| request.channel.as_ref());
        channels.rfind(|channel| fits(channel)).cloned()
    }

    /// The channel of the newest sent request that waits for this task's result.
    pub fn waiting_for_task(&self, task: &str) -> Option<Arc<CallChannel>> {
        let table = self.0.lock();
        let mut sent = table.sent_before(table.next_id);
        let newest = sent.rfind(|request| request.task.as_deref() == Some(task))?;
        newest.channel.clone()
    }

    /// The sent calls before `next` that clients wait for, oldest first.
    pub fn calls_before(&self, next: UpstreamId) -> Vec<Arc<CallChannel>> {
        let table = self.0.lock();
        let calls = table.sent_before(next).filter(|request| !request.is_listen);
        calls.filter_map(|call| call.channel.clone()).collect()
    }

    /// The id that the next request will get. Ids rise.
    pub fn next_id(&self) -> UpstreamId {
        self.0.lock().next_id
    }

    /// The request that has been sent, if there is just one.
    pub fn only_request(&self) -> Option<UpstreamId> {
        let table = self.0.lock();
        let sent = table.waiting.iter().filter(|(_, waiting)| waiting.is_sent);
        sent.map(|(id, _)| *id).exactly_one().ok()
    }

    /// Fails every waiting request, and all later ones.
    pub fn close(&self, error: &UpstreamError) {
        let mut table = self.0.lock();
        table.closed.get_or_insert_with(|| error.clone());
        for waiting in std::mem::take(&mut table.waiting).into_values() {
            let delivery = if waiting.is_sent {
                Delivery::MaybeRan
            } else {
                Delivery::NotSent
            };
            let error = error.clone().with_delivery(delivery);
            let _ = waiting.answer.send(Err(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::advance;

    use super::*;
    use crate::protocol::Object;

    type Opened = Result<(UpstreamId, oneshot::Receiver<UpstreamResult>), UpstreamError>;

    fn open(pending: &PendingRequests, is_sent: bool) -> Opened {
        pending.open(
            UpstreamRequest::internal(Method::CallTool, &Object::new()),
            is_sent,
        )
    }

    #[test]
    fn closing_says_of_each_request_whether_it_may_have_run() {
        let pending = PendingRequests::new();
        let [(written, first), (_, second)] = [(); 2].map(|()| open(&pending, false).unwrap());
        assert!(pending.mark_sent(written, true));
        pending.close(&UpstreamError::closed("it ended"));
        let deliveries =
            [first, second].map(|mut one| one.try_recv().unwrap().err().unwrap().delivery);
        assert_eq!(deliveries, [Delivery::MaybeRan, Delivery::NotSent]);
        assert_eq!(
            open(&pending, true).err().unwrap().delivery,
            Delivery::NotSent
        );
    }

    #[test]
    fn a_request_abandoned_in_the_queue_is_not_written() {
        let pending = PendingRequests::new();
        let (id, _answer) = open(&pending, false).unwrap();
        assert_eq!(pending.abandon(id, None), Some(false));
        assert!(!pending.mark_sent(id, true));
    }

    #[tokio::test(start_paused = true)]
    async fn an_abandoned_call_counts_as_running_until_it_is_answered_or_its_time_is_over() {
        let (pending, began) = (PendingRequests::new(), Instant::now());
        let [answered, silent] = [(); 2].map(|()| {
            let (id, _answer) = open(&pending, true).unwrap();
            let call = AbandonedCall {
                client: None,
                name: "work".into(),
                since: began,
                may_run_for: Duration::from_secs(30),
                answered: None,
            };
            pending.abandon(id, Some(call));
            id
        });
        assert!(!pending.answer(answered, Ok(Ok(Object::new()))));
        let is_running = |next, at| {
            matches!(
                pending.abandoned_origin(None, next, at),
                AbandonedOrigin::Likely
            )
        };
        // Only the answered call comes before the silent one.
        let nexts = [silent, pending.next_id()];
        for (seconds, running) in [(0, [true, true]), (30, [false, true]), (1, [false, false])] {
            advance(Duration::from_secs(seconds)).await;
            assert_eq!(nexts.map(|next| is_running(next, Instant::now())), running);
        }
        // An input request that arrived back then may still be from either.
        assert_eq!(nexts.map(|next| is_running(next, began)), [true, true]);
    }
}
