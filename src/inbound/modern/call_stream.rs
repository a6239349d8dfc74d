//! A running call as a modern client sees it: an input request ends the client's request with
//! `input_required`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;

use super::checks::supported_versions;
use super::parked_calls::{ParkedCalls, ResumableCall};
use super::request_state::{RequestBinding, RequestState};
use crate::catalog::EndpointId;
use crate::gateway::{CallEvent, CallResult, Caller, Gateway, as_request};
use crate::inbound::frames::{ClientFrame, ClientReply};
use crate::notifications::{ClientPreferences, InputRequest};
use crate::protocol::{ClientCapabilities, Era, Key, Level, Method, Object, Raw, ResultType, meta};

/// Turns a call's events into frames for one request of a modern client. A resumed call gets a new
/// stream, whose gateway and endpoint may belong to a later configuration than the call's.
pub struct ModernCallStream {
    pub gateway: Arc<Gateway>,
    pub parked_calls: Arc<ParkedCalls>,
    /// The call, or `None` once it has ended or been parked.
    pub call: Option<ResumableCall>,
    pub id: Raw,
    pub endpoint: EndpointId,
    pub binding: RequestBinding,
    pub progress_token: Option<Raw>,
    pub preferences: ClientPreferences,
}

impl ModernCallStream {
    fn notification(&self, method: Method, mut params: Object) -> Option<ClientFrame> {
        match method {
            Method::Progress => params.set(meta::PROGRESS_TOKEN, self.progress_token.clone()?),
            Method::Log if Level::admits(self.preferences.log_level, &params) => {}
            _ => return None,
        }
        Some(ClientFrame::notification(method, &params))
    }

    fn can_request_input(&self, input: &InputRequest) -> bool {
        let needed = ClientCapabilities::needed_for(input.method, &input.params);
        self.binding.method.allows_input_required()
            && needed.is_some_and(|needed| self.preferences.capabilities.has(needed))
    }

    /// Parks the call and returns the `input_required` result. If the user has too many parked
    /// calls, fails the input requests and returns the call.
    fn park(&self, call: ResumableCall) -> Result<ClientReply, Box<ResumableCall>> {
        let caller = call.running.caller.clone();
        let mut requests = Object::new();
        for (key, input) in &call.input_requests {
            let request = as_request(input.method, input.params.to_raw());
            requests.push(Key::new(key), request);
        }
        let parked_id = self.parked_calls.park(call)?;
        let state = self.seal(&caller, RequestState::Parked(parked_id));
        let result = Object::new()
            .with(ResultType::MEMBER, ResultType::INPUT_REQUIRED)
            .with("inputRequests", requests.to_raw())
            .with("requestState", state);
        Ok(ClientReply::ok(&self.id, self.adapt_result(result)))
    }

    fn reply(&self, caller: &Caller, outcome: CallResult) -> ClientReply {
        let mut result = match outcome {
            Ok(result) => result,
            Err(failure) => {
                return ClientReply::failure(&self.id, self.binding.method, Era::Modern, failure);
            }
        };
        if let Some(state) = result.get_non_null("requestState")
            && ResultType::of(&result) == ResultType::InputRequired
        {
            let sealed = self.seal(caller, RequestState::Server(state.clone()));
            result.set("requestState", sealed);
        }
        ClientReply::ok(&self.id, self.adapt_result(result))
    }

    fn seal(&self, caller: &Caller, state: RequestState) -> Raw {
        let (sealer, user) = (&self.gateway.sealer, &caller.principal.user);
        let endpoint = self.gateway.endpoint_name(self.endpoint);
        self.binding.seal(sealer, user, endpoint, state)
    }

    /// Adds the members that the modern revision requires of a result.
    fn adapt_result(&self, mut result: Object) -> Object {
        let method = self.binding.method;
        if method == Method::Discover {
            result.set("supportedVersions", supported_versions());
        }
        if ResultType::of(&result) == ResultType::Complete {
            result.set(ResultType::MEMBER, ResultType::COMPLETE);
            if method.is_cacheable() {
                add_cache_hints(&mut result, self.gateway.authenticator.is_some());
            }
        }
        meta::set_server_info(&mut result);
        result
    }
}

/// Fills in `ttlMs` and `cacheScope`. With `auth` every result is private, since policy makes even
/// a server's public result depend on the user.
fn add_cache_hints(result: &mut Object, has_users: bool) {
    if result.get("ttlMs").and_then(Raw::parse::<u64>).is_none() {
        result.set("ttlMs", Raw::literal("0"));
    }
    let scope = result.get("cacheScope");
    if has_users || !scope.is_some_and(|scope| scope.is("\"public\"")) {
        result.set("cacheScope", Raw::literal("\"private\""));
    }
}

impl Stream for ModernCallStream {
    type Item = ClientFrame;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<ClientFrame>> {
        let Some(mut call) = self.call.take() else {
            return Poll::Ready(None);
        };
        let polled = loop {
            match call.running.poll_event(cx) {
                Poll::Ready(CallEvent::Notification(method, params)) => {
                    if let Some(frame) = self.notification(method, params) {
                        break Poll::Ready(Some(frame));
                    }
                }
                Poll::Ready(CallEvent::InputRequest(input)) if self.can_request_input(&input) => {
                    call.add(input)
                }
                Poll::Ready(CallEvent::InputRequest(_)) => {}
                Poll::Ready(CallEvent::Done(outcome)) => {
                    let reply = self.reply(&call.running.caller, outcome);
                    return Poll::Ready(Some(ClientFrame::Reply(reply)));
                }
                Poll::Pending => {
                    call.input_requests
                        .retain(|(_, input)| !input.answer.is_closed());
                    if call.input_requests.is_empty() {
                        break Poll::Pending;
                    }
                    match self.park(call) {
                        Ok(reply) => return Poll::Ready(Some(ClientFrame::Reply(reply))),
                        Err(refused) => call = *refused,
                    }
                }
            }
        };
        self.call = Some(call);
        polled
    }
}
