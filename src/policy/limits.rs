//! Rate and concurrency limits, counted in memory. The caller supplies the clock.

mod counters;

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use humantime::format_duration;
use itertools::Itertools;

pub use counters::Permit;

use super::rule::includes;
use super::{Pattern, PatternTarget, RESERVED_NAME};
use crate::identity::Identity;
use counters::{CountedCall, Counters};

/// How many calls one user may have running on one server, so that nobody can monopolise it.
const DEFAULT_CONCURRENT: usize = 512;

/// One entry of `policy.limits`.
#[derive(Clone, Debug)]
pub struct LimitConfig {
    pub patterns: Vec<Pattern>,
    /// The limit is for these users and for the members of `groups`. With neither, it is for all.
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub per: Per,
    pub rate: Option<Rate>,
    pub concurrent: Option<usize>,
    pub label: Arc<str>,
}

/// Which of the user, the server and the tool get separate counters.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Per {
    pub user: bool,
    pub server: bool,
    pub tool: bool,
}

/// At most `calls` calls in any window of length `every`.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Rate {
    pub calls: usize,
    pub every: Duration,
}

/// A call exceeded a limit.
#[derive(Clone, Debug)]
pub struct LimitError {
    pub rule: Arc<str>,
    /// `None` when a running call has to end first.
    pub retry_after: Option<Duration>,
    /// Such as "600 calls every 1m for each user".
    pub what: String,
}

/// The configured limits and their counters.
#[derive(Default)]
pub struct Limits {
    /// Each limit with a hash of its settings, by which it keeps its counters across reloads.
    limits: Vec<(u64, LimitConfig)>,
    /// Counters are keyed by a hash, so a long name costs no memory.
    hasher: RandomState,
    counters: Arc<Counters>,
}

impl Limits {
    pub fn new(configured: &[LimitConfig], has_users: bool) -> Limits {
        Limits::default().reloaded(configured, has_users)
    }

    /// The limits of a reloaded configuration. Unchanged limits keep their counts.
    pub fn reloaded(&self, configured: &[LimitConfig], has_users: bool) -> Limits {
        let built_in = has_users.then(|| LimitConfig {
            patterns: vec![Pattern::new("*"), Pattern::new(RESERVED_NAME)],
            users: Vec::new(),
            groups: Vec::new(),
            per: Per {
                user: true,
                server: true,
                tool: false,
            },
            rate: None,
            concurrent: Some(DEFAULT_CONCURRENT),
            label: "limit (built in)".into(),
        });
        let mut duplicates = HashMap::new();
        let numbered = configured.iter().cloned().chain(built_in).map(|limit| {
            let patterns: Vec<_> = limit.patterns.iter().map(Pattern::to_string).collect();
            let settings = (
                patterns,
                &limit.users,
                &limit.groups,
                limit.per,
                limit.rate,
                limit.concurrent,
            );
            let terms = self.hasher.hash_one(settings);
            // Two limits with one counter would count each call twice.
            let repeats: &mut u64 = duplicates.entry(terms).or_default();
            *repeats += 1;
            (terms.wrapping_add(*repeats), limit)
        });
        Limits {
            limits: numbered.collect(),
            hasher: self.hasher.clone(),
            counters: self.counters.clone(),
        }
    }

    /// Counts a call against every limit that covers it, or against none if one is exceeded.
    /// Returns `None` if no limit covers it.
    pub fn admit(
        &self,
        user: &Identity,
        target: PatternTarget,
        clock: impl FnOnce() -> Instant,
    ) -> Result<Option<Permit>, LimitError> {
        self.evaluate(user, target, clock, true)
    }

    /// Whether a call would be admitted now. It is not counted.
    pub fn check(
        &self,
        user: &Identity,
        target: PatternTarget,
        clock: impl FnOnce() -> Instant,
    ) -> Result<(), LimitError> {
        self.evaluate(user, target, clock, false).map(drop)
    }

    fn evaluate(
        &self,
        user: &Identity,
        target: PatternTarget,
        clock: impl FnOnce() -> Instant,
        counts: bool,
    ) -> Result<Option<Permit>, LimitError> {
        let covering = self
            .limits
            .iter()
            .filter(|(_, limit)| limit.covers(user, target));
        let limits = Vec::from_iter(covering.map(|(number, limit)| {
            let scope = limit.per.scope(&user.user, target);
            (self.hasher.hash_one((number, scope)), limit)
        }));
        if limits.is_empty() {
            return Ok(None);
        }
        // A count that is not each user's own is always of one server.
        let shard_hashes = [(true, &*user.user), (false, target.server)].map(|(per_user, name)| {
            let is_needed = limits.iter().any(|(_, limit)| limit.per.user == per_user);
            is_needed.then(|| self.hasher.hash_one(name))
        });
        let call = CountedCall {
            user,
            limits,
            shard_hashes,
        };
        self.counters.admit(call, clock(), counts)
    }

    /// Removes the counters that have no running or recent calls.
    pub fn sweep(&self, now: Instant) {
        self.counters.sweep(now);
    }
}

impl LimitConfig {
    /// Whether it counts this user's calls to `target`. A user whose groups are unknown gets every
    /// group's limits. The gateway's own tools are only covered by name, so that reading a spill does
    /// not use up a limit that is meant for servers.
    pub fn covers(&self, user: &Identity, target: PatternTarget) -> bool {
        let matches = |pattern: &Pattern| {
            (target.server != RESERVED_NAME || pattern.names_built_in()) && pattern.matches(target)
        };
        includes(&self.users, &self.groups, user).unwrap_or(true)
            && self.patterns.iter().any(matches)
    }

    /// Whether it treats two tools of `server` differently, so that a name which the server does
    /// not list might evade it.
    pub fn singles_out_tools_of(&self, server: &str) -> bool {
        let mut patterns = self.patterns.iter();
        patterns.any(|one| one.singles_out_tools_of(server) || self.per.tool && one.reaches(server))
    }

    /// The parts of the key of a call's shared counter. They are the same in every process and
    /// release.
    pub fn counter_key(&self, user: &str, target: PatternTarget) -> Vec<String> {
        let (calls, every) = self
            .rate
            .map_or((0, 0), |rate| (rate.calls, rate.every.as_millis()));
        let (per, concurrent) = (self.per, self.concurrent.unwrap_or(0));
        let mut terms = format!("{per} {calls} {every} {concurrent}");
        if !self.users.is_empty() || !self.groups.is_empty() {
            terms += &serde_json::json!([self.users, self.groups]).to_string();
        }
        let scope = per.scope(user, target);
        let scope = scope.map(|part| part.map_or(String::new(), |name| format!("={name}")));
        let patterns = self.patterns.iter().map(Pattern::to_string);
        [terms].into_iter().chain(scope).chain(patterns).collect()
    }

    /// The error for this limit: about its rate if there is a `retry_after`, else about
    /// `concurrent`.
    pub fn exceeded(&self, user: &Identity, retry_after: Option<Duration>) -> LimitError {
        let (max, span) = match self.rate.filter(|_| retry_after.is_some()) {
            Some(rate) => (rate.calls, format!("every {}", format_duration(rate.every))),
            None => (self.concurrent.unwrap_or(0), "at a time".into()),
        };
        let calls = if max == 1 { "call" } else { "calls" };
        let mut what = format!("{max} {calls} {span} for each {}", self.per);
        if let Err(unknown) = includes(&self.users, &self.groups, user) {
            what += &format!(" (it depends on groups, and {unknown})");
        }
        LimitError {
            rule: self.label.clone(),
            retry_after,
            what,
        }
    }
}

impl Per {
    /// The user, server and tool of a call, each only if it has separate counters.
    fn scope<'a>(self, user: &'a str, target: PatternTarget<'a>) -> [Option<&'a str>; 3] {
        [
            self.user.then_some(user),
            (self.server || self.tool).then_some(target.server),
            target.tool.filter(|_| self.tool),
        ]
    }
}

impl fmt::Display for Per {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [
            self.user.then_some("user"),
            self.server.then_some("server"),
            self.tool.then_some("tool"),
        ];
        f.write_str(&parts.into_iter().flatten().join(" and "))
    }
}
