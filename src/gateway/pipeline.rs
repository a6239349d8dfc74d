//! The path of every call:
//!
//! ```text
//! resolve → limit → authorize → inspect → approve → backend → inspect → cap → observe
//!           └────────────── admission ──────────┘
//! ```
//!
//! The rare steps are boxed, so that they do not enlarge the future of a plain call.

use std::sync::Arc;

use super::Gateway;
use super::backend::Backend;
use super::call::Call;
use super::enforcer::enforce;
use super::failure::{CallResult, Failure};
use super::observe::CallObserver;
use super::stages::memory;
use super::target::Target;
use super::translate::ClientProfile;
use crate::protocol::{Method, Object, Raw, content};

impl Gateway {
    /// Runs a call under an observer, with a meta-tool unwrapped before and wrapped again after.
    pub(super) async fn run(self: Arc<Self>, mut call: Call) -> CallResult {
        let is_meta_tool = match self.builtin.unwrap_meta_tool(&mut call) {
            Ok(is_meta_tool) => is_meta_tool,
            Err(tool_error) => {
                let mut observer = CallObserver::of_call(&self.sinks, &mut call);
                observer.begin_audit(&call)?;
                let outcome = Ok(tool_error);
                observer.end(&outcome);
                return outcome;
            }
        };
        let mut observer = CallObserver::of_call(&self.sinks, &mut call);
        let outcome = self.pipeline(&mut call, &mut observer, is_meta_tool).await;
        observer.end(&outcome);
        let outcome = match outcome {
            Err(failure) if !self.inspectors.is_empty() => {
                Err(Box::pin(self.inspectors.inspect_failure(failure)).await)
            }
            outcome => outcome,
        };
        if is_meta_tool {
            return Box::pin(self.builtin.wrap_meta_tool(&call, outcome)).await;
        }
        outcome
    }

    async fn pipeline(
        &self,
        call: &mut Call,
        observer: &mut CallObserver<'_>,
        is_via_meta_tool: bool,
    ) -> CallResult {
        if let Some(answer) = self.responder.answer(call) {
            return answer.await;
        }
        observer.begin_audit(call)?;
        let _reservation = memory::reserve_call(call)?;

        // Resolve the name to a target.
        let mut target = self.resolver.resolve(call, observer).await?;
        if target.route.is_sign_in {
            return Box::pin(self.authenticate(call, &target, observer)).await;
        }
        // A client keeps the model from calling an MCP App's own tools. It cannot do that when the
        // tool's name is a meta-tool's argument, so the gateway does.
        if is_via_meta_tool && target.tool().is_some_and(|tool| tool.is_for_app_only) {
            return Err(target.not_found_error());
        }

        // Limit, authorize, inspect and approve. Nothing is sent unless every gate agrees.
        let mut admitted = enforce(self, call, &mut target, observer).await?;
        if self.audit.is_some() && self.may_have_effects(call, &target) {
            Box::pin(observer.audit_sent()).await?;
        }

        // Call the backend, and inspect what it sends back.
        let (backend, inspectors) = (self.backend(target.route.server), &self.inspectors);
        let reply = if !inspectors.is_empty()
            && let Some(pattern) = target.pattern_target(self.layout())
        {
            Box::pin(inspectors.call_inspected(backend, call, &target, pattern, observer)).await
        } else {
            backend.call(call, &target).await
        };
        admitted.release().await;
        observer.resume();
        if let Ok(reply) = &reply {
            observer.note(|record| record.result_bytes = Some(reply.size()));
        }

        // Cap the result.
        let cap = self
            .caps
            .cap_for(&call.caller, Some(target.route.server), target.tool());
        if memory::is_large(&reply) {
            let user = &call.caller.principal.user;
            let finish = |reply, cap| backend.finish(call, &target, reply, cap);
            return Box::pin(memory::hold_large_result(user, reply, cap, finish)).await;
        }
        backend.finish(call, &target, reply, cap).await
    }

    /// Whether it calls a server's tool that does not declare itself read-only.
    fn may_have_effects(&self, call: &Call, target: &Target) -> bool {
        call.method == Method::CallTool
            && target.pattern_target(self.layout()).is_some()
            && !target.is_read_only()
    }

    /// Answers `<server>__authenticate`. It passes no gate, since it runs nothing.
    async fn authenticate(
        &self,
        call: &Call,
        target: &Target,
        observer: &mut CallObserver<'_>,
    ) -> CallResult {
        let server = target.route.server;
        observer.set_route(&target.route);
        observer.pause();
        let listed = self.backend(server).ensure_listed(call).await;
        observer.resume();
        match listed {
            Ok(()) => {
                let name = self.layout().server_name(server);
                let text =
                    format!("Connected: the tools of `{name}` are now listed for this user.");
                Ok(Object::new().with("content", Raw::array([content::text(&text)])))
            }
            // The sign-in URL is this tool's normal result, so it is not an error.
            Err(failure @ Failure::SignIn { .. }) => {
                let failure = self.inspectors.inspect_failure(failure).await;
                let format = ClientProfile::of(&call.caller).format;
                let (_, outcome) = failure.into_answer(Method::CallTool, format);
                let mut result = outcome.unwrap_or_default();
                result.remove("isError");
                Ok(result)
            }
            Err(failure) => Err(failure),
        }
    }
}
