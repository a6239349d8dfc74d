//! The counts behind the limits, in shards, so that calls of different users rarely meet at a lock.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::{LimitConfig, LimitError, Rate};
use crate::identity::Identity;

const SHARDS: usize = 128;

/// How many buckets a rate's window is divided into. Calls in one bucket expire together, which
/// bounds a counter's memory whatever its rate.
const BUCKETS: u32 = 256;

/// The counters of all limits. Those of one user are in one shard, and so are those that a server's
/// users share. So a call locks two shards at most, its user's first.
pub struct Counters {
    by_user: [Arc<Shard>; SHARDS],
    by_server: [Arc<Shard>; SHARDS],
}

/// Counters by their keys. It is aligned so that no two shards share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<HashMap<u64, Counter>>);

/// A call as it is counted.
pub struct CountedCall<'a> {
    pub user: &'a Identity,
    /// The limits that cover it, each with the key of its counter.
    pub limits: Vec<(u64, &'a LimitConfig)>,
    /// The hashes of its user and of its server, each only if a limit counts in that shard.
    pub shard_hashes: [Option<u64>; 2],
}

/// Counts a call toward the concurrency limits until it is dropped.
#[must_use]
pub struct Permit(Vec<(Arc<Shard>, u64)>);

impl Default for Counters {
    fn default() -> Counters {
        let shards = || std::array::from_fn(|_| Arc::default());
        Counters {
            by_user: shards(),
            by_server: shards(),
        }
    }
}

impl Counters {
    /// Refuses a call that exceeds a limit. Otherwise, with `counts`, it counts it against them all.
    pub fn admit(
        &self,
        call: CountedCall,
        now: Instant,
        counts: bool,
    ) -> Result<Option<Permit>, LimitError> {
        let [user, server] = call.shard_hashes;
        let mut shards =
            [(&self.by_user, user), (&self.by_server, server)].map(|(shards, hash)| {
                let shard = &shards[hash? as usize % SHARDS];
                Some((shard, shard.0.lock()))
            });
        let side = |limit: &LimitConfig| usize::from(!limit.per.user);
        let errors = call.limits.iter().filter_map(|(key, limit)| {
            let (_, counters) = shards[side(limit)].as_mut()?;
            counters.get_mut(key)?.exceeded(limit, call.user, now)
        });
        // Report the longest wait, since only then can a retry succeed.
        if let Some(exceeded) = errors.max_by_key(|exceeded| exceeded.retry_after) {
            return Err(exceeded);
        } else if !counts {
            return Ok(None);
        }
        let held = call.limits.iter().filter_map(|(key, limit)| {
            let (shard, counters) = shards[side(limit)].as_mut()?;
            let counter = counters.entry(*key).or_default();
            if let Some(rate) = limit.rate {
                counter.record(rate, now);
            }
            limit.concurrent?;
            counter.running += 1;
            Some((Arc::clone(shard), *key))
        });
        Ok(Some(Permit(held.collect())))
    }

    /// Removes the counters that have no running or recent calls.
    pub fn sweep(&self, now: Instant) {
        for shard in self.by_user.iter().chain(&self.by_server) {
            let mut counters = shard.0.lock();
            counters.retain(|_, counter| {
                counter.expire(now);
                !counter.is_idle()
            });
            counters.shrink_to_fit();
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for (shard, key) in &self.0 {
            if let Entry::Occupied(mut counter) = shard.0.lock().entry(*key) {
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
    fn exceeded(
        &mut self,
        limit: &LimitConfig,
        user: &Identity,
        now: Instant,
    ) -> Option<LimitError> {
        self.expire(now);
        if limit.rate.is_some_and(|rate| self.recent >= rate.calls) {
            return Some(limit.exceeded(
                user,
                self.buckets.front().map(|oldest| oldest.expires - now),
            ));
        }
        let is_full = limit.concurrent.is_some_and(|max| self.running >= max);
        is_full.then(|| limit.exceeded(user, None))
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
