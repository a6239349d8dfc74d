//! Counting calls against the limits: in memory, or in a store that replicas share.

use std::time::Instant;

use itertools::Itertools;

use crate::gateway::failure::Refusal;
use crate::identity::Identity;
use crate::policy::{LimitConfig, LimitError, Limits, PatternTarget, Permit};
use crate::state::{SharedCounter, SharedLimitError, SharedPermit, Store, StoreError, digest};

/// Counts a call as running until it is released or dropped.
pub enum LimitPermit {
    Local { _permit: Permit },
    Shared(SharedPermit),
}

/// Enforces `policy.limits`, and each user's share of each server.
pub struct Limiter {
    configured: Vec<LimitConfig>,
    /// The counts of the configured limits, unless the store holds them.
    local: Limits,
    shares: Limits,
    store: Store,
}

impl Limiter {
    /// Limits that `earlier` also has keep their counts.
    pub fn new(
        configured: &[LimitConfig],
        has_users: bool,
        store: Store,
        earlier: Option<&Limiter>,
    ) -> Limiter {
        let (local, shares) = match earlier {
            Some(earlier) => (
                earlier.local.reloaded(configured, false),
                earlier.shares.reloaded(&[], has_users),
            ),
            None => (Limits::new(configured, false), Limits::new(&[], has_users)),
        };
        Limiter {
            configured: configured.to_vec(),
            local,
            shares,
            store,
        }
    }

    /// Takes a permit from the user's share of the server.
    pub fn acquire_user_permit(
        &self,
        user: &Identity,
        target: PatternTarget,
    ) -> Result<Option<Permit>, LimitError> {
        self.shares.admit(user, target, now)
    }

    /// Refuses a call that the counts in memory would stop. Nothing is counted.
    pub fn check_local(&self, user: &Identity, target: PatternTarget) -> Result<(), LimitError> {
        self.local.check(user, target, now)
    }

    /// Refuses a call that the counts in the store would stop. Nothing is counted.
    pub async fn check_shared(
        &self,
        user: &Identity,
        target: PatternTarget<'_>,
    ) -> Result<(), Refusal> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let exceeded = self.exceeded_limit(user, target).await;
        let exceeded = exceeded.map_err(store_failed)?;
        exceeded.map_or(Ok(()), |limit| Err(limit.into()))
    }

    /// Counts a call that is about to be sent. Returns `None` if no limit covers it.
    pub async fn charge(
        &self,
        user: &Identity,
        target: PatternTarget<'_>,
    ) -> Result<Option<LimitPermit>, Refusal> {
        if !self.store.is_shared() {
            let permit = self.local.admit(user, target, now)?;
            return Ok(permit.map(|_permit| LimitPermit::Local { _permit }));
        }
        if self.covering(user, target).next().is_none() {
            return Ok(None);
        }
        let permit = Box::pin(self.charge_shared(user, target)).await?;
        Ok(Some(LimitPermit::Shared(permit)))
    }

    /// Forgets the counts that no longer hold anyone back.
    pub fn sweep(&self) {
        self.local.sweep(now());
    }

    /// The limit that would stop a call now. Nothing is counted.
    pub async fn exceeded_limit(
        &self,
        user: &Identity,
        target: PatternTarget<'_>,
    ) -> Result<Option<LimitError>, StoreError> {
        let store = &self.store;
        if !store.is_shared() || self.covering(user, target).next().is_none() {
            return Ok(self.local.check(user, target, now).err());
        }
        let (limits, counts) = self.counts(user, target);
        let full = store.check_counts(counts).await?;
        Ok(full.and_then(|full| exceeded(&limits, user, &full)))
    }

    async fn charge_shared(
        &self,
        user: &Identity,
        target: PatternTarget<'_>,
    ) -> Result<SharedPermit, Refusal> {
        let (limits, counts) = self.counts(user, target);
        let counted = self.store.count_call(counts).await.map_err(store_failed)?;
        counted.map_err(|full| match exceeded(&limits, user, &full) {
            Some(limit) => limit.into(),
            None => store_failed(StoreError::Refused("it named no known limit".into())),
        })
    }

    fn covering(
        &self,
        user: &Identity,
        target: PatternTarget,
    ) -> impl Iterator<Item = &LimitConfig> {
        self.configured
            .iter()
            .filter(move |limit| limit.covers(user, target))
    }

    fn counts(
        &self,
        user: &Identity,
        target: PatternTarget,
    ) -> (Vec<&LimitConfig>, Vec<SharedCounter>) {
        let counter = |limit: &LimitConfig| SharedCounter {
            name: digest(limit.counter_key(&user.user, target)),
            rate: limit.rate.map(|rate| (rate.calls, rate.every)),
            concurrent: limit.concurrent,
        };
        let counters = self
            .covering(user, target)
            .map(|limit| (limit, counter(limit)));
        // Two limits with one count would count each call twice.
        counters.unique_by(|(_, counter)| counter.name).unzip()
    }
}

fn exceeded(
    limits: &[&LimitConfig],
    user: &Identity,
    full: &SharedLimitError,
) -> Option<LimitError> {
    Some(limits.get(full.index)?.exceeded(user, full.wait))
}

fn store_failed(error: StoreError) -> Refusal {
    error.log("a limit cannot be checked");
    Refusal::Unchecked("a limit covers it, and the gateway's store has failed")
}

/// The time by tokio's clock, which tests can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::policy::{Pattern, Per, Rate};

    const MINUTE: Duration = Duration::from_secs(60);
    const TARGET: PatternTarget = PatternTarget {
        server: "db",
        tool: Some("query"),
    };

    fn limit(rate: Option<Rate>, concurrent: Option<usize>) -> [LimitConfig; 1] {
        let per = Per {
            user: true,
            server: false,
            tool: false,
        };
        [LimitConfig {
            patterns: vec![Pattern::new("*")],
            users: Vec::new(),
            groups: Vec::new(),
            per,
            rate,
            concurrent,
            label: "limit 1".into(),
        }]
    }

    fn store() -> (tempfile::TempDir, Store) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("state.db")).unwrap();
        (folder, store)
    }

    #[tokio::test(start_paused = true)]
    async fn only_charging_uses_up_a_rate_and_time_restores_it() {
        let ((_folder, store), user) = (store(), Identity::named("ada", Vec::new()));
        let limits = limit(
            Some(Rate {
                calls: 1,
                every: MINUTE,
            }),
            None,
        );
        let limiter = Limiter::new(&limits, true, store, None);
        limiter.check_local(&user, TARGET).unwrap();
        assert!(limiter.charge(&user, TARGET).await.is_ok());

        tokio::time::advance(MINUTE / 4).await;
        let exceeded = limiter.exceeded_limit(&user, TARGET).await.unwrap();
        assert_eq!(exceeded.unwrap().retry_after, Some(MINUTE * 3 / 4));
        tokio::time::advance(MINUTE * 3 / 4).await;
        assert!(limiter.charge(&user, TARGET).await.is_ok());
    }

    #[tokio::test]
    async fn a_running_call_still_counts_after_a_reload() {
        let ((_folder, store), user) = (store(), Identity::named("ada", Vec::new()));
        let limits = limit(None, Some(1));
        let earlier = Limiter::new(&limits, true, store.clone(), None);
        let permit = earlier.charge(&user, TARGET).await.unwrap();

        let limiter = Limiter::new(&limits, true, store, Some(&earlier));
        assert!(limiter.check_local(&user, TARGET).is_err());
        drop(permit);
        assert!(limiter.check_local(&user, TARGET).is_ok());
    }
}
