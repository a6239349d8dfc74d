//! Explains in words how each matching rule affects a decision.

use std::time::SystemTime;

use itertools::Itertools;

use super::arguments::Arguments;
use super::condition::ConditionError;
use super::rule::{Applicability, CallInputs, MatchedRule};
use super::{Effect, Policy, Rule, Subject};
use crate::identity::Identity;
use crate::protocol::Raw;

impl Policy {
    /// A line for each rule whose pattern matches, strictest first. Without `args`, a rule that
    /// reads them is said to depend on them.
    pub fn explain(&self, user: &Identity, subject: Subject, args: Option<&Raw>) -> Vec<String> {
        let args = args.map(|args| Arguments::read(Some(args)));
        let call = CallInputs {
            args: args.as_ref(),
            now: SystemTime::now(),
        };
        let applicability = |rule: &Rule| match rule.applicability(user, subject, None) {
            Applicability::NeedsCall => rule.applicability(user, subject, Some(&call)),
            applicability => applicability,
        };
        let rules = self.matching(subject).sorted_by_key(|rule| rule.effect);
        let matched = Vec::from_iter(rules.map(|rule| MatchedRule::new(rule, applicability(rule))));
        let is_granted = self.default > Effect::Deny || matched.iter().any(MatchedRule::may_grant);
        let line = |one: MatchedRule| {
            let asks = one.rule.effect == Effect::Ask && (one.may_apply() || one.needs_call());
            let outcome = describe(one.rule, one.applicability);
            let mut line = format!("{}: {outcome}", one.rule.label);
            if asks && !is_granted {
                line += "; but an `ask` grants nothing, and no `allow` applies";
            }
            line
        };
        matched.into_iter().map(line).collect()
    }
}

fn describe(rule: &Rule, applicability: Applicability) -> String {
    let when = rule.when.as_ref().map(|when| format!("`{when}`"));
    let when = when.unwrap_or_default();
    match applicability {
        Applicability::Applies if when.is_empty() => "applies".to_owned(),
        Applicability::Applies => format!("applies, since {when} is true"),
        Applicability::ConditionFalse => format!("does not apply, since {when} is false"),
        Applicability::OtherUsers => {
            let users = rule.users.iter().map(|name| format!("the user {name}"));
            let groups = rule.groups.iter().map(|name| format!("the group {name}"));
            let audience = users.chain(groups).join(", ");
            format!("does not apply, since it is for {audience}")
        }
        Applicability::OtherKind if rule.reads().tool => {
            format!("does not apply, since {when} is about tools")
        }
        Applicability::OtherKind => format!("does not apply, since {when} is about resources"),
        Applicability::NeedsCall => format!("depends on the arguments: applies when {when}"),
        Applicability::Unknown(failure) => {
            let outcome = match rule.effect {
                Effect::Allow => "does not apply",
                _ => "applies",
            };
            match failure {
                ConditionError::UnknownGroups(_) => format!("{outcome}, since {failure}"),
                _ => format!("{outcome}, since {when} cannot be evaluated: {failure}"),
            }
        }
    }
}
