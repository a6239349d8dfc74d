//! The rules sorted by the server that they are about, so that a ruling looks at few of them.

use super::{Policy, Ruling, Subject, Target};
use crate::identity::Identity;

/// A rule's place in its policy.
pub type RuleId = usize;

#[derive(Default)]
pub struct ServerRules {
    /// Those whose pattern matches all that the server has.
    pub whole: Vec<RuleId>,
    /// Those whose pattern could match some of its tools.
    pub partial: Vec<RuleId>,
}

impl Policy {
    pub fn rules_about(&self, server: &str) -> ServerRules {
        let pattern = |id: &RuleId| &self.rules[*id].pattern;
        let reaching = (0..self.rules.len()).filter(|id| pattern(id).reaches(server));
        let (whole, partial) = reaching.partition(|id| pattern(id).matches(Target::server(server)));
        ServerRules { whole, partial }
    }

    /// Those of a server's `partial` rules that match one of its tools.
    pub fn naming(&self, rules: &ServerRules, server: &str, tool: &str) -> Vec<RuleId> {
        if rules.partial.is_empty() {
            return Vec::new();
        }
        let full_name = format!("{server}__{tool}");
        let names_it = |id: &RuleId| self.rules[*id].pattern.names(server, tool, &full_name);
        rules.partial.iter().copied().filter(names_it).collect()
    }

    /// Those of `rules` that are not for other users only.
    pub fn for_user(&self, rules: &[RuleId], user: &Identity) -> Vec<RuleId> {
        let is_for = |id: &RuleId| self.rules[*id].is_for(user);
        rules.iter().copied().filter(is_for).collect()
    }

    /// Like [`Policy::ruling`], where the rules that match `subject` are known.
    pub fn ruling_by(&self, matching: [&[RuleId]; 2], user: &Identity, subject: Subject) -> Ruling {
        let rules = matching.into_iter().flatten().map(|id| &self.rules[*id]);
        self.ruling_of(rules, user, subject)
    }
}
