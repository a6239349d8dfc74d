//! Rate and concurrency limits, counted in memory. The caller supplies the clock.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use humantime::format_duration;
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Pattern, PatternTarget};
use crate::identity::User;

/// How many calls one user may have running on one server, so that nobody can monopolise it.
const DEFAULT_CONCURRENT: usize = 512;

/// How many buckets a rate's window is divided into. Calls in one bucket expire together, which
/// bounds a counter's memory whatever its rate.
const BUCKETS: u32 = 256;

/// One entry of `policy.limits`.
#[derive(Clone, Debug)]
pub struct LimitConfig {
    pub patterns: Vec<Pattern>,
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
    counters: Counters,
}

type Counters = Arc<Mutex<HashMap<u64, Counter>>>;

/// Counts a call toward the concurrency limits until it is dropped.
#[must_use]
pub struct Permit(Option<(Counters, Vec<u64>)>);

impl Limits {
    pub fn new(configured: &[LimitConfig], has_users: bool) -> Limits {
        Limits::default().reloaded(configured, has_users)
    }

    /// The limits of a reloaded configuration. Unchanged limits keep their counts.
    pub fn reloaded(&self, configured: &[LimitConfig], has_users: bool) -> Limits {
        let built_in = has_users.then(|| LimitConfig {
            patterns: vec![Pattern::new("*")],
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
            let settings = (patterns, limit.per, limit.rate, limit.concurrent);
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
        user: &User,
        target: PatternTarget,
        clock: impl FnOnce() -> Instant,
    ) -> Result<Option<Permit>, LimitError> {
        self.evaluate(user, target, clock, true)
    }

    /// Whether a call would be admitted now. It is not counted.
    pub fn check(
        &self,
        user: &User,
        target: PatternTarget,
        clock: impl FnOnce() -> Instant,
    ) -> Result<(), LimitError> {
        self.evaluate(user, target, clock, false).map(drop)
    }

    fn evaluate(
        &self,
        user: &User,
        target: PatternTarget,
        clock: impl FnOnce() -> Instant,
        counts: bool,
    ) -> Result<Option<Permit>, LimitError> {
        let covering = self.limits.iter().filter(|(_, limit)| limit.covers(target));
        let keyed = Vec::from_iter(covering.map(|(number, limit)| {
            let scope = limit.per.scope(user, target);
            (self.hasher.hash_one((number, scope)), limit)
        }));
        if keyed.is_empty() {
            return Ok(None);
        }

        let (now, mut counters) = (clock(), self.counters.lock());
        let errors = keyed
            .iter()
            .filter_map(|(key, limit)| counters.get_mut(key)?.exceeded(limit, now));
        // Report the longest wait, since only then can a retry succeed.
        if let Some(exceeded) = errors.max_by_key(|exceeded| exceeded.retry_after) {
            return Err(exceeded);
        } else if !counts {
            return Ok(None);
        }
        let mut held = Vec::new();
        for (key, limit) in keyed {
            let counter = counters.entry(key).or_default();
            if let Some(rate) = limit.rate {
                counter.record(rate, now);
            }
            if limit.concurrent.is_some() {
                counter.running += 1;
                held.push(key);
            }
        }
        let holds = !held.is_empty();
        Ok(Some(Permit(holds.then(|| (self.counters.clone(), held)))))
    }

    /// Removes the counters that have no running or recent calls.
    pub fn sweep(&self, now: Instant) {
        let mut counters = self.counters.lock();
        counters.retain(|_, counter| {
            counter.expire(now);
            !counter.is_idle()
        });
        counters.shrink_to_fit();
    }
}

impl LimitConfig {
    pub fn covers(&self, target: PatternTarget) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(target))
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
        let terms = format!("{per} {calls} {every} {concurrent}");
        let scope = per.scope(user, target);
        let scope = scope.map(|part| part.map_or(String::new(), |name| format!("={name}")));
        let patterns = self.patterns.iter().map(Pattern::to_string);
        [terms].into_iter().chain(scope).chain(patterns).collect()
    }

    /// The error for this limit: about its rate if there is a `retry_after`, else about
    /// `concurrent`.
    pub fn exceeded(&self, retry_after: Option<Duration>) -> LimitError {
        let (max, span) = match self.rate.filter(|_| retry_after.is_some()) {
            Some(rate) => (rate.calls, format!("every {}", format_duration(rate.every))),
            None => (self.concurrent.unwrap_or(0), "at a time".into()),
        };
        let calls = if max == 1 { "call" } else { "calls" };
        LimitError {
            rule: self.label.clone(),
            retry_after,
            what: format!("{max} {calls} {span} for each {}", self.per),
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

impl Drop for Permit {
    fn drop(&mut self) {
        let Some((counters, held)) = &self.0 else {
            return;
        };
        let mut counters = counters.lock();
        for key in held {
            if let Entry::Occupied(mut counter) = counters.entry(*key) {
                counter.get_mut().running -= 1;
                if counter.get().is_idle() {
                    counter.remove();
                }
            }
        }
    }
}

#[derive(Default)]
struct Counter {
    running: usize,
    /// The calls within the window, oldest first.
    buckets: VecDeque<CallBucket>,
    /// The number of calls in all buckets.
    recent: usize,
}

struct CallBucket {
    began: Instant,
    expires: Instant,
    calls: usize,
}

impl Counter {
    fn exceeded(&mut self, limit: &LimitConfig, now: Instant) -> Option<LimitError> {
        self.expire(now);
        if limit.rate.is_some_and(|rate| self.recent >= rate.calls) {
            return Some(limit.exceeded(self.buckets.front().map(|oldest| oldest.expires - now)));
        }
        let is_full = limit.concurrent.is_some_and(|max| self.running >= max);
        is_full.then(|| limit.exceeded(None))
    }

    fn record(&mut self, rate: Rate, now: Instant) {
        let expires = now + rate.every;
        self.recent += 1;
        match self.buckets.back_mut() {
            Some(newest) if now - newest.began <= rate.every / BUCKETS => {
                newest.calls += 1;
                newest.expires = newest.expires.max(expires);
            }
            _ => self.buckets.push_back(CallBucket {
                began: now,
                expires,
                calls: 1,
            }),
        }
    }

    fn expire(&mut self, now: Instant) {
        while let Some(oldest) = self.buckets.pop_front_if(|oldest| oldest.expires <= now) {
            self.recent -= oldest.calls;
        }
    }

    fn is_idle(&self) -> bool {
        self.running == 0 && self.buckets.is_empty()
    }
}
