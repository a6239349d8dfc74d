//! Finding the rules that match no tool. A denial with a typo in it protects nothing.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Catalog, Listing, ServerId};
use crate::policy::Rule;

/// How many names are compared for one hint. This and `MAX_HINTS` bound the time spent on hints.
const MAX_COMPARED: usize = 2000;
const MAX_HINTS: usize = 10;

type ListingsByServer = Vec<(ServerId, Vec<Arc<Listing>>)>;

impl Catalog {
    /// The labels of the rules that match no tool, except those in `known`, each with a hint at the
    /// tool that it may have meant. A rule is only reported once all the servers that it could
    /// match have a listing.
    pub fn unmatched_rules(&self, known: &HashSet<Arc<str>>) -> Vec<(Arc<str>, Option<String>)> {
        let (layout, rules) = (&self.layout, &self.layout.policy().rules);
        let servers = layout.server_ids().iter();
        let listings: ListingsByServer = servers.map(|id| (*id, self.listings_of(*id))).collect();
        let mut is_unmatched = vec![true; rules.len()];
        let mut clear = |ids: &[usize]| {
            for id in ids {
                is_unmatched[*id] = false;
            }
        };
        for (server, listings) in &listings {
            let about = &layout.server(*server).rules;
            clear(&about.whole);
            if listings.is_empty() {
                clear(&about.partial);
            }
            for listing in listings.iter().filter(|_| !about.partial.is_empty()) {
                let cache = listing.cache(layout, false);
                for (index, tool) in listing.tool_names().enumerate() {
                    clear(cache.rules(layout, *server, index, tool));
                }
            }
        }
        let unmatched = rules.iter().zip(is_unmatched);
        let unreported =
            unmatched.filter(|(rule, is_unmatched)| *is_unmatched && !known.contains(&rule.label));
        let report = |(count, (rule, _)): (usize, (&Rule, bool))| {
            let hint = (count < MAX_HINTS).then(|| self.hint(rule, &listings));
            (rule.label.clone(), hint.flatten())
        };
        unreported.enumerate().map(report).collect()
    }

    fn hint(&self, rule: &Rule, listings: &ListingsByServer) -> Option<String> {
        let names = listings.iter().flat_map(|(id, listings)| {
            let server = self.layout.server_name(*id);
            let reached = listings.iter().filter(|_| rule.pattern.reaches(server));
            let tools = reached.flat_map(|listing| listing.tool_names());
            tools.map(move |tool| format!("{server}__{tool:.200}"))
        });
        let pattern = rule.pattern.to_string();
        let nearest = names
            .take(MAX_COMPARED)
            .map(|name| (strsim::jaro(&pattern, &name), name))
            .max_by(|one, other| one.0.total_cmp(&other.0));
        nearest.map(|(_, name)| format!("the nearest original name is {name}"))
    }
}
