//! Each matching rule's part in a decision, in words.

use super::arguments::Arguments;
use super::rule::Verdict;
use super::{Effect, Policy, Rule, Subject};
use crate::identity::Identity;
use crate::protocol::Raw;

impl Policy {
    /// A line for each rule whose pattern matches, strictest first. Without `args`, a rule that
    /// reads them is said to depend on them.
    pub fn explain(&self, user: &Identity, subject: Subject, args: Option<&Raw>) -> Vec<String> {
        let args = args.map(|args| Arguments::read(Some(args)));
        let mut rules: Vec<_> = self.matching(subject).collect();
        rules.sort_by_key(|rule| rule.effect);
        let line = |rule: &Rule| {
            let verdict = match (rule.verdict(user, subject), &args) {
                (Verdict::AwaitsArguments, Some(args)) => rule.verdict_on(user, subject, args),
                (verdict, _) => verdict,
            };
            format!("{}: {}", rule.label, account(rule, verdict))
        };
        rules.into_iter().map(line).collect()
    }
}

fn account(rule: &Rule, verdict: Verdict) -> String {
    let when = rule
        .when
        .as_ref()
        .map(|when| format!("`{when}`"))
        .unwrap_or_default();
    match verdict {
        Verdict::Holds if when.is_empty() => "applies".to_owned(),
        Verdict::Holds => format!("applies, since {when} is true"),
        Verdict::Fails => format!("does not apply, since {when} is false"),
        Verdict::OtherUsers => {
            let users = rule.users.iter().map(|name| format!("the user {name}"));
            let groups = rule.groups.iter().map(|name| format!("the group {name}"));
            let audience: Vec<_> = users.chain(groups).collect();
            format!("does not apply, since it is for {}", audience.join(", "))
        }
        Verdict::OtherKind if rule.reads().tool => {
            format!("does not apply, since {when} is about tools")
        }
        Verdict::OtherKind => format!("does not apply, since {when} is about resources"),
        Verdict::AwaitsArguments => format!("depends on the arguments: applies when {when}"),
        Verdict::Unknown(failure) => {
            let outcome = match rule.effect {
                Effect::Allow => "does not apply",
                _ => "applies",
            };
            format!("{outcome}, since {when} cannot be evaluated: {failure}")
        }
    }
}
