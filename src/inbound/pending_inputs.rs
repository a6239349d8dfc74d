//! The input requests (elicitation, sampling, roots) that have been sent to legacy clients, whose
//! responses arrive as separate messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::identity::Principal;
use crate::protocol::input_request::{self, SplitField};
use crate::protocol::{Outcome, Raw};

/// How long an input request is kept. It bounds those that outlive the call that carried them.
const MAX_AGE: Duration = Duration::from_secs(3600);

/// The JSON-RPC id under which a client receives an input request.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(transparent)]
pub struct InputRequestId(pub u64);

/// The input requests that wait for a response, by the id that the client sees.
#[derive(Default)]
pub struct PendingInputs(Mutex<HashMap<InputRequestId, SentInput>>);

struct SentInput {
    owner: Principal,
    answer: oneshot::Sender<Outcome>,
    split_fields: Vec<SplitField>,
    created: Instant,
}

/// Fails its input request if it, or any clone, is dropped before the request has been written to
/// the client.
#[derive(Clone)]
pub struct DeliveryGuard {
    pending_inputs: Option<Arc<PendingInputs>>,
    pub id: InputRequestId,
}

impl PendingInputs {
    /// Registers an input request under a new id. `fit` adapts the request to the client, given
    /// that id, and returns what is needed to adapt the response back.
    pub fn open(
        self: &Arc<Self>,
        owner: Principal,
        answer: oneshot::Sender<Outcome>,
        fit: impl FnOnce(u64) -> Vec<SplitField>,
    ) -> DeliveryGuard {
        let mut open = self.0.lock();
        // The id is random, so that a response from before a restart matches nothing. Every client
        // can handle 31 bits.
        let mut ids = std::iter::repeat_with(|| InputRequestId(fastrand::u64(1..1 << 31)));
        let id = ids.find(|id| !open.contains_key(id)).unwrap_or_default();
        let input = SentInput {
            owner,
            answer,
            split_fields: fit(id.0),
            created: Instant::now(),
        };
        open.insert(id, input);
        DeliveryGuard {
            pending_inputs: Some(self.clone()),
            id,
        }
    }

    /// Passes a response on to the server, if it comes from the user and session that were asked.
    /// Returns whether it did.
    pub fn answer(&self, from: &Principal, id: &Raw, mut outcome: Outcome) -> bool {
        let mut open = self.0.lock();
        let is_owner = |id: &_| open.get(id).is_some_and(|input| input.owner == *from);
        let Some(input) = id.parse().filter(is_owner).and_then(|id| open.remove(&id)) else {
            return false;
        };
        if let Ok(result) = &mut outcome {
            input_request::restore(&input.split_fields, result);
        }
        let _ = input.answer.send(outcome);
        true
    }

    pub fn is_open(&self, id: &Raw) -> bool {
        id.parse()
            .is_some_and(|id: InputRequestId| self.0.lock().contains_key(&id))
    }

    /// Is ready once the request is no longer pending: `true` if the server has withdrawn it, and
    /// `false` if it was answered.
    pub fn poll_withdrawn(&self, id: InputRequestId, cx: &mut Context) -> Poll<bool> {
        let mut open = self.0.lock();
        let Some(input) = open.get_mut(&id) else {
            return Poll::Ready(false);
        };
        ready!(input.answer.poll_closed(cx));
        open.remove(&id);
        Poll::Ready(true)
    }

    pub fn sweep(&self) {
        self.0
            .lock()
            .retain(|_, open| !open.answer.is_closed() && open.created.elapsed() < MAX_AGE);
    }

    pub fn close_all(&self) {
        self.0.lock().clear();
    }

    /// Fails an input request. Returns whether it was still pending.
    pub fn close(&self, id: InputRequestId) -> bool {
        self.0.lock().remove(&id).is_some()
    }
}

impl DeliveryGuard {
    pub fn is_open(&self) -> bool {
        let pending_inputs = self.pending_inputs.as_ref();
        pending_inputs.is_some_and(|pending_inputs| pending_inputs.0.lock().contains_key(&self.id))
    }

    pub fn mark_delivered(mut self) {
        self.pending_inputs = None;
    }
}

impl Drop for DeliveryGuard {
    fn drop(&mut self) {
        if let Some(inputs) = self.pending_inputs.take() {
            inputs.close(self.id);
        }
    }
}
