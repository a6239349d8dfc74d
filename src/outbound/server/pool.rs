//! The instances of a server by owner.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::identity::{Principal, User};
use crate::outbound::context::InstanceContext;
use crate::outbound::instance::{Instance, InstanceLease};

/// How many owners of ended instances are remembered, to tell them that their state is gone.
const MAX_EVICTED: usize = 10_000;

/// The user or session that an instance serves. `None` stands for everyone.
pub type InstanceOwner = Option<Principal>;

/// The running instances of one server. Leases are taken under its lock, so an instance that is
/// found idle stays so while that is held.
#[derive(Default)]
pub struct InstancePool {
    pub owned: HashMap<InstanceOwner, Arc<Instance>>,
    /// The instance that discovered the listing, until a user takes it.
    pub spare: Option<Arc<Instance>>,
    /// When a spare was last started.
    pub spare_started_at: Option<tokio::time::Instant>,
    /// The owners whose instance was ended with state in it, and who have yet to be told.
    evicted_with_state: HashSet<Principal>,
}

impl InstancePool {
    pub fn count(&self) -> usize {
        self.owned.len() + usize::from(self.spare.is_some())
    }

    pub fn all(&self) -> Vec<Arc<Instance>> {
        let owned = self.owned.values();
        self.spare.iter().chain(owned).cloned().collect()
    }

    pub fn get(&self, owner: &InstanceOwner) -> Option<Arc<Instance>> {
        self.owned.get(owner).cloned()
    }

    pub fn lease(&self, owner: &InstanceOwner) -> Option<InstanceLease> {
        self.owned.get(owner).map(Instance::lease)
    }

    pub fn count_of(&self, user: &User) -> usize {
        let owners = self.owned.keys().flatten();
        owners.filter(|owner| owner.user == *user).count()
    }

    /// The instance that may end to make room for one of `user`'s: the spare, or the longest idle
    /// that holds no state, or else the user's own longest idle. Another user's state never ends.
    pub fn replaceable(&self, user: Option<&User>, only_own: bool) -> Option<Arc<Instance>> {
        let idle = self.owned.iter().filter_map(|(owner, instance)| {
            let is_own = owner.as_ref().map(|owner| &owner.user) == user;
            let since = (is_own || !only_own).then(|| instance.idle_since())??;
            let holds_state = instance.holds_state();
            (is_own || !holds_state).then_some(((holds_state, since), instance))
        });
        let longest_idle = idle.min_by_key(|(order, _)| *order).map(|(_, one)| one);
        self.spare.as_ref().or(longest_idle).cloned()
    }

    /// Adds an instance, and leases it.
    pub fn insert_and_lease(
        &mut self,
        owner: InstanceOwner,
        instance: Arc<Instance>,
    ) -> InstanceLease {
        let evicted = &mut self.evicted_with_state;
        let had_state = owner.as_ref().is_some_and(|owner| evicted.remove(owner));
        instance.lost_state.store(had_state, Ordering::Relaxed);
        self.owned.insert(owner, instance.clone());
        instance.lease()
    }

    /// Ends the instance, if it is still in the pool.
    pub fn remove(&mut self, instance: &Arc<Instance>) {
        let is_same = |other: &Arc<Instance>| Arc::ptr_eq(other, instance);
        let owner = instance.context.owner.get().cloned();
        if self.spare.take_if(|spare| is_same(spare)).is_none() {
            if !self.owned.get(&owner).is_some_and(is_same) {
                return;
            }
            self.owned.remove(&owner);
        }
        if has_state_to_lose(instance) {
            if self.evicted_with_state.len() >= MAX_EVICTED {
                self.evicted_with_state
                    .retain(|owner| owner.session.is_none() && fastrand::bool());
            }
            self.evicted_with_state.extend(owner);
        }
        *instance.reservation.lock() = None;
        instance.listing.retire();
    }

    /// Ends every instance that `matches`.
    pub fn remove_all(&mut self, matches: impl Fn(&InstanceContext) -> bool) {
        for instance in self.all().iter().filter(|one| matches(&one.context)) {
            self.remove(instance);
        }
    }

    /// Ends the instance of a session that is over, and forgets the session.
    pub fn end_session(&mut self, session: &Principal) {
        if let Some(instance) = self.get(&Some(session.clone())) {
            self.remove(&instance);
        }
        self.evicted_with_state.remove(session);
    }

    /// Has the owners in the pool of a server's old version told that their state is gone.
    pub fn succeed(&mut self, old: &InstancePool) {
        let with_state = old.owned.iter().filter(|(_, one)| has_state_to_lose(one));
        let owners = with_state.filter_map(|(owner, _)| owner.as_ref());
        for owner in owners.chain(&old.evicted_with_state) {
            match self.owned.get(&Some(owner.clone())) {
                Some(own) => own.lost_state.store(true, Ordering::Relaxed),
                None => _ = self.evicted_with_state.insert(owner.clone()),
            }
        }
    }
}

/// Whether the instance's owner must be told if it ends.
fn has_state_to_lose(instance: &Instance) -> bool {
    instance.holds_state() || instance.lost_state.load(Ordering::Relaxed)
}
