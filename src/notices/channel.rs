//! A call's channel: what its server says to its client before the result.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::mailbox::{Mailbox, Worth};
use crate::protocol::{ClientCapabilities, Level, Method, Object, Outcome};

pub struct Channel {
    pub wants: Wants,
    events: Mailbox<Event>,
    has_heard: AtomicBool,
}

/// What the client of a call asked for and is able to answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wants {
    pub capabilities: ClientCapabilities,
    pub progress: bool,
    pub log_level: Option<Level>,
    /// Whether the client named that level, as opposed to getting the legacy era's default.
    pub chose_level: bool,
}

pub enum Event {
    Notification(Method, Object),
    Question(Question),
}

/// Dropping a question unanswered gives its server an error.
pub struct Question {
    pub server: Arc<str>,
    pub method: Method,
    pub params: Object,
    /// Closes when the server withdraws the question.
    pub answer: oneshot::Sender<Outcome>,
}

impl Channel {
    pub fn new(wants: Wants) -> Arc<Channel> {
        Arc::new(Channel {
            wants,
            events: Mailbox::default(),
            has_heard: AtomicBool::new(false),
        })
    }

    /// Returns whether there was room.
    pub fn notify(&self, method: Method, params: Object) -> bool {
        self.has_heard.store(true, Ordering::Relaxed);
        let bytes = params.size();
        self.events
            .post(Event::Notification(method, params), bytes, Worth::Chatter)
    }

    pub fn ask(
        &self,
        server: Arc<str>,
        method: Method,
        params: Object,
    ) -> oneshot::Receiver<Outcome> {
        self.has_heard.store(true, Ordering::Relaxed);
        let (answer, answered) = oneshot::channel();
        let bytes = params.size();
        let question = Question {
            server,
            method,
            params,
            answer,
        };
        self.events
            .post(Event::Question(question), bytes, Worth::Essential);
        answered
    }

    /// Whether the server has said anything, which shows that it began to run the call.
    pub fn has_heard(&self) -> bool {
        self.has_heard.load(Ordering::Relaxed)
    }

    pub fn poll_event(&self, cx: &mut Context) -> Poll<Event> {
        self.events.poll_take(cx)
    }
}
