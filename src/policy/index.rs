//! Indexes the rules by server and by tool name, so that a decision evaluates few of them.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;

use super::{Policy, Rule};
use crate::identity::Identity;

/// A rule's index in its policy.
pub type RuleId = usize;

const MAX_LITERAL: usize = 64;

/// The rules whose patterns could match something of one server.
#[derive(Default)]
pub struct ServerRules {
    /// The rules that match the whole server.
    pub whole: Vec<RuleId>,
    /// The rules that could match some of its tools.
    pub partial: Vec<RuleId>,
}

/// Finds the rules that could match a tool in one pass over its name, however many there are.
pub struct RuleIndex {
    texts: AhoCorasick,
    /// The rules for each literal in `texts`.
    rules: Vec<Vec<RuleId>>,
    /// The rules whose patterns have only wildcards.
    without_literal: Vec<RuleId>,
}

impl Policy {
    /// Indexes the rules that are `partial` for any of these servers.
    pub fn index<'a>(&self, servers: impl Iterator<Item = &'a ServerRules>) -> RuleIndex {
        let mut is_partial = vec![false; self.rules.len()];
        for id in servers.flat_map(|rules| &rules.partial) {
            is_partial[*id] = true;
        }
        let mut by_text: BTreeMap<&[u8], Vec<RuleId>> = BTreeMap::new();
        for id in (0..self.rules.len()).filter(|id| is_partial[*id]) {
            for text in self.rules[id].pattern.literals().map(String::as_bytes) {
                let text = &text[..text.len().min(MAX_LITERAL)];
                by_text.entry(text).or_default().push(id);
            }
        }
        RuleIndex {
            without_literal: by_text.remove(&b""[..]).unwrap_or_default(),
            texts: AhoCorasick::new(by_text.keys())
                .expect("a configuration has too few to overflow it"),
            rules: by_text.into_values().collect(),
        }
    }

    pub fn rules_about(&self, server: &str) -> ServerRules {
        let pattern = |id: &RuleId| &self.rules[*id].pattern;
        let reaching = (0..self.rules.len()).filter(|id| pattern(id).reaches(server));
        let (whole, partial) = reaching.partition(|id| pattern(id).covers(server));
        ServerRules { whole, partial }
    }

    /// The `partial` rules of a server that match one of its tools.
    pub fn rules_for_tool(
        &self,
        index: &RuleIndex,
        rules: &ServerRules,
        server: &str,
        tool: &str,
    ) -> Vec<RuleId> {
        if rules.partial.is_empty() {
            return Vec::new();
        }
        let full_name = format!("{server}__{tool}");
        let found = index.texts.find_overlapping_iter(&full_name);
        let found: BTreeSet<_> = found.map(|text| text.pattern()).collect();
        let mut ids = index.without_literal.clone();
        ids.extend(found.into_iter().flat_map(|text| &index.rules[text]));
        ids.sort_unstable();
        ids.dedup();
        let matches = |rule: &Rule| rule.pattern.matches_tool(server, tool, &full_name);
        ids.retain(|id| rules.partial.binary_search(id).is_ok() && matches(&self.rules[*id]));
        ids
    }

    /// The subset of `rules` whose `users` and `groups` include this user.
    pub fn for_user(&self, rules: &[RuleId], user: &Identity) -> Vec<RuleId> {
        let is_for = |id: &RuleId| self.rules[*id].is_for(user);
        rules.iter().copied().filter(is_for).collect()
    }
}
