//! The gates that need no wait: rules, pins, mirrored headers and limits.

use std::time::Instant;

use super::failure::Refusal;
use super::record::Record;
use super::resolve::Target;
use super::{Call, Caller, Failure, Gateway};
use crate::catalog::{Held, List};
use crate::policy::{self, Effect, Judgement, Permit};
use crate::protocol::{Method, Object, RpcError, code};

impl Gateway {
    /// Completes the ruling that made the listing, now that the arguments are known.
    pub(super) fn judge(
        &self,
        caller: &Caller,
        target: &Target,
        params: &Object,
        record: &mut Record,
    ) -> Result<Judgement, Failure> {
        let judgement = target
            .route
            .ruling
            .decide(&caller.identity, params.present("arguments"));
        record.decided(judgement.effect, judgement.rule.as_ref());
        match judgement.effect {
            Effect::Allow | Effect::Ask => Ok(judgement),
            Effect::Deny => {
                Err(Refusal::Denied(judgement.reason.as_deref().map(str::to_owned)).into())
            }
            Effect::Hide => Err(Failure::unknown(target.list, &target.asked_as)),
        }
    }

    pub(super) fn limit(
        &self,
        caller: &Caller,
        method: Method,
        target: &Target,
        record: &mut Record,
    ) -> Result<Option<Permit>, Failure> {
        // Reading one's own spill is always offered, and a task's call has been counted.
        if target.route.server == self.layout().built_in() || method.is_about_task() {
            return Ok(None);
        }
        let admitted = self
            .limits
            .admit(&caller.who.user, self.subject_of(target), Instant::now());
        admitted.map(Some).map_err(|exceeded| {
            record.decided(Effect::Deny, Some(&exceeded.rule));
            Refusal::Limited(exceeded).into()
        })
    }

    /// The target as patterns name it.
    pub(super) fn subject_of<'a>(&'a self, target: &'a Target) -> policy::Target<'a> {
        let tool = (target.list == List::Tools).then_some(&*target.route.original);
        policy::Target {
            server: self.layout().server_name(target.route.server),
            tool,
        }
    }
}

impl Target {
    pub(super) fn check_pin(&self, record: &mut Record) -> Result<(), Failure> {
        let Some(held) = &self.route.held else {
            return Ok(());
        };
        record.decided(Effect::Deny, Some(&"pin".into()));
        Err(Refusal::Held {
            is_new: matches!(held, Held::New),
        }
        .into())
    }

    /// What a load balancer may have routed by must be what the server will act on.
    pub(super) fn check_mirrors(&self, call: &Call) -> Result<(), Failure> {
        let (Some(sent), Some(tool)) = (&call.mirrored, &self.route.tool) else {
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
}
