//! The interface of an inspector.

use std::sync::Arc;

use async_trait::async_trait;

use crate::gateway::call::Call;
use crate::policy::PatternTarget;
use crate::protocol::{Method, Object, Outcome, RpcError};

/// Sees a call's arguments on the way in, and all text that its server wrote on the way out.
#[async_trait]
pub trait Inspector: Send + Sync {
    /// Its name in the audit.
    fn label(&self) -> &Arc<str>;

    /// What it needs of the messages that the server sends while this call runs.
    fn interest(&self, info: CallInfo) -> Interest;

    async fn inspect_call(&self, info: CallInfo<'_>) -> Inspection;

    async fn inspect_output(&self, server: &str, text: &mut ServerText<'_>) -> Inspection;
}

/// A call, and its target as patterns name it.
#[derive(Clone, Copy, derive_more::Constructor)]
pub struct CallInfo<'a> {
    pub call: &'a Call,
    pub target: PatternTarget<'a>,
}

/// What an inspector needs while a call runs.
#[derive(Clone, Copy, Default)]
pub struct Interest {
    /// Whether it must see the call's outcome, notifications and input requests. The gateway then
    /// runs all rounds and tasks itself.
    pub intercepts: bool,
    /// Whether it drops all log messages, so that the server need not be asked for any.
    pub drops_logs: bool,
    /// Whether it may answer input requests that the client cannot.
    pub answers_input_requests: bool,
}

/// Text that a server wrote, which an inspector may rewrite in place.
#[expect(
    dead_code,
    reason = "hooks withhold errors, causes and notifications unread"
)]
pub enum ServerText<'a> {
    /// A call's result or error.
    Outcome(CallInfo<'a>, &'a mut Outcome),
    InputRequest {
        info: CallInfo<'a>,
        method: Method,
        params: &'a mut Object,
        /// Whether it could belong to another of the user's calls.
        is_ambiguous: bool,
    },
    /// The error of a request that is no call.
    Error(&'a mut RpcError),
    /// The cause of a failure, which may quote the server.
    Cause(&'a mut String),
    /// The parameters of a notification, such as progress, a log message or a task's state.
    Notification(&'a mut Object),
}

/// What an inspector made of a call or a text.
pub enum Inspection {
    /// It does not cover this.
    Skip,
    Allow,
    /// It has changed the text in place.
    Rewritten,
    /// It gives a call's new arguments, a final result, or the answer to an input request.
    Replace(Object),
    /// It stops this, perhaps with a reason for the client.
    Deny(Option<String>),
    /// It stops this without deciding, since it cannot read it.
    Unreadable(&'static str),
}

impl Inspection {
    /// What replaces the call's arguments or the text, if anything does. The error is a denial.
    pub fn into_replacement(self) -> Result<Option<Object>, Option<String>> {
        match self {
            Inspection::Skip | Inspection::Allow | Inspection::Rewritten => Ok(None),
            Inspection::Replace(replacement) => Ok(Some(replacement)),
            Inspection::Deny(reason) => Err(reason),
            Inspection::Unreadable(why) => Err(Some(why.into())),
        }
    }
}
