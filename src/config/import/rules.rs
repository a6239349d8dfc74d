//! Clients' tool filters, as `hide` rules that leave the same tools.

use std::collections::BTreeSet;

use itertools::{Itertools, chain};
use serde_json::json;

use crate::config::clients::TOOL_FILTERS;
use crate::config::parse::{MapEntry, Node, Template};

/// The limit on the list of names in one condition, which may have 4096 bytes in all.
const MAX_LIST_BYTES: usize = 2048;

/// A client's choice among a server's tools.
#[derive(Clone, PartialEq, Eq)]
pub enum ToolFilter {
    Only(BTreeSet<String>),
    Without(BTreeSet<String>),
    /// Leaves out what matches this regular expression.
    Matching(String),
}

impl ToolFilter {
    /// Leaves out what matches `glob`, where `*` is the only wildcard.
    pub fn glob(glob: &str, any_case: bool) -> ToolFilter {
        if !any_case && !glob.contains('*') {
            return ToolFilter::Without([glob.to_owned()].into());
        }
        let flags = if any_case { "(?i)" } else { "" };
        let pattern = glob.split('*').map(regex::escape).join(".*");
        ToolFilter::Matching(format!("{flags}^{pattern}$"))
    }
}

/// A `hide` rule, by patterns or by a condition.
pub enum HideRule {
    Tools(Vec<String>),
    When(String),
}

/// Takes the tool filters out of an entry.
pub fn take_filters(entry: &mut Node) -> Vec<ToolFilter> {
    let mut filters = Vec::new();
    entry.retain(|MapEntry { key, node, .. }| {
        let Some((_, keeps)) = TOOL_FILTERS.iter().find(|(filter, _)| **filter == **key) else {
            return true;
        };
        let names = chain(node.items(), [node]).filter_map(Node::text);
        let names = BTreeSet::from_iter(names.map(str::to_owned));
        if *keeps {
            filters.push(ToolFilter::Only(names));
        } else if !names.is_empty() {
            filters.push(ToolFilter::Without(names));
        }
        false
    });
    filters
}

/// The rules for a server's filters. Their texts are in the configuration's syntax.
pub fn hide_rules(server: &str, filters: &[ToolFilter]) -> Vec<HideRule> {
    let (mut named, mut conditions) = (BTreeSet::new(), BTreeSet::new());
    for filter in filters {
        match filter {
            ToolFilter::Only(kept) => conditions.extend(all_but(kept)),
            ToolFilter::Without(tools) => named.extend(tools),
            ToolFilter::Matching(pattern) => {
                conditions.insert(format!("tool.name.matches({})", quote(pattern)));
            }
        }
    }
    let mut patterns = Vec::new();
    for tool in named {
        // In a pattern, these would be wildcards.
        if tool.contains(['*', '?']) || tool.len() > 256 {
            conditions.insert(format!("tool.name == {}", quote(tool)));
        } else {
            patterns.push(Template::escape(&format!("{server}__{tool}")));
        }
    }
    let by_name = (!patterns.is_empty()).then_some(HideRule::Tools(patterns));
    let conditions = conditions.iter().map(|text| Template::escape(text));
    chain(by_name, conditions.map(HideRule::When)).collect()
}

/// The conditions that match every tool but `kept`. A long list takes several, each for its own
/// range of the alphabet.
fn all_but(kept: &BTreeSet<String>) -> Vec<String> {
    let mut stretches: Vec<Vec<String>> = vec![Vec::new()];
    let mut bytes = 0;
    for name in kept.iter().map(|name| quote(name)) {
        bytes += name.len() + 2;
        match stretches.last_mut() {
            Some(last) if bytes <= MAX_LIST_BYTES || last.is_empty() => last.push(name),
            _ => {
                bytes = name.len();
                stretches.push(vec![name]);
            }
        }
    }
    let condition = |(at, names): (usize, &Vec<String>)| {
        let from = names.first().filter(|_| at > 0);
        let from = from.map(|first| format!("tool.name >= {first}"));
        let next = stretches.get(at + 1).and_then(|next| next.first());
        let until = next.map(|next| format!("tool.name < {next}"));
        let unlisted = format!("!(tool.name in [{}])", names.join(", "));
        chain!(from, until, [unlisted]).join(" && ")
    };
    stretches.iter().enumerate().map(condition).collect()
}

/// A CEL string. Single quotes read better inside YAML's double ones.
fn quote(text: &str) -> String {
    if text.contains(|c: char| c == '\'' || c == '\\' || c.is_control()) {
        json!(text).to_string()
    } else {
        format!("'{text}'")
    }
}
