//! Decides which objects are evicted: those that have expired, and those over a quota.

use std::collections::BinaryHeap;
use std::io;
use std::sync::Arc;

use super::allowances::{Allowances, QuotaScope};
use super::backend::{ObjectBackend, ObjectListing};
use super::{ObjectKey, OwnerHash};
use crate::config::OutputConfig;
use crate::output::id::SpillId;

/// Objects are listed once each time a sixteenth of a quota is added, not for each spill.
const STEPS: u64 = 16;

#[derive(derive_more::Constructor)]
pub struct Quotas {
    backend: Arc<ObjectBackend>,
    config: OutputConfig,
    pub allowances: Allowances,
}

impl Quotas {
    /// The most that one result can store.
    pub fn largest(&self) -> u64 {
        self.config.quota_per_user.min(self.config.quota_total)
    }

    /// Accounts for `added` bytes that were just stored, and if necessary evicts objects that are
    /// not `protected`.
    pub fn charge(&self, owner: OwnerHash, added: u64, protected: &[SpillId]) -> io::Result<()> {
        for scope in [Some(owner), None] {
            if !self.allowances.spend(scope, added) {
                self.trim(scope, protected)?;
            }
        }
        Ok(())
    }

    pub fn sweep(&self) -> io::Result<()> {
        self.allowances.forget_users();
        self.trim(None, &[])
    }

    fn trim(&self, scope: QuotaScope, protected: &[SpillId]) -> io::Result<()> {
        let quota = scope.map_or(self.config.quota_total, |_| self.config.quota_per_user);
        // Granted ahead, so that spills which arrive meanwhile do not each list the store too.
        let step = quota / STEPS;
        self.allowances.grant(scope, step);
        let (evicted, kept) = self.select_evictions(self.backend.list(scope)?, protected);
        self.allowances
            .spend(scope, (kept + step).saturating_sub(quota));
        self.backend.remove(evicted)
    }

    /// The objects to remove, and the size of the rest.
    fn select_evictions(
        &self,
        listing: ObjectListing,
        protected: &[SpillId],
    ) -> (Vec<ObjectKey>, u64) {
        let (mut evicted, mut usages) = (Vec::new(), BinaryHeap::new());
        let is_expired = |(id, _): &(SpillId, u64)| id.age() > self.config.keep_for;
        for (owner, mut objects) in listing {
            let size = objects.iter().map(|(_, size)| size).sum();
            objects.retain(|(id, _)| !protected.contains(id));
            objects.sort_unstable_by(|a, b| b.cmp(a));
            let mut usage = UserUsage::new(size, owner, objects);
            while usage.removable.last().is_some_and(is_expired) {
                usage.evict_oldest(&mut evicted);
            }
            let target_size = target_size(usage.size, self.config.quota_per_user);
            while usage.size > target_size && usage.evict_oldest(&mut evicted).is_some() {}
            usages.push(usage);
        }
        let mut kept = usages.iter().map(|usage| usage.size).sum();
        let target_size = target_size(kept, self.config.quota_total);
        while kept > target_size
            && let Some(mut largest) = usages.pop()
        {
            if let Some(size) = largest.evict_oldest(&mut evicted) {
                kept -= size;
                usages.push(largest);
            }
        }
        (evicted, kept)
    }
}

/// The size to shrink to. Usage over its quota goes one step below it, so that the next spill needs
/// no listing.
fn target_size(size: u64, quota: u64) -> u64 {
    if size > quota {
        quota - quota / STEPS
    } else {
        size
    }
}

/// One user's objects. Values sort by total size.
#[derive(PartialEq, Eq, PartialOrd, Ord, derive_more::Constructor)]
struct UserUsage {
    size: u64,
    owner: OwnerHash,
    /// Oldest last.
    removable: Vec<(SpillId, u64)>,
}

impl UserUsage {
    /// Adds the oldest object to `evicted`, and returns its size.
    fn evict_oldest(&mut self, evicted: &mut Vec<ObjectKey>) -> Option<u64> {
        let (id, size) = self.removable.pop()?;
        self.size -= size;
        let owner = self.owner;
        evicted.push(ObjectKey { owner, id });
        Some(size)
    }
}
