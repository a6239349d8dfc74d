//! Combines the rules that match a subject into one decision.

use std::sync::Arc;
use std::time::SystemTime;

use itertools::Itertools;

use super::arguments::{Arguments, ArgumentsError};
use super::condition::ConditionError;
use super::rule::{Applicability, CallInputs, Effect, MatchedRule, Rule};
use super::{Policy, Subject};
use crate::identity::Identity;
use crate::protocol::Raw;

/// The policy's final answer for one call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub effect: Effect,
    /// The deciding rule's label. `None` when the default decides.
    pub rule: Option<Arc<str>>,
    /// The explanation for the caller. It never contains the value of an argument or a claim.
    pub reason: Option<Arc<str>>,
    /// The groups of each `ask` rule that has approvers. An approver must be in one of each.
    pub approvers: Vec<Arc<[String]>>,
}

/// Everything that can be decided about a subject before a call's arguments and time are known.
#[derive(Clone, Debug)]
pub enum PartialDecision {
    Final(Decision),
    Pending(Arc<PendingDecision>),
}

/// The rules that still have to be evaluated for each call, and their subject.
#[derive(Debug)]
pub struct PendingDecision {
    default: Effect,
    matched: Vec<(Rule, Applicability)>,
    server: String,
    tool: Option<String>,
    annotations: Option<Raw>,
    uri: Option<String>,
    reads_arguments: bool,
}

impl Decision {
    /// A decision that no rule made.
    fn by_default(effect: Effect) -> Decision {
        Decision {
            effect,
            ..Decision::default()
        }
    }
}

impl Policy {
    /// Like [`Policy::evaluate`], when the rules that match `subject` are already known.
    pub fn evaluate_matching<'a>(
        &self,
        rules: impl Iterator<Item = &'a Rule>,
        user: &Identity,
        subject: Subject,
    ) -> PartialDecision {
        let matched = |rule| MatchedRule::new(rule, rule.applicability(user, subject, None));
        let (default, mut matched) = (self.default, Vec::from_iter(rules.map(matched)));
        let hides = |one: &MatchedRule| one.rule.effect == Effect::Hide && one.may_apply();
        // A denied tool is listed so that a call gets the reason. But a rule that denies only some
        // calls does not list a tool for a user who may make none.
        let denies = |one: &MatchedRule| {
            one.rule.effect == Effect::Deny && one.applies() && !one.rule.reads().of_call()
        };
        // `may_see` comes last, since it scans all rules.
        let is_listed = !matched.iter().any(hides)
            && (default > Effect::Deny
                || matched.iter().any(MatchedRule::may_grant)
                || matched.iter().any(denies) && self.may_see(Some(user), subject.server));

        let applying = matched.iter().filter(|one| one.applies());
        let certain = applying.map(|one| one.rule.effect).min();
        let is_granted = matched.iter().any(MatchedRule::grants);
        // Drop the rules that cannot change the outcome, so that calls do not evaluate them.
        let matters = |effect: Effect| match (effect, certain) {
            (Effect::Allow, None) => default != Effect::Allow,
            (Effect::Allow, Some(Effect::Ask)) => default <= Effect::Deny && !is_granted,
            (Effect::Ask, Some(certain)) => effect <= certain,
            (_, certain) => certain.is_none_or(|certain| effect < certain),
        };
        matched.retain(|one| {
            one.may_apply() || one.needs_call() && is_listed && matters(one.rule.effect)
        });
        if !matched.iter().any(MatchedRule::needs_call) {
            return PartialDecision::Final(combine(default, &matched, is_listed));
        }
        let reads_args = |one: &MatchedRule| one.needs_call() && one.rule.reads().args;
        let owned = |one: MatchedRule| (one.rule.clone(), one.applicability);
        PartialDecision::Pending(Arc::new(PendingDecision {
            default,
            reads_arguments: subject.uri.is_none() && matched.iter().any(reads_args),
            matched: matched.into_iter().map(owned).collect(),
            server: subject.server.to_owned(),
            tool: subject.tool.map(str::to_owned),
            annotations: subject.annotations.cloned(),
            uri: subject.uri.map(str::to_owned),
        }))
    }
}

impl PartialDecision {
    pub fn allow() -> PartialDecision {
        PartialDecision::Final(Decision::default())
    }

    pub fn hide(label: &str) -> PartialDecision {
        PartialDecision::Final(Decision {
            rule: Some(label.into()),
            ..Decision::by_default(Effect::Hide)
        })
    }

    /// Whether the arguments can make a difference.
    pub fn reads_arguments(&self) -> bool {
        matches!(self, PartialDecision::Pending(pending) if pending.reads_arguments)
    }

    pub fn is_listed(&self) -> bool {
        !matches!(self, PartialDecision::Final(decision) if decision.effect == Effect::Hide)
    }

    /// Finishes the decision for a call. `user` must be of the class that it was evaluated for.
    pub fn decide(&self, user: &Identity, args: Option<&Raw>) -> Decision {
        self.decide_at(user, args, SystemTime::now)
    }

    pub(super) fn decide_at(
        &self,
        user: &Identity,
        args: Option<&Raw>,
        now: impl FnOnce() -> SystemTime,
    ) -> Decision {
        let pending = match self {
            PartialDecision::Final(decision) => return decision.clone(),
            PartialDecision::Pending(pending) => pending,
        };
        let subject = Subject {
            server: &pending.server,
            tool: pending.tool.as_deref(),
            annotations: pending.annotations.as_ref(),
            uri: pending.uri.as_deref(),
        };
        let args = pending.reads_arguments.then(|| Arguments::read(args));
        let call = CallInputs {
            args: args.as_ref(),
            now: now(),
        };
        let matched = pending.matched.iter().map(|(rule, applicability)| {
            let applicability = match applicability {
                Applicability::NeedsCall => rule.applicability(user, subject, Some(&call)),
                settled => settled.clone(),
            };
            MatchedRule::new(rule, applicability)
        });
        combine(pending.default, &Vec::from_iter(matched), true)
    }
}

/// Applies the precedence of effects. A condition that cannot be evaluated counts as whichever of
/// true and false is stricter.
fn combine(default: Effect, matched: &[MatchedRule], is_listed: bool) -> Decision {
    let applying =
        |effect| deciding_rule(matched, |one| one.rule.effect == effect && one.may_apply());
    if let Some(hide) = applying(Effect::Hide) {
        return decided_by(hide, Effect::Hide);
    }
    if !is_listed {
        return Decision::by_default(Effect::Hide);
    }
    // Arguments that the server may interpret differently are denied, even if a rule would ask.
    let is_ambiguous = |one: &MatchedRule| match &one.applicability {
        Applicability::Unknown(ConditionError::Arguments(error)) => {
            matches!(error, ArgumentsError::Ambiguous(_))
        }
        _ => false,
    };
    if let Some(denial) = applying(Effect::Deny).or_else(|| deciding_rule(matched, is_ambiguous)) {
        return decided_by(denial, Effect::Deny);
    }
    let granting = deciding_rule(matched, MatchedRule::grants);
    if granting.is_none() && default <= Effect::Deny {
        return Decision {
            reason: default_denial_reason(matched),
            ..Decision::by_default(Effect::Deny)
        };
    }
    if let Some(ask) = applying(Effect::Ask) {
        let applying = matched.iter().filter(|one| one.may_apply());
        let approvers = applying.filter_map(|one| one.rule.approvers.clone());
        return Decision {
            approvers: approvers.sorted().collect(),
            ..decided_by(ask, Effect::Ask)
        };
    }
    match granting {
        Some(allow) => decided_by(allow, Effect::Allow),
        None => Decision::by_default(default),
    }
}

/// Picks the rule to report among those that fit, independently of their order. It prefers one that
/// certainly applies, and then one with a reason.
fn deciding_rule<'a>(
    matched: &'a [MatchedRule<'a>],
    fits: impl Fn(&MatchedRule<'a>) -> bool,
) -> Option<&'a MatchedRule<'a>> {
    matched.iter().filter(|one| fits(one)).min_by_key(|one| {
        let Rule { reason, label, .. } = one.rule;
        (!one.applies(), reason.is_none(), reason, label)
    })
}

fn decided_by(matched: &MatchedRule, effect: Effect) -> Decision {
    let rule = matched.rule;
    let reason = match (&matched.applicability, &rule.reason) {
        (Applicability::Unknown(failure), own) => Some(append_reason(failure.sentence(), own)),
        (_, own) => own.clone(),
    };
    Decision {
        effect,
        rule: Some(rule.label.clone()),
        reason,
        approvers: Vec::new(),
    }
}

/// Why the default denies a call to a tool that other arguments, or another time, would allow.
fn default_denial_reason(matched: &[MatchedRule]) -> Option<Arc<str>> {
    let is_about_call =
        |one: &MatchedRule| one.rule.effect == Effect::Allow && one.rule.reads().of_call();
    let nearest = deciding_rule(matched, is_about_call)?;
    let conditions = matched.iter().filter(|one| is_about_call(one));
    let conditions = conditions.filter_map(|one| one.rule.when.as_ref());
    let mut text = if conditions.clone().any(|when| when.reads_time()) {
        "No rule allows this call at this time".to_owned()
    } else {
        "No rule allows these arguments".to_owned()
    };
    let names = conditions.flat_map(|when| when.argument_names());
    let mut names = names.map(|name| format!("`{name}`")).sorted().dedup();
    let names = names.join(", ");
    if !names.is_empty() {
        text += &format!("; the rules look at {names}");
    }
    text.push('.');
    if let Applicability::Unknown(failure) = &nearest.applicability {
        text += &format!(" {}", failure.sentence());
    }
    Some(append_reason(text, &nearest.rule.reason))
}

fn append_reason(text: String, reason: &Option<Arc<str>>) -> Arc<str> {
    match reason {
        Some(reason) => format!("{text} {reason}").into(),
        None => text.into(),
    }
}
