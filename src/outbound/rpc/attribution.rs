//! Finding the call that raised a legacy server's request. Only an HTTP response says so for
//! certain, and an input request that went to another client would be answered by the wrong person,
//! so nothing here is guessed.

use std::sync::Arc;

use tokio::time::Instant;

use super::abandoned::AbandonedOrigin;
use super::connection::Connection;
use super::pending::PendingRequests;
use crate::notifications::CallChannel;
use crate::outbound::request::UpstreamId;
use crate::outbound::transport::StreamRequestId;
use crate::protocol::{Object, meta};

/// What is known of where a request came from.
pub enum RequestOrigin {
    /// It came on the HTTP response to the request with this id.
    Response(UpstreamId),
    /// It names its task.
    Task(String),
    /// It came at this time on a user's own instance, so from any call with a lower id than this.
    CallBefore(UpstreamId, Instant),
    /// It may be any user's.
    Unknown,
}

/// The calls that may have raised a request.
pub enum Attribution {
    /// It goes to one of these calls, which are one client's, oldest first. There is a warning for
    /// that client's person if another client's cancelled call cannot be ruled out.
    Client(Vec<Arc<CallChannel>>, Option<String>),
    /// It is from one of these calls, and may be known once some have ended.
    Undecided(Vec<Arc<CallChannel>>),
    /// It may be from a call that another client has just abandoned.
    MaybeAbandoned,
    /// No call that a client waits for can be shown to have raised it.
    Nobody,
}

impl RequestOrigin {
    pub fn of(connection: &Connection, stream: StreamRequestId, params: &Object) -> RequestOrigin {
        let task = || {
            let related = params.object("_meta")?.object(meta::RELATED_TASK)?;
            related.string("taskId").map(String::from)
        };
        match stream {
            Some(request) => RequestOrigin::Response(request),
            None if connection.instance.owner.get().is_none() => RequestOrigin::Unknown,
            None => task().map_or(
                RequestOrigin::CallBefore(connection.pending.next_id(), Instant::now()),
                RequestOrigin::Task,
            ),
        }
    }

    pub fn attribute(&self, pending: &PendingRequests) -> Attribution {
        let certain = |channel| Attribution::Client(vec![channel], None);
        match self {
            RequestOrigin::Response(id) => {
                pending.channel(*id).map_or(Attribution::Nobody, certain)
            }
            // A client that sees its task need input asks for the result, to be given the input
            // request.
            RequestOrigin::Task(task) => {
                let channel = pending.waiting_for_task(task);
                channel.map_or(Attribution::Undecided(Vec::new()), certain)
            }
            RequestOrigin::CallBefore(next, arrived) => among_calls(pending, *next, *arrived),
            RequestOrigin::Unknown => Attribution::Nobody,
        }
    }
}

fn among_calls(pending: &PendingRequests, next: UpstreamId, arrived: Instant) -> Attribution {
    let calls = pending.calls_before(next);
    let Some((newest, older)) = calls.split_last() else {
        return Attribution::Nobody;
    };
    let client = newest.preferences.session_id;
    let is_same =
        |call: &Arc<CallChannel>| client.is_some() && call.preferences.session_id == client;
    match pending.abandoned_origin(client, next, arrived) {
        // An abandoned call may never be answered, so waiting would not settle it.
        AbandonedOrigin::Likely => Attribution::MaybeAbandoned,
        _ if !older.iter().all(is_same) => Attribution::Undecided(calls),
        AbandonedOrigin::Unlikely(warning) => Attribution::Client(calls, Some(warning)),
        AbandonedOrigin::Impossible => Attribution::Client(calls, None),
    }
}
