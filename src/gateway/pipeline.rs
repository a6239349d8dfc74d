//! The path of every call: resolve, decide, send, finish, record.

use std::sync::Arc;

use super::record::Record;
use super::resolve::Target;
use super::{Call, Failure, Gateway};
use crate::policy::Decision;
use crate::protocol::{Method, Object, RpcError, code};

impl Gateway {
    pub(super) async fn run(self: Arc<Self>, mut call: Call) -> Result<Object, Failure> {
        let mut record = Record::begin(&self, call.method);
        let outcome = self.pass(&mut call, &mut record).await;
        record.end(&outcome);
        outcome
    }

    async fn pass(&self, call: &mut Call, record: &mut Record<'_>) -> Result<Object, Failure> {
        if let Some(answer) = self.describe(call) {
            return answer.await;
        }
        let target = self.resolve(call, record).await?;
        record.aim(&target.route);
        self.decide(&call.caller, call.method, &target)?;
        check_mirrors(call, &target)?;
        target.address(call);

        record.pause();
        let sent = self.send(call, &target).await;
        record.resume();
        self.finish(call, &target, sent?).await
    }

    /// Applies the decision that also made the listing. Nothing has been sent before this.
    pub(super) fn decide(
        &self,
        caller: &super::Caller,
        method: Method,
        target: &Target,
    ) -> Result<(), Failure> {
        let (route, metrics) = (&target.route, &self.services.metrics);
        let (counter, failure) = match &route.decision {
            Decision::Allow => {
                metrics.allowed.inc();
                return Ok(());
            }
            Decision::Deny(reason) => (
                &metrics.denied,
                Failure::Denied {
                    reason: reason.clone(),
                },
            ),
            Decision::Hide => (
                &metrics.hidden,
                Failure::unknown(target.list, &target.asked_as),
            ),
        };
        counter.inc();
        let (user, server) = (&*caller.who.user, self.layout().server_name(route.server));
        let tool = route.tool.is_some().then_some(&*route.original);
        tracing::info!(
            user,
            server,
            tool,
            method = method.as_str(),
            "refused by policy"
        );
        Err(failure)
    }
}

/// What a load balancer may have routed by must be what the server will act on.
fn check_mirrors(call: &Call, target: &Target) -> Result<(), Failure> {
    let (Some(sent), Some(tool)) = (&call.mirrored, &target.route.tool) else {
        return Ok(());
    };
    for mirror in &tool.mirrors {
        let values = sent
            .iter()
            .filter(|(name, _)| *name == mirror.header)
            .map(|(_, value)| value);
        if !mirror.agrees(call.params.get("arguments"), values) {
            let message = format!(
                "Header mismatch: `{}` must be present exactly when its argument is, and equal it",
                mirror.header
            );
            return Err(RpcError::new(code::HEADER_MISMATCH, message).into());
        }
    }
    Ok(())
}
