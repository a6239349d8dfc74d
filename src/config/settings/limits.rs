//! Reads `policy.limits`: the bounds on the rate and the concurrency of calls.

use super::patterns;
use crate::config::model::ServerConfig;
use crate::config::parse::values::{count, duration, word};
use crate::config::parse::{ConfigSection, Field, keys};
use crate::policy::{LimitConfig, Per, Rate};

keys! {
    pub mod key {
        /// The patterns of what it limits, by default everything.
        MATCH = "match": OneOrMore(&Text);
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

pub fn read(field: Field, servers: &[ServerConfig]) -> Option<LimitConfig> {
    let mut entry = ConfigSection::of(field)?;
    let patterns = patterns::or_everything(entry.get(key::MATCH), servers);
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
        per: Per { user, server, tool },
        rate: rate.map(|(calls, every)| Rate { calls, every }),
        concurrent: concurrent.and_then(count(1)),
    })
}
