//! Showing a call's arguments, and all text that a server wrote, to the inspectors. Everything that
//! comes from a server leaves through `Inspectors::inspect_output`.

mod hooks;
mod inspector;
mod intercept;
mod withhold;

pub use hooks::Hooks;
pub use inspector::Inspector;

use std::sync::Arc;

use crate::gateway::call::Call;
use crate::gateway::failure::{CallResult, Failure, Refusal};
use crate::gateway::observe::CallObserver;
use crate::outbound::UpstreamError;
use crate::policy::{Effect, PatternTarget};
use crate::protocol::{Method, Object, RpcError};
use crate::telemetry::{Audit, Mask, Metrics};
use inspector::{CallInfo, Inspection, ServerText};

/// The inspectors of one configuration, in the order in which they run.
#[derive(derive_more::Constructor)]
pub struct Inspectors {
    all: Vec<Box<dyn Inspector>>,
    mask: Arc<Mask>,
    metrics: Arc<Metrics>,
    audit: Option<Arc<Audit>>,
}

impl Inspectors {
    /// Whether there are none, in which case a call skips this stage.
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Inspects a call on its way in. Returns whether its arguments were rewritten, and so must
    /// pass the rules again.
    pub async fn inspect_call(
        &self,
        call: &mut Call,
        target: PatternTarget<'_>,
        observer: &mut CallObserver<'_>,
    ) -> Result<bool, Failure> {
        let mut was_rewritten = false;
        for inspector in &self.all {
            let inspection = inspector.inspect_call(CallInfo { call, target }).await;
            match inspection.into_replacement() {
                Ok(None) => {}
                Ok(Some(arguments)) => {
                    let arguments = arguments.to_raw();
                    observer.note(|record| record.rewritten_by.push(inspector.label().clone()));
                    observer.set_arguments(Some(&arguments));
                    call.params.set("arguments", arguments);
                    was_rewritten = true;
                }
                Err(reason) => {
                    observer.decided(Effect::Deny, Some(inspector.label()));
                    return Err(Refusal::Denied(reason).into());
                }
            }
        }
        Ok(was_rewritten)
    }

    /// The one exit for text that a server wrote. It runs the inspectors until one stops or
    /// replaces the text, and tells `report` what each found.
    async fn inspect_output(
        &self,
        server: &str,
        mut text: ServerText<'_>,
        mut report: impl FnMut(&Arc<str>, &Inspection),
    ) -> Result<Option<Object>, Option<String>> {
        for inspector in &self.all {
            let inspection = inspector.inspect_output(server, &mut text).await;
            report(inspector.label(), &inspection);
            if let Some(replacement) = inspection.into_replacement()? {
                return Ok(Some(replacement));
            }
        }
        Ok(None)
    }

    /// Whether the inspectors let a text through, perhaps rewritten.
    async fn passes(&self, server: &str, text: ServerText<'_>) -> bool {
        let inspect = || Box::pin(self.inspect_output(server, text, |_, _| {}));
        self.is_empty() || matches!(inspect().await, Ok(None))
    }

    /// Inspects a call's result, or the server's error, which can give away as much.
    async fn inspect_reply(
        &self,
        info: CallInfo<'_>,
        reply: CallResult,
        observer: &mut CallObserver<'_>,
    ) -> CallResult {
        let mut outcome = match reply {
            Ok(result) => Ok(result),
            Err(Failure::Server(error)) => Err(error),
            Err(failure) => return Err(failure),
        };
        let text = ServerText::Outcome(info, &mut outcome);
        let report = |label: &Arc<str>, inspection: &Inspection| match inspection {
            Inspection::Rewritten | Inspection::Replace(_) => {
                observer.note(|record| record.rewritten_by.push(label.clone()))
            }
            Inspection::Deny(_) => observer.decided(Effect::Deny, Some(label)),
            _ => {}
        };
        match self.inspect_output(info.target.server, text, report).await {
            Ok(None) => outcome.map_err(Failure::Server),
            Ok(Some(replacement)) => Ok(replacement),
            Err(reason) => Err(Refusal::ResultDenied(reason).into()),
        }
    }

    /// Inspects a failure's cause.
    pub async fn inspect_failure(&self, mut failure: Failure) -> Failure {
        match &mut failure {
            Failure::Unanswered { server, error } => {
                error.cause = self.inspect_cause(server, error).await
            }
            Failure::SignIn { server, cause, .. } => {
                let summary = "it needs an account";
                *cause = self.inspect_text(server, cause, summary).await
            }
            _ => {}
        }
        failure
    }

    /// Inspects the cause of a server's error, which may quote an HTTP body, stderr or an error.
    pub async fn inspect_cause(&self, server: &str, error: &UpstreamError) -> String {
        let summary = withhold::summary(error);
        self.inspect_text(server, &error.cause, &summary).await
    }

    /// Returns a cause as the inspectors leave it, or `summary` if they stop it.
    async fn inspect_text(&self, server: &str, cause: &str, summary: &str) -> String {
        let mut cause = cause.to_owned();
        if self.passes(server, ServerText::Cause(&mut cause)).await {
            return cause;
        }
        withhold::cause(server, &cause, summary)
    }

    /// Inspects the error of a request that is no call, such as a subscription.
    pub async fn inspect_error(&self, server: &str, mut error: RpcError) -> RpcError {
        if self.passes(server, ServerText::Error(&mut error)).await {
            return error;
        }
        withhold::error(server, &error, &self.mask)
    }

    /// Inspects a notification. Returns `None` if nothing of it may be passed on.
    pub async fn inspect_notification(
        &self,
        server: &str,
        method: Method,
        mut params: Object,
    ) -> Option<Object> {
        let text = ServerText::Notification(&mut params);
        if self.passes(server, text).await {
            return Some(params);
        }
        withhold::notification(method, &params)
    }
}
