//! The calls that their clients have given up, and that a legacy server may still be running.
//!
//! A server that heeds a cancellation never answers the call, and one that ignores it may send an
//! input request for it at any time. The two cannot be told apart.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::Instant;

use crate::identity::SessionId;
use crate::outbound::request::UpstreamId;

const MAX_CALLS: usize = 4096;
/// How long a call is remembered after its answer. It is longer than an input request waits to be
/// attributed, since that may be from such a call.
const KEPT_AFTER_ANSWER: Duration = Duration::from_secs(60);
/// How many calls a warning names.
const MAX_NAMED: usize = 3;

/// One connection's abandoned calls. Each counts until the server answers it.
#[derive(Default)]
pub struct AbandonedCalls {
    calls: BTreeMap<UpstreamId, AbandonedCall>,
    /// Whether an unanswered call was dropped for lack of room. It may have been any client's.
    has_overflowed: bool,
}

pub struct AbandonedCall {
    pub client: Option<SessionId>,
    /// The name of its tool or prompt, or else its method.
    pub name: String,
    pub since: Instant,
    /// How long even a well-behaved server may go on with it.
    pub may_run_for: Duration,
    pub answered: Option<Instant>,
}

/// Whether an input request may be from a call that another client has abandoned.
pub enum AbandonedOrigin {
    Impossible,
    /// Only if the server has ignored a cancellation. The text warns a person of that.
    Unlikely(String),
    Likely,
}

impl AbandonedCalls {
    pub fn insert(&mut self, id: UpstreamId, call: AbandonedCall) {
        let is_recent = |at: Instant| at.elapsed() <= KEPT_AFTER_ANSWER;
        self.calls
            .retain(|_, call| call.answered.is_none_or(is_recent));
        if self.calls.len() >= MAX_CALLS
            && let Some((_, oldest)) = self.calls.pop_first()
        {
            self.has_overflowed |= oldest.answered.is_none();
        }
        self.calls.insert(id, call);
    }

    pub fn note_answer(&mut self, id: UpstreamId) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.answered = Some(Instant::now());
        }
    }

    /// Judges an input request for `client`, which `arrived` before the request `next` was made.
    pub fn origin(
        &self,
        client: Option<SessionId>,
        next: UpstreamId,
        arrived: Instant,
    ) -> AbandonedOrigin {
        let earlier = self.calls.range(..next).rev().map(|(_, call)| call);
        let others = earlier
            .filter(|call| call.client.is_none() || call.client != client)
            .filter(|call| call.answered.is_none_or(|at| at >= arrived));
        let is_recent = |call: &AbandonedCall| arrived - call.since <= call.may_run_for;
        if others.clone().any(is_recent) {
            return AbandonedOrigin::Likely;
        }
        let mut names = others.map(|call| format!("`{}`", call.name)).unique();
        let mut named = names.by_ref().take(MAX_NAMED).collect_vec();
        if self.has_overflowed || names.next().is_some() {
            named.push("another tool".into());
        } else if named.is_empty() {
            return AbandonedOrigin::Impossible;
        }
        AbandonedOrigin::Unlikely(format!(
            "The server may be asking this for an earlier, cancelled call of {}, and not for the present call.",
            named.join(" or ")
        ))
    }
}
