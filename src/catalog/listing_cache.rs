//! Caches what follows from one listing under one configuration for all users alike: its exposed
//! names, the rules that match its tools, and its rendered definitions.

use std::sync::{OnceLock, Weak};

use super::{Layout, ServerId};
use crate::policy::RuleId;
use crate::protocol::Raw;

/// The data that all views of a listing share. Each field is computed on first use. The arrays are
/// indexed by list: tools, then prompts.
#[derive(Default)]
pub struct ListingCache {
    pub layout: Weak<Layout>,
    /// Whether the server is served under its own names.
    pub is_bare: bool,
    pub names: [OnceLock<ExposedNames>; 2],
    pub rules: Vec<OnceLock<Vec<RuleId>>>,
    /// The definitions as all views show them, by list and then by format.
    pub rendered: [[OnceLock<Vec<Raw>>; 2]; 2],
}

/// The names under which clients see a list's items.
pub struct ExposedNames {
    /// In the order of the listing.
    pub exposed: Vec<String>,
    /// Indices into `exposed`, sorted by name.
    sorted: Vec<usize>,
}

impl ListingCache {
    /// The rules that match the tool at `index` by name, and not through its server.
    pub fn rules(&self, layout: &Layout, server: ServerId, index: usize, tool: &str) -> &[RuleId] {
        self.rules[index].get_or_init(|| layout.rules_for_tool(server, tool))
    }
}

impl ExposedNames {
    pub fn new(exposed: Vec<String>) -> ExposedNames {
        let mut sorted: Vec<_> = (0..exposed.len()).collect();
        sorted.sort_by_key(|index| &exposed[*index]);
        ExposedNames { exposed, sorted }
    }

    /// The indices of the items that have this exposed name, in ascending order.
    pub fn indices_of(&self, name: &str) -> impl Iterator<Item = usize> {
        let name_at = |index: &usize| self.exposed[*index].as_str();
        let first = self.sorted.partition_point(|index| name_at(index) < name);
        let onward = self.sorted[first..].iter().copied();
        onward.take_while(move |index| name_at(index) == name)
    }
}
