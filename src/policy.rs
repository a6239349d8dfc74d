//! Access rules and limits. This module does no I/O.
//!
//! One decision serves both listing and calling, and is made in two steps. [`Policy::evaluate`]
//! settles everything that does not depend on a call's arguments or time, and its result can be
//! cached. [`PartialDecision::decide`] finishes it for each call.

mod arguments;
mod class;
mod condition;
mod decision;
mod explain;
mod index;
mod limits;
mod path;
mod pattern;
mod rule;
mod subject;
#[cfg(test)]
mod tests;
mod uri;

pub use class::UserClass;
pub use condition::Condition;
pub use decision::{Decision, PartialDecision};
pub use index::{RuleId, RuleIndex, ServerRules};
pub use limits::{LimitConfig, LimitError, Limits, Per, Permit, Rate};
pub use path::resolve_dots;
pub use pattern::{Pattern, PatternTarget, RESERVED_NAME};
pub use rule::{Effect, Rule};
pub use subject::Subject;

use crate::identity::Identity;

/// The configured rules, and the effect for whatever none of them matches.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub default: Effect,
    /// One for each pattern of each entry in `policy.rules`.
    pub rules: Vec<Rule>,
    /// The number of those entries, which is what their author calls rules.
    pub entry_count: usize,
}

impl Policy {
    /// Evaluates the rules for a user and subject, as far as is possible before a call.
    pub fn evaluate(&self, user: &Identity, subject: Subject) -> PartialDecision {
        self.evaluate_matching(self.matching(subject), user, subject)
    }

    /// Whether anything of `server` could be listed for `user`, or with `None` for anyone.
    pub fn may_see(&self, user: Option<&Identity>, server: &str) -> bool {
        let mut could_be_listed = self.default > Effect::Deny;
        for rule in &self.rules {
            let is_irrelevant = match rule.effect {
                Effect::Hide => false,
                Effect::Deny | Effect::Ask => true,
                Effect::Allow => could_be_listed,
            };
            if is_irrelevant || !rule.pattern.reaches(server) {
                continue;
            }
            let holds = rule.applies_to_whole_server(user, server);
            if rule.effect != Effect::Hide {
                could_be_listed |= holds != Some(false);
            } else if holds == Some(true) && rule.pattern.covers(server) {
                return false;
            }
        }
        could_be_listed
    }

    /// Like [`Policy::may_see`], for a user of whom not everything is known. `guess` says whether a
    /// rule with this effect applies when its condition cannot be evaluated.
    pub fn might_see(&self, user: &Identity, server: &str, guess: impl Fn(Effect) -> bool) -> bool {
        let applying = |effect| {
            let guess = guess(effect);
            let holds =
                move |rule: &&Rule| rule.holds_for_server(Some(user), server).unwrap_or(guess);
            let is_relevant = move |rule: &&Rule| rule.effect == effect && rule.is_for(user);
            self.rules.iter().filter(is_relevant).filter(holds)
        };
        !applying(Effect::Hide).any(|rule| rule.pattern.covers(server))
            && (self.default > Effect::Deny
                || applying(Effect::Allow).any(|rule| rule.pattern.reaches(server)))
    }

    /// Whether a rule could treat two tools of `server` differently. If so, a name that the server
    /// does not list must not be forwarded: it might be another spelling of a refused tool.
    pub fn singles_out_tools_of(&self, server: &str) -> bool {
        let singles_out = |rule: &Rule| rule.pattern.singles_out_tools_of(server);
        self.reads_tools_of(server) || self.rules.iter().any(singles_out)
    }

    /// Whether a rule about `server` has a condition that reads the variable `tool`.
    pub fn reads_tools_of(&self, server: &str) -> bool {
        let reads_tools = |rule: &Rule| rule.reads().tool && rule.pattern.reaches(server);
        self.rules.iter().any(reads_tools)
    }

    fn matching(&self, subject: Subject) -> impl Iterator<Item = &Rule> {
        let matches = move |rule: &&Rule| rule.pattern.matches(subject.target());
        self.rules.iter().filter(matches)
    }
}
