//! A call's channel, which carries what its server sends to its client before the result.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::activity::CallActivity;
use super::mailbox::{Mailbox, Priority};
use crate::identity::{Principal, SessionId};
use crate::protocol::{ClientCapabilities, Level, Method, Object, Outcome, Raw};
use crate::telemetry::traces;

/// The queue of one call's notifications and input requests, and what the server side needs to know
/// of its client.
#[derive(Default)]
pub struct CallChannel {
    pub preferences: ClientPreferences,
    events: Mailbox<ChannelEvent>,
    pub activity: Arc<CallActivity>,
    is_client_away: AtomicBool,
    /// Where progress goes if the call turns into a task.
    pub task_progress: OnceLock<TaskProgressTarget>,
    /// The client's answer to `roots/list`, so that one call asks for it once.
    pub roots: OnceLock<Object>,
    /// The server span of a traced call, under which go the requests made for it.
    pub span: OnceLock<Box<traces::Context>>,
}

/// Where a task's progress goes once its call has ended: a session, under the client's token.
#[derive(Clone)]
pub struct TaskProgressTarget {
    pub session: Principal,
    pub progress_token: Raw,
}

/// What the client of a call asked for and is able to answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClientPreferences {
    /// Its legacy session or its stdio connection. Modern HTTP clients have neither.
    pub session_id: Option<SessionId>,
    pub capabilities: ClientCapabilities,
    pub progress: bool,
    pub log_level: Option<Level>,
    /// Whether the client named that level, as opposed to getting the legacy era's default.
    pub is_log_level_explicit: bool,
}

/// Something that a server sends for a call before its result.
pub enum ChannelEvent {
    Notification(Method, Object),
    InputRequest(InputRequest),
}

/// An elicitation, sampling or roots request from a server. Dropping it unanswered gives the server
/// an error.
pub struct InputRequest {
    pub server: Arc<str>,
    pub method: Method,
    pub params: Object,
    /// Whether it could belong to another of its user's calls than the one that carries it.
    pub is_ambiguous: bool,
    /// Closes when the server withdraws the input request.
    pub answer: oneshot::Sender<Outcome>,
}

impl CallChannel {
    pub fn new(preferences: ClientPreferences) -> Arc<CallChannel> {
        Arc::new(CallChannel {
            preferences,
            ..CallChannel::default()
        })
    }

    /// Queues a notification, and returns whether there was room for it.
    pub fn notify(&self, method: Method, params: Object) -> bool {
        self.activity.note_message(method == Method::Progress);
        let bytes = params.size();
        let event = ChannelEvent::Notification(method, params);
        self.events.post(event, bytes, Priority::Low, None)
    }

    /// Queues an input request. The receiver gets the client's answer.
    pub fn request_input(
        &self,
        server: Arc<str>,
        method: Method,
        params: Object,
        is_ambiguous: bool,
    ) -> oneshot::Receiver<Outcome> {
        let (answer, answered) = oneshot::channel();
        let bytes = params.size();
        let event = ChannelEvent::InputRequest(InputRequest {
            server,
            method,
            params,
            is_ambiguous,
            answer,
        });
        self.events.post(event, bytes, Priority::High, None);
        answered
    }

    /// Drops the queued input requests unanswered.
    pub fn drop_input_requests(&self) {
        self.events
            .discard(|event| matches!(event, ChannelEvent::InputRequest(_)));
    }

    /// Whether the client is reading the channel, which it is not while the call is parked.
    pub fn is_client_reading(&self) -> bool {
        !self.is_client_away.load(Ordering::Relaxed)
    }

    pub fn set_client_reading(&self, is_reading: bool) {
        self.is_client_away.store(!is_reading, Ordering::Relaxed);
    }

    pub fn poll_event(&self, cx: &mut Context) -> Poll<ChannelEvent> {
        self.events.poll_take(cx)
    }
}
