//! The path of every call. Nothing is sent until every gate has let it through.

use std::sync::Arc;

use super::record::Record;
use super::send::Relay;
use super::{Call, Failure, Gateway};
use crate::policy::Effect;
use crate::protocol::Object;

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
        record.audit(&call.caller, &call.params, &call.meta)?;
        let target = self.resolve(call, record).await?;
        record.aim(&target.route);

        let mut judgement = self.judge(&call.caller, &target, &call.params, record)?;
        target.check_pin(record)?;
        target.check_mirrors(call)?;
        target.address(call);
        let _permit = self.limit(&call.caller, call.method, &target, record)?;

        record.pause();
        if self.hooks.has_any() && Box::pin(self.hook_call(call, &target, record)).await? {
            judgement = self.judge(&call.caller, &target, &call.params, record)?;
        }
        let was_approved = judgement.effect == Effect::Ask;
        if was_approved {
            Box::pin(self.obtain_approval(call, &target, &judgement, record)).await?;
        }
        let sent = match self.hooks.has_any() {
            true => Box::pin(self.send_hooked(call, &target, was_approved, record)).await,
            false => self.send(call, &target, Relay::after(was_approved)).await,
        };
        record.resume();
        if let Ok(sent) = &sent {
            record.note(|trail| trail.result_bytes = sent.result.size());
        }
        self.finish(call, &target, sent).await
    }
}
