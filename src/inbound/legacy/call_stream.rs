//! A running call as a legacy client sees it: input requests are JSON-RPC requests on the call's
//! own stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use crate::gateway::{Call, CallEvent, CallStream};
use crate::inbound::frames::{ClientFrame, ClientReply};
use crate::inbound::peer::ClientContext;
use crate::inbound::pending_inputs::{InputRequestId, PendingInputs};
use crate::notifications::InputRequest;
use crate::protocol::{
    Era, Method, Object, Raw, ResultType, Revision, content, input_request, meta, write,
};

/// Turns a call's events into frames for a legacy client.
pub struct LegacyCallStream {
    pending_inputs: Arc<PendingInputs>,
    call: CallStream,
    id: Raw,
    method: Method,
    revision: Revision,
    progress_token: Option<Raw>,
    /// The ids of the input requests sent on this stream, each with whether it may belong to
    /// another call. One that may is left pending when this call ends.
    open_inputs: Vec<(InputRequestId, bool)>,
    /// The last progress value that was sent.
    last_progress: f64,
    /// Whether an input request has been sent since.
    is_new_round: bool,
    is_done: bool,
    /// The reply, held back until the pending input requests have been cancelled.
    reply: Option<ClientReply>,
}

impl LegacyCallStream {
    /// Starts the call.
    pub fn start(
        pending_inputs: Arc<PendingInputs>,
        peer: &ClientContext,
        call: Call,
        id: &Raw,
        progress_token: Option<Raw>,
    ) -> Self {
        LegacyCallStream {
            pending_inputs,
            id: id.clone(),
            method: call.method,
            call: CallStream::start(peer.gateway, call),
            revision: peer.legacy_revision(),
            progress_token,
            open_inputs: Vec::new(),
            last_progress: f64::MIN,
            is_new_round: false,
            is_done: false,
            reply: None,
        }
    }

    fn send_input_request(&mut self, request: InputRequest) -> ClientFrame {
        let (method, mut params) = (request.method, request.params);
        let fit = |id| input_request::downgrade(method, &mut params, self.revision, id);
        let owner = self.call.caller.principal.clone();
        let guard = self.pending_inputs.open(owner, request.answer, fit);
        self.open_inputs.push((guard.id, request.is_ambiguous));
        self.is_new_round = true;
        let message = write::request(guard.id.0, method, &params, &Object::new(), &[]);
        ClientFrame::InputRequest(message, guard)
    }

    /// Returns the id of an input request that the client need no longer answer, if there is one.
    fn next_withdrawn(&mut self, cx: &mut Context) -> Option<InputRequestId> {
        let mut withdrawn = None;
        self.open_inputs.retain(|&(id, is_ambiguous)| {
            if withdrawn.is_some() {
                return true;
            } else if self.is_done && is_ambiguous {
                return false;
            }
            let polled = self.pending_inputs.poll_withdrawn(id, cx);
            if polled == Poll::Ready(true) || self.is_done && self.pending_inputs.close(id) {
                withdrawn = Some(id);
            }
            polled.is_pending() && withdrawn.is_none()
        });
        withdrawn
    }

    /// Whether to pass a progress notification on. A modern server counts from the start in each
    /// round, but the progress of one legacy request must increase.
    fn should_send_progress(&mut self, params: &Object) -> bool {
        let progress = params.get("progress").and_then(Raw::parse);
        let progress = progress.unwrap_or(f64::MIN);
        if self.is_new_round && progress <= self.last_progress {
            return false;
        }
        (self.last_progress, self.is_new_round) = (progress, false);
        true
    }

    /// Removes a result's modern members, and converts content that the client's revision lacks.
    fn adapt_result(&self, mut result: Object) -> Object {
        if self.method == Method::Initialize {
            result.set("protocolVersion", Raw::of(self.revision.as_str()));
            result.set("serverInfo", meta::TRUNKLINE);
        }
        if result.remove(ResultType::MEMBER).is_some() {
            meta::remove_from(&mut result, meta::SERVER_INFO);
            if self.method.is_cacheable() {
                result.remove("ttlMs");
                result.remove("cacheScope");
            }
        }
        content::downgrade(self.method, &mut result, self.revision);
        result
    }
}

impl Stream for LegacyCallStream {
    type Item = ClientFrame;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<ClientFrame>> {
        loop {
            if let Some(id) = self.next_withdrawn(cx) {
                let params = Object::new().with("requestId", Raw::of(&id.0));
                return Poll::Ready(Some(ClientFrame::notification(Method::Cancelled, &params)));
            } else if self.is_done {
                return Poll::Ready(self.reply.take().map(ClientFrame::Reply));
            }
            match ready!(self.call.poll_event(cx)) {
                CallEvent::Notification(Method::Progress, params)
                    if !self.should_send_progress(&params) => {}
                CallEvent::Notification(method, mut params) => {
                    if let (Method::Progress, Some(token)) = (method, &self.progress_token) {
                        params.set(meta::PROGRESS_TOKEN, token.clone());
                    }
                    return Poll::Ready(Some(ClientFrame::notification(method, &params)));
                }
                CallEvent::InputRequest(request) => {
                    return Poll::Ready(Some(self.send_input_request(request)));
                }
                CallEvent::Done(outcome) => {
                    let (id, method) = (&self.id, self.method);
                    let reply = match outcome {
                        Ok(result) => ClientReply::ok(id, self.adapt_result(result)),
                        Err(failure) => ClientReply::failure(id, method, Era::Legacy, failure),
                    };
                    (self.reply, self.is_done) = (Some(reply), true)
                }
            }
        }
    }
}

impl Drop for LegacyCallStream {
    fn drop(&mut self) {
        for &(id, is_ambiguous) in &self.open_inputs {
            if !is_ambiguous {
                self.pending_inputs.close(id);
            }
        }
    }
}
