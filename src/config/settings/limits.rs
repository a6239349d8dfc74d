//! Reads `policy.limits`: the bounds on the rate and the concurrency of calls.

use super::auth::principals;
use super::{patterns, rules};
use crate::config::diagnostic::quoted;
use crate::config::model::{Auth, RESERVED_NAME, ServerConfig};
use crate::config::parse::values::{count, duration, name, word};
use crate::config::parse::{ConfigSection, Field, keys};
use crate::policy::{LimitConfig, Pattern, PatternTarget, Per, Rate};

keys! {
    pub mod key {
        /// The patterns of what it limits, by default every server.
        MATCH = "match": OneOrMore(&Text);
        /// Counts only the calls of these users.
        USERS = "users": OneOrMore(&Text);
        /// Counts only the calls of the users of these groups.
        GROUPS = "groups": OneOrMore(&Text);
        /// What has a count of its own: `user`, `server`, `tool`, or a list of them.
        PER = "per": OneOrMore(&Choice(&SCOPES)) = "user";
        /// The number of calls in each `every`.
        CALLS = "calls": Count;
        /// The period of `calls`.
        EVERY = "every": Time;
        /// The number of calls at one time.
        CONCURRENT = "concurrent": Count;
    }
}

const SCOPES: [&str; 3] = ["user", "server", "tool"];
/// The gateway's own tools that can be limited. The others count as the request that they stand for.
const BUILT_IN_TOOLS: [&str; 4] = [
    "read_output",
    "search_output",
    "search_tools",
    "list_resources",
];

pub fn read(field: Field, servers: &[ServerConfig], auth: Option<&Auth>) -> Option<LimitConfig> {
    let mut entry = ConfigSection::of(field)?;
    let patterns = entry.one_or_more(key::MATCH, |item| pattern(item, servers));
    let patterns = patterns.unwrap_or_else(|| vec![Pattern::new("*")]);
    let (users, groups) = (entry.get(key::USERS), entry.get(key::GROUPS));
    let users = users.map(|list| principals(list, auth.is_some(), |item| rules::user(item, auth)));
    let groups = groups.map(|list| principals(list, auth.is_some(), name));
    let per = entry.one_or_more(key::PER, word(&SCOPES));
    let per = per.unwrap_or(vec!["user"]);
    let [user, server, tool] = SCOPES.map(|scope| per.contains(&scope));
    let [calls, every, concurrent] =
        [key::CALLS, key::EVERY, key::CONCURRENT].map(|key| entry.get(key));
    let is_whole = calls.is_some() == every.is_some() && calls.or(concurrent).is_some();
    if !entry.finish() && !is_whole {
        field.report_key(
            "a limit needs `calls` together with `every`, or `concurrent`, or all three",
        );
    }
    let rate = calls.and_then(count(1)).zip(every.and_then(duration));
    let names: Vec<_> = patterns.iter().map(ToString::to_string).collect();
    Some(LimitConfig {
        label: field.label(format!("limit {}", names.join(", "))).into(),
        patterns,
        users: users.unwrap_or_default(),
        groups: groups.unwrap_or_default(),
        per: Per { user, server, tool },
        rate: rate.map(|(calls, every)| Rate { calls, every }),
        concurrent: concurrent.and_then(count(1)),
    })
}

/// Reads a pattern. Unlike a rule's, it may name the gateway's own tools.
fn pattern(field: Field, servers: &[ServerConfig]) -> Option<Pattern> {
    let pattern = patterns::unchecked(field)?;
    if !pattern.names_built_in() {
        return patterns::pattern(field, servers);
    }
    let matches = |tool| pattern.matches(PatternTarget::tool(RESERVED_NAME, tool));
    if BUILT_IN_TOOLS.into_iter().any(matches) {
        return Some(pattern);
    }
    field.reject(format!(
        "has {}, which matches none of the gateway's own tools that can be limited: {}",
        quoted(field.as_written()?),
        BUILT_IN_TOOLS.join(", ")
    ))
}
