//! Routing each message from a server to its request, call or listeners. Where that is not certain,
//! nobody gets it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::connection::Connection;
use crate::identity::Principal;
use crate::notifications::{Audience, CallChannel, Notification};
use crate::outbound::context::Topic;
use crate::outbound::decode::{self, Decoded, Frame, UnreadableFrame};
use crate::outbound::error::{Symptom, UpstreamError};
use crate::outbound::request::UpstreamId;
use crate::outbound::transport::{FrameSink, StreamRequestId};
use crate::overload::ReceiveReservation;
use crate::protocol::{Era, Level, Message, Method, Object, Outcome, Raw, RpcError, code, meta};
use crate::spool::Collected;

impl FrameSink for Connection {
    async fn on_frame(self: &Arc<Self>, frame: Frame, stream: StreamRequestId) -> bool {
        if let Some(tap) = &self.server().tap {
            tap.note_frame(&frame);
        }
        // Wait for memory to decode it in. An HTTP response has done so as it arrived.
        if let (Ok(Collected::Memory(bytes)), None) = (&frame, stream) {
            ReceiveReservation::wait_for(bytes.len(), &self.server().name).await;
        }
        match decode::decode(frame).await {
            Decoded::One(message) => self.dispatch(message, stream),
            Decoded::Batch(messages) => {
                let messages = messages.iter().map(decode::in_memory);
                messages.fold(false, |is_answered, one| {
                    self.dispatch(one, stream) | is_answered
                })
            }
        }
    }

    fn on_error_response(&self, id: UpstreamId, error: RpcError) {
        self.pending.answer(id, Ok(Err(error)));
    }

    fn mark_sent(&self, id: UpstreamId, is_sent: bool) -> bool {
        self.pending.mark_sent(id, is_sent)
    }

    fn on_close(&self, cause: String) {
        self.close(&UpstreamError::closed(cause));
    }

    fn on_process_exit(&self, cause: String) {
        let (instance, server) = (&self.instance, self.server());
        let with_stderr = format!("{cause}{}", instance.stderr_clause());
        let has_served_many = server.has_users()
            && instance.owner.get().is_none()
            && self.has_user_request.load(Ordering::Relaxed);
        if !has_served_many {
            return self.on_close(with_stderr);
        }
        // Callers see the cause, and the lines may be about other users' calls.
        let server = &*server.name;
        tracing::warn!(server, cause = with_stderr, "a shared process ended");
        self.on_close(cause);
    }
}

impl Connection {
    /// Routes one message. Returns whether it answered the request of `stream`.
    fn dispatch(
        self: &Arc<Self>,
        message: Result<Message, UnreadableFrame>,
        stream: StreamRequestId,
    ) -> bool {
        match message {
            Err(frame) => return self.on_unreadable(&frame, stream),
            Ok(Message::Response { id, outcome }) => return self.on_response(&id, outcome, stream),
            Ok(Message::Request(request)) => self.on_request(request, stream),
            Ok(Message::Notification { method, params }) => {
                self.on_notification(method, params, stream)
            }
        }
        false
    }

    fn on_response(&self, id: &Raw, outcome: Outcome, stream: StreamRequestId) -> bool {
        let id = our_id(id);
        let Some(request) = stream.or(id) else {
            self.on_response_without_id(outcome.err());
            return false;
        };
        let answer = if id.is_some_and(|id| id != request) {
            Err(unreadable("it answered with the id of another request"))
        } else if let Ok(Err(wide)) = outcome.as_ref().map(Object::check_member_count) {
            Err(unreadable(format!("in its answer, {wide}")))
        } else {
            Ok(outcome)
        };
        self.pending.answer(request, answer) && stream.is_some()
    }

    fn on_response_without_id(&self, error: Option<RpcError>) {
        let (server, said) = (self.server(), error.as_ref().map(RpcError::to_string));
        let said = said.map(|said| server.masked_excerpt(&said));
        // Other errors without an id may be about a notification.
        let could_not_read = error.is_some_and(|error| error.code() == code::PARSE_ERROR);
        if could_not_read && let Some(id) = self.pending.only_request() {
            let cause = format!("it answered with {}", said.unwrap_or_default());
            let error = UpstreamError::maybe_ran(cause);
            self.pending.answer(id, Err(error));
        } else {
            let server = &*server.name;
            tracing::warn!(server, said, "an answer belongs to no request");
        }
    }

    fn on_unreadable(&self, frame: &UnreadableFrame, stream: StreamRequestId) -> bool {
        let server = self.server();
        if frame.was_meant_as_answer(stream.is_some()) {
            let why = server.masked_excerpt(&frame.cause);
            let error = unreadable(format!("its answer could not be read ({why})"));
            let fail = |id| self.pending.answer(id, Err(error.clone()));
            if stream.map_or_else(|| frame.ids().map(UpstreamId).any(fail), fail) {
                return stream.is_some();
            }
        }
        let text = server.masked_excerpt(&String::from_utf8_lossy(&frame.edges));
        let server = &*server.name;
        tracing::debug!(server, text, "skipped output that is no message");
        self.instance.stderr.lock().keep_from_stdout(&frame.edges);
        false
    }

    /// The call that takes a log message: that of its stream, or on a user's own instance, where
    /// every call is theirs, the newest that wants its level.
    fn channel_for_log(&self, stream: StreamRequestId, log: &Object) -> Option<Arc<CallChannel>> {
        let fits = |channel: &Arc<CallChannel>| Level::admits(channel.preferences.log_level, log);
        match stream {
            Some(request) => self.pending.channel(request).filter(fits),
            None if self.instance.owner.get().is_some() => self.pending.newest(fits),
            None => None,
        }
    }

    fn on_notification(&self, method: Method, params: Object, stream: StreamRequestId) {
        if let Err(wide) = params.check_member_count() {
            let server = &*self.server().config.name;
            return tracing::warn!(server, cause = %wide, "a notification was dropped");
        }
        let of_request = |id: Option<&Raw>| self.pending.channel(id.and_then(our_id).or(stream)?);
        let channel = match method {
            Method::ToolsChanged | Method::PromptsChanged | Method::ResourcesChanged => {
                return self.instance.list_changed(method);
            }
            Method::ResourceUpdated | Method::TaskChanged => {
                if let Some(topic) = Topic::of_notification(method, &params) {
                    let notification = self.notification(method, params);
                    self.instance.topics.post(&topic, &notification);
                }
                return;
            }
            Method::Cancelled => return self.on_cancelled(&params),
            Method::Progress => {
                self.liveness.note_alive();
                let token = params.get(meta::PROGRESS_TOKEN);
                match (of_request(token), token.and_then(our_id)) {
                    (None, Some(request)) => return self.on_task_progress(request, params),
                    (channel, _) => channel.filter(|channel| channel.preferences.progress),
                }
            }
            Method::Acknowledged => {
                let own_meta = params.object("_meta").unwrap_or_default();
                of_request(own_meta.get(meta::SUBSCRIPTION_ID))
            }
            Method::Log => self.channel_for_log(stream, &params),
            Method::ElicitationComplete => stream.and_then(|id| self.pending.channel(id)),
            // A task outlasts the stream of the request that made it.
            Method::TaskStatus => return self.notify_owner(method, params),
            _ => return,
        };
        match channel {
            Some(channel) => self.notify_call(&channel, method, params),
            None if stream.is_none() && method != Method::Progress => {
                self.notify_owner(method, params)
            }
            None => {}
        }
    }

    fn on_task_progress(&self, request: UpstreamId, params: Object) {
        match self.instance.tasks.audience(request) {
            Some((_, Some(target))) => {
                let params = params.with(meta::PROGRESS_TOKEN, target.progress_token);
                self.broadcast(&target.session, Method::Progress, params);
            }
            Some((Some(channel), None)) if channel.preferences.progress => {
                self.notify_call(&channel, Method::Progress, params)
            }
            _ => {}
        }
    }

    fn notify_call(&self, channel: &CallChannel, method: Method, params: Object) {
        if !channel.notify(method, params) {
            self.server().metrics().dropped_messages.inc();
        }
    }

    fn notify_owner(&self, method: Method, params: Object) {
        if let Some(owner) = self.instance.owner.get() {
            self.broadcast(owner, method, params);
        }
    }

    fn broadcast(&self, to: &Principal, method: Method, params: Object) {
        let hub = self.server().hub();
        hub.broadcast(Audience::Only(to), &self.notification(method, params));
    }

    fn notification(&self, method: Method, params: Object) -> Notification {
        Notification {
            server: self.server().id,
            method,
            params,
        }
    }

    /// Handles `notifications/cancelled`, with which a legacy server withdraws its own request and
    /// a modern one ends a subscription.
    fn on_cancelled(&self, params: &Object) {
        let Some(id) = params.get("requestId") else {
            return;
        };
        if self.era() == Era::Legacy {
            let mut open = self.input_requests.lock();
            if let Some(withdrawn) = id.bytes().and_then(|id| open.remove(id)) {
                withdrawn.cancel();
            }
        } else if let Some(id) = our_id(id) {
            let error = UpstreamError::maybe_ran("it cancelled the request");
            self.pending.answer(id, Err(error));
        }
    }
}

fn unreadable(cause: impl Into<String>) -> UpstreamError {
    UpstreamError::maybe_ran(cause).with_symptom(Symptom::UnreadableAnswer)
}

/// Reads an id that the gateway gave. Some servers return a numeric id as a string.
fn our_id(id: &Raw) -> Option<UpstreamId> {
    id.json()?.trim_matches('"').parse().ok().map(UpstreamId)
}
