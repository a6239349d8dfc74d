//! Finding the owner of each message from a server. Where that is not certain, nobody gets it.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::decode::{self, Decoded, Frame, Garbage};
use super::fault::Fault;
use super::topics::Topic;
use crate::notices::{Audience, Channel, Notice};
use crate::protocol::{
    ClientCapabilities, Era, Level, Message, Method, Object, Outcome, Raw, Request, RpcError, code,
    meta, write,
};

/// The request on whose HTTP response a message arrived, if it did.
pub type Stream = Option<u64>;

impl Connection {
    /// Returns whether the frame settled the request of `stream`.
    pub async fn receive(self: &Arc<Self>, frame: Frame, stream: Stream) -> bool {
        self.dispatch(decode::decode(frame).await, stream)
    }

    fn dispatch(self: &Arc<Self>, decoded: Decoded, stream: Stream) -> bool {
        match decoded {
            Decoded::One(Message::Response { id, outcome }) => {
                return self.on_response(&id, outcome, stream);
            }
            Decoded::Garbage(garbage) => return self.on_garbage(&garbage, stream),
            Decoded::Batch(messages) => {
                let settled = messages
                    .iter()
                    .filter(|one| self.dispatch(decode::in_memory(one), stream));
                return settled.count() > 0;
            }
            Decoded::One(Message::Request(request)) => self.on_request(request, stream),
            Decoded::One(Message::Notification { method, params }) => {
                self.on_notification(method, params, stream)
            }
        }
        false
    }

    fn on_response(&self, id: &Raw, outcome: Outcome, stream: Stream) -> bool {
        match (stream, our_id(id)) {
            (Some(request), Some(id)) if id != request => self.board.answer(
                request,
                Err(Fault::maybe_ran(
                    "it answered with the id of another request",
                )),
            ),
            (Some(request), _) => self.board.answer(request, Ok(outcome)),
            (None, Some(id)) => {
                self.board.answer(id, Ok(outcome));
                false
            }
            (None, None) => {
                let said = outcome
                    .err()
                    .map(|error| self.entry().quote(&error.to_string()));
                tracing::warn!(
                    server = &*self.entry().name,
                    said,
                    "an answer belongs to no request"
                );
                false
            }
        }
    }

    fn on_garbage(&self, garbage: &Garbage, stream: Stream) -> bool {
        let entry = self.entry();
        if garbage.was_meant_as_message() {
            let cause = format!(
                "its answer could not be read ({})",
                entry.quote(&garbage.cause)
            );
            let fail = |id| self.board.answer(id, Err(Fault::maybe_ran(&cause)));
            if stream.map_or_else(|| garbage.ids().any(fail), fail) {
                return stream.is_some();
            }
        }
        let text = entry.quote(&String::from_utf8_lossy(&garbage.edges));
        tracing::debug!(
            server = &*entry.name,
            text,
            "skipped output that is no message"
        );
        false
    }

    fn on_request(self: &Arc<Self>, request: Request, stream: Stream) {
        let asked = match ClientCapabilities::needed_for(request.method, &request.params) {
            _ if request.method == Method::Ping => Err(Ok(Object::new())),
            Some(needed) => self.client_to_ask(needed, stream).map_err(Err),
            None => Err(Err(request.method_not_found())),
        };
        let Request {
            id, method, params, ..
        } = request;
        let answered = match asked {
            Ok(channel) => channel.ask(self.entry().name.clone(), method, params),
            Err(outcome) => return self.send_later(ready(Some(write::response(&id, &outcome)))),
        };
        let (key, withdrawn) = (
            id.bytes().cloned().unwrap_or_default(),
            CancellationToken::new(),
        );
        self.questions.lock().insert(key.clone(), withdrawn.clone());
        let connection = Arc::downgrade(self);
        let forget = scopeguard::guard(key, move |key| {
            connection
                .upgrade()
                .and_then(|connection| connection.questions.lock().remove(&key));
        });
        self.send_later(async move {
            let _forget = forget;
            let answer = withdrawn.run_until_cancelled(answered).await?;
            let outcome =
                answer.unwrap_or_else(|_| Err(RpcError::internal("The client gave no answer.")));
            Some(write::response(&id, &outcome))
        });
    }

    fn client_to_ask(
        &self,
        needed: ClientCapabilities,
        stream: Stream,
    ) -> Result<Arc<Channel>, RpcError> {
        let refuse = |why: String| RpcError::new(code::METHOD_NOT_FOUND, why);
        let feature = needed.name();
        if !self.entry().features.has(needed) {
            return Err(refuse(format!(
                "This server's `clientFeatures` in the gateway do not include {feature}."
            )));
        }
        let can_answer = |channel: &Channel| channel.wants.capabilities.has(needed);
        if let Some(channel) = self.channel_for(stream, can_answer) {
            return Ok(channel);
        }
        if needed == ClientCapabilities::ROOTS {
            self.inbox.awaits_roots.store(true, Ordering::Relaxed);
        }
        Err(refuse(match (stream, self.inbox.owner.get()) {
            (None, None) => "The gateway cannot tell whose call raised this request.".to_owned(),
            _ => format!("No calling client supports {feature}."),
        }))
    }

    /// The call that a message belongs to: that of its stream, or on a user's own instance, where
    /// every call is theirs, the newest that `fits`.
    fn channel_for(&self, stream: Stream, fits: impl Fn(&Channel) -> bool) -> Option<Arc<Channel>> {
        match stream {
            Some(request) => self.board.channel(request).filter(|channel| fits(channel)),
            None => self.inbox.owner.get().and_then(|_| self.board.newest(fits)),
        }
    }

    fn on_notification(&self, method: Method, params: Object, stream: Stream) {
        let notice = |params| Notice {
            server: self.entry().id,
            method,
            params,
        };
        let of_request = |id: Option<&Raw>| self.board.channel(id.and_then(our_id).or(stream)?);
        let channel = match method {
            Method::ToolsChanged | Method::PromptsChanged | Method::ResourcesChanged => {
                return self.inbox.list_changed(method);
            }
            Method::ResourceUpdated | Method::TaskChanged => {
                let topic = Topic::of_notification(method, &params);
                return topic
                    .iter()
                    .for_each(|topic| self.inbox.topics.post(topic, &notice(params.clone())));
            }
            Method::Cancelled => return self.on_cancelled(&params),
            Method::Progress => of_request(params.get(meta::PROGRESS_TOKEN))
                .filter(|channel| channel.wants.progress),
            Method::Acknowledged => of_request(
                params
                    .object("_meta")
                    .unwrap_or_default()
                    .get(meta::SUBSCRIPTION_ID),
            ),
            Method::Log => self.channel_for(stream, |channel| {
                Level::admits(channel.wants.log_level, &params)
            }),
            Method::ElicitationComplete | Method::TaskStatus => {
                stream.and_then(|id| self.board.channel(id))
            }
            _ => return,
        };
        let services = &self.entry().services;
        if let Some(channel) = channel {
            if !channel.notify(method, params) {
                services.metrics.dropped_messages.inc();
            }
        } else if let (None, Some(owner)) = (stream, self.inbox.owner.get()) {
            services
                .hub
                .broadcast(Audience::Only(owner), &notice(params));
        }
    }

    /// A legacy server withdraws its own question with this; a modern one ends a subscription.
    fn on_cancelled(&self, params: &Object) {
        let Some(id) = params.get("requestId") else {
            return;
        };
        if self.era() == Era::Legacy {
            id.bytes()
                .and_then(|id| self.questions.lock().remove(id))
                .inspect(|asked| asked.cancel());
        } else if let Some(id) = our_id(id) {
            self.board
                .answer(id, Err(Fault::maybe_ran("it cancelled the request")));
        }
    }
}

/// Some servers return a numeric id as a string.
fn our_id(id: &Raw) -> Option<u64> {
    id.json()?.trim_matches('"').parse().ok()
}
