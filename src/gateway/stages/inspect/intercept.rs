//! Inspecting what a server sends while a call runs. The server gets a channel of its own for that,
//! so the gateway's confirmation, which is asked on the client's, can never reach an inspector.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::json;

use super::Inspectors;
use super::inspector::{CallInfo, Inspection, Interest, ServerText};
use crate::gateway::backend::Backend;
use crate::gateway::call::{Call, Relay};
use crate::gateway::failure::CallResult;
use crate::gateway::observe::CallObserver;
use crate::gateway::target::Target;
use crate::notifications::{CallChannel, ChannelEvent, ClientPreferences, InputRequest};
use crate::policy::PatternTarget;
use crate::protocol::{ClientCapabilities, RpcError, code};

impl Inspectors {
    /// Calls a backend, with everything that it sends back put before the inspectors.
    pub async fn call_inspected(
        &self,
        backend: impl Backend,
        call: &mut Call,
        target: &Target,
        pattern: PatternTarget<'_>,
        observer: &mut CallObserver<'_>,
    ) -> CallResult {
        // The backend changes the call from round to round.
        let original = call.clone();
        let info = CallInfo::new(&original, pattern);
        let any =
            |needs: fn(Interest) -> bool| self.all.iter().any(|one| needs(one.interest(info)));
        if !any(|interest| interest.intercepts) {
            return backend.call(call, target).await;
        }

        let client = &original.channel;
        let answerable = ClientCapabilities::ELICITATION
            | ClientCapabilities::ALL_SAMPLING
            | ClientCapabilities::ROOTS;
        let answerable = answerable.only_if(any(|interest| interest.answers_input_requests));
        let drops_logs = any(|interest| interest.drops_logs);
        let server = CallChannel::new(ClientPreferences {
            capabilities: client.preferences.capabilities | answerable,
            log_level: client.preferences.log_level.filter(|_| !drops_logs),
            ..client.preferences
        });
        (call.channel, call.relay) = (server.clone(), Relay::Nothing);
        let sending = backend.call(call, target);
        let reply = self.forward_events(info, &server, sending).await;
        let info = CallInfo::new(call, pattern);
        self.inspect_reply(info, reply, observer).await
    }

    /// Passes events from the server's channel to the client's until `sending` is done.
    async fn forward_events<T>(
        &self,
        info: CallInfo<'_>,
        server: &Arc<CallChannel>,
        sending: impl Future<Output = T>,
    ) -> T {
        let next_event = || poll_fn(|cx| server.poll_event(cx));
        let notify = async |method, params| {
            let params = self.inspect_notification(info.target.server, method, params);
            if let Some(params) = params.await
                && !info.call.channel.notify(method, params)
            {
                self.metrics.dropped_messages.inc();
            }
        };
        let (mut sending, mut input_requests) = (pin!(sending), FuturesUnordered::new());
        let reply = loop {
            tokio::select! {
                reply = &mut sending => break reply,
                event = next_event() => match event {
                    ChannelEvent::Notification(method, params) => notify(method, params).await,
                    ChannelEvent::InputRequest(request) => {
                        input_requests.push(self.forward_input_request(info, request))
                    }
                },
                Some(()) = input_requests.next() => {}
            }
        };
        // The notifications that came before the reply are passed on before it.
        while let Some(event) = next_event().now_or_never() {
            if let ChannelEvent::Notification(method, params) = event {
                notify(method, params).await;
            }
        }
        reply
    }

    /// Has an input request answered by an inspector or the client, unless the server withdraws it.
    async fn forward_input_request(&self, info: CallInfo<'_>, mut request: InputRequest) {
        let (client, method, is_ambiguous) =
            (&info.call.channel, request.method, request.is_ambiguous);
        let audit = |label: &Arc<str>, inspection: &Inspection| {
            let decision = match inspection {
                Inspection::Skip => return,
                Inspection::Allow | Inspection::Rewritten => "allow",
                Inspection::Replace(_) => "answer",
                Inspection::Deny(_) | Inspection::Unreadable(_) => "deny",
            };
            if let Some(audit) = &self.audit {
                let (user, target) = (&info.call.caller.identity.name, info.target);
                let line = json!({"user": user, "server": target.server, "tool": target.tool, "method": method.as_str(), "decision": decision, "rule": label});
                audit.write("question", line);
            }
        };
        let decide = async {
            let mut params = request.params;
            let text = ServerText::InputRequest {
                info,
                method,
                params: &mut params,
                is_ambiguous,
            };
            match self.inspect_output(info.target.server, text, audit).await {
                Ok(None) => {}
                Ok(Some(answer)) => return Some(Ok(answer)),
                Err(reason) => {
                    let why = reason.as_deref().unwrap_or("a hook refused the question");
                    let message = format!("Denied by policy: {why}");
                    return Some(Err(RpcError::invalid_request(message)));
                }
            }
            let needed = ClientCapabilities::needed_for(method, &params)?;
            if !client.preferences.capabilities.has(needed) {
                let message = format!("The client does not support {}.", needed.name());
                return Some(Err(RpcError::new(code::METHOD_NOT_FOUND, message)));
            }
            let answer = client.request_input(request.server, method, params, is_ambiguous);
            answer.await.ok()
        };
        let outcome = tokio::select! {
            outcome = decide => outcome,
            () = request.answer.closed() => None,
        };
        if let Some(outcome) = outcome {
            // The server may have withdrawn the request meanwhile.
            let _ = request.answer.send(outcome);
        }
    }
}
