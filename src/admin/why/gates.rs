//! The gates of admission in their explaining mode: rules, pin, limits and hooks.

use std::convert::Infallible;

use super::{ExplanationBuilder, StopKind, WhyContext};
use crate::catalog::{ListKind, PinHold, ServerId, ToolAccess};
use crate::config::{HookPoint, ServerConfig};
use crate::gateway::Gates;
use crate::policy::{Effect, Pattern, PatternTarget};
use crate::protocol::Raw;

/// Notes what each gate would do with a call. It goes on past a refusal, and changes nothing: it
/// counts no call, starts no server, and asks no hook or person.
pub(super) struct Explainer<'a> {
    pub context: &'a WhyContext<'a>,
    pub id: ServerId,
    pub server: &'a ServerConfig,
    pub original: &'a str,
    pub offer: Option<&'a ToolAccess<'a>>,
    pub arguments: Option<&'a Raw>,
    pub builder: &'a mut ExplanationBuilder,
}

impl Gates for Explainer<'_> {
    type Error = Infallible;

    fn acquire_user_permit(&mut self) -> Result<(), Infallible> {
        Ok(())
    }

    async fn authorize(&mut self) -> Result<Effect, Infallible> {
        let effect = self.explain_rules();
        self.explain_pin();
        Ok(effect)
    }

    async fn refresh_listing(&mut self) -> Result<bool, Infallible> {
        Ok(false)
    }

    fn prepare_request(&mut self) -> Result<(), Infallible> {
        Ok(())
    }

    async fn check_limits(&mut self) -> Result<(), Infallible> {
        let (target, builder) = (self.target(), &mut *self.builder);
        let user = &self.context.user_view.user;
        let exceeded = match self.context.gateway {
            Some(gateway) => gateway.exceeded_limit(user, target).await,
            None => Ok(None),
        };
        let exceeded = match exceeded {
            Ok(exceeded) => exceeded,
            Err(error) => {
                let verdict = "a limit cannot be checked for now";
                builder.stop("limit", error.to_string(), StopKind::Temporary, verdict);
                return Ok(());
            }
        };
        let limits = self.context.config.limits.iter();
        for limit in limits.filter(|limit| limit.covers(user, target)) {
            match &exceeded {
                Some(exceeded) if exceeded.rule == limit.label => {
                    let says = format!("{} is used up: {}", limit.label, exceeded.what);
                    let verdict = "a limit is used up for now";
                    builder.stop("limit", says, StopKind::Temporary, verdict)
                }
                _ => builder.pass("limit", format!("{} counts its calls", limit.label)),
            }
        }
        Ok(())
    }

    /// A hook is another's service, so it is named and not asked.
    async fn inspect(&mut self) -> Result<bool, Infallible> {
        let (target, builder) = (self.target(), &mut *self.builder);
        let hooks = self.context.config.hooks.iter();
        for hook in hooks.filter(|hook| covers(&hook.patterns, target)) {
            let what = match hook.on {
                HookPoint::Call => "call",
                HookPoint::Result => "result",
                HookPoint::InputRequest => "questions",
            };
            let says = format!("{} may deny or change its {what}", hook.label);
            builder.pass("hook", says);
        }
        Ok(false)
    }

    /// The rule's explanation has already said who must approve.
    async fn approve(&mut self) -> Result<(), Infallible> {
        Ok(())
    }

    async fn charge(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl<'a> Explainer<'a> {
    pub fn target(&self) -> PatternTarget<'a> {
        PatternTarget::tool(&self.server.name, self.original)
    }

    fn explain_rules(&mut self) -> Effect {
        let (id, original, arguments) = (self.id, self.original, self.arguments);
        let builder = &mut *self.builder;
        let (user, view) = (&self.context.user_view.user, &self.context.user_view.view);
        let route = view.new_route(ListKind::Tools, id, original);
        let decision = route.decision.decide(user, arguments);
        let rule = decision.rule.as_deref().unwrap_or("the default");
        let reason = decision.reason.as_ref();
        let reason = reason.map_or(String::new(), |reason| format!(". {reason}"));
        let decider = describe_rule(rule);
        let mut stop = match decision.effect {
            _ if !route.decision.is_listed() => {
                Some((StopKind::Unlisted, format!("hidden by {decider}")))
            }
            _ if arguments.is_none() && route.decision.reads_arguments() => {
                builder.passes = ", and its arguments decide whether a call is allowed".into();
                None
            }
            Effect::Hide | Effect::Deny => Some((
                StopKind::Refused,
                format!("this call is denied by {decider}{reason}"),
            )),
            effect => {
                let when = match (effect, decision.approvers.is_empty()) {
                    (Effect::Ask, true) => " once confirmed",
                    (Effect::Ask, false) => " once an approver has approved",
                    _ => "",
                };
                builder.passes = format!(" and callable{when}, by {decider}{reason}");
                None
            }
        };

        let subject = view.subject(ListKind::Tools, id, original);
        let mut lines = self.context.config.policy.explain(user, subject, arguments);
        if decision.rule.is_none() && (arguments.is_some() || !route.decision.reads_arguments()) {
            lines.push(format!("{rule}: decides, since no rule does"));
        }
        let deciding = lines.iter().position(|line| line.starts_with(rule));
        let deciding = deciding.unwrap_or(lines.len().saturating_sub(1));
        for (index, line) in lines.into_iter().enumerate() {
            match stop.take_if(|_| index == deciding) {
                Some((how, verdict)) => builder.stop("rule", line, how, verdict),
                None => builder.pass("rule", line),
            }
        }
        if let Some((how, verdict)) = stop {
            builder.stop("rule", rule, how, verdict);
        }
        decision.effect
    }

    fn explain_pin(&mut self) {
        const UNTIL: &str = "held by `pin` until `trunkline approve`";
        let Some(offer) = self.offer.filter(|_| self.server.pin) else {
            return;
        };
        match offer.held {
            Some(PinHold::New) => {
                let says = "its definition has not been approved";
                let verdict = format!("it is new, and {UNTIL}");
                self.builder.unlisted("pin", says, verdict);
            }
            Some(PinHold::Changed(_)) => {
                let says = "it is listed as it was last approved";
                let verdict = format!("it has changed, and is {UNTIL}");
                self.builder.stop("pin", says, StopKind::Refused, verdict);
            }
            Some(PinHold::Unread) => {
                let says = "the store has failed since its server was started";
                let verdict = "its pin cannot be read for now";
                self.builder.unlisted("pin", says, verdict);
            }
            None => self.builder.pass("pin", "no change to it is held"),
        }
    }
}

/// A rule's label, such as `deny a__x (file.yaml:3)`, as part of a sentence.
fn describe_rule(label: &str) -> String {
    match label.rsplit_once(" (") {
        Some((rule, location)) => format!("the rule `{rule}` ({location}"),
        None => label.to_owned(),
    }
}

pub(super) fn covers(patterns: &[Pattern], target: PatternTarget) -> bool {
    patterns.iter().any(|pattern| pattern.matches(target))
}
