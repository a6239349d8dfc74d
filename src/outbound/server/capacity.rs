//! Whether a server may have another instance, and which one ends to make room for it.

use std::sync::Arc;

use super::pool::{InstanceOwner, InstancePool};
use crate::outbound::context::ServerContext;
use crate::outbound::error::UpstreamError;
use crate::outbound::memory::{ProcessMemory, Starting};
use crate::overload::{Budget, Reservation};

/// The limit of a remote server without `maxInstances`, whose sessions cost little.
const MAX_SESSIONS: usize = 20_000;
/// The limit of a stdio server without `maxInstances`, on a system that does not show its memory.
const MAX_PROCESSES: usize = 64;
/// One user's instances of a server without `maxInstances`. Many clients never end their sessions.
const MAX_PER_USER: usize = 256;
/// The least limit on users' instances of a stateless server. Each is only a token, a listing and one
/// stream.
const MAX_STATELESS_USERS: usize = 1024;

/// Admits a server's new instances, within `maxInstances` or else the memory that is available.
pub struct Capacity {
    context: Arc<ServerContext>,
    budget: Arc<Budget>,
    /// Set if memory is the bound. The budget is then the one that all such servers share.
    memory: Option<Arc<ProcessMemory>>,
}

/// Leave to start one instance.
pub struct Permit {
    pub reservation: Reservation<Arc<Budget>>,
    pub starting: Option<Starting>,
}

/// An instance that a call needs.
pub struct Newcomer<'a> {
    pub owner: &'a InstanceOwner,
    /// Whether it is a user's own instance of a stateless server.
    pub is_stateless: bool,
    /// Whether its call can still wait for other processes to finish starting.
    pub can_wait: bool,
}

impl Capacity {
    pub fn new(context: Arc<ServerContext>, memory: Option<Arc<ProcessMemory>>) -> Capacity {
        let is_bound_by_memory = context.is_process() && context.config.max_instances.is_none();
        let memory = memory.filter(|_| is_bound_by_memory);
        let budget = match &memory {
            Some(memory) => memory.budget.clone(),
            None => Arc::new(Budget::new(0)),
        };
        Capacity {
            context,
            budget,
            memory,
        }
    }

    fn fixed_limit(&self, is_stateless: bool) -> usize {
        match self.context.config.max_instances {
            Some(limit) if is_stateless => limit.max(MAX_STATELESS_USERS),
            Some(limit) => limit,
            None if self.context.is_process() => MAX_PROCESSES,
            None => MAX_SESSIONS,
        }
    }

    /// Admits the instance that reads the baseline. A server has one at most, so memory is not asked.
    pub fn admit_spare(&self, pool: &InstancePool) -> Option<Permit> {
        let fits = self.memory.is_some() || pool.count() < self.fixed_limit(false);
        fits.then(|| Permit {
            reservation: Reservation::force(self.budget.clone(), None, 1).0,
            starting: self.memory.as_ref().map(|memory| memory.count_start()),
        })
    }

    /// Admits an instance, ending an idle one if need be. Returns `None` if it should be asked again
    /// in a moment, since the processes that are starting may yet leave room.
    pub fn admit(
        &self,
        pool: &mut InstancePool,
        newcomer: Newcomer,
    ) -> Result<Option<Permit>, UpstreamError> {
        let starting = self.memory.as_ref().map(|memory| memory.count_start());
        let may_rise = match self.memory.as_ref().zip(starting.as_ref()) {
            Some((memory, starting)) => memory.update_limit(starting),
            None => {
                (self.budget).set_limit(self.fixed_limit(newcomer.is_stateless) as u64);
                false
            }
        };
        let user = newcomer.owner.as_ref().map(|owner| &owner.user);
        let own = user.map_or(0, |user| pool.count_of(user));
        // Only a user's further instances count toward their share, so the last place can be taken.
        let holder = user.filter(|_| own > 0 && self.context.has_users());
        let (reservation, fits) = Reservation::force(self.budget.clone(), holder, 1);
        // Each server may have one process, however little memory there is.
        let fits = fits || self.memory.is_some() && pool.owned.is_empty();
        let has_too_many = self.context.config.max_instances.is_none() && own >= MAX_PER_USER;
        if !fits && !has_too_many && may_rise && newcomer.can_wait {
            return Ok(None);
        } else if !fits || has_too_many {
            self.make_room(pool, &newcomer, has_too_many || holder.is_some())?;
        }
        Ok(Some(Permit {
            reservation,
            starting,
        }))
    }

    /// Ends an idle instance, or refuses the newcomer. A user who has their share replaces only one
    /// of their own.
    fn make_room(
        &self,
        pool: &mut InstancePool,
        newcomer: &Newcomer,
        has_share: bool,
    ) -> Result<(), UpstreamError> {
        let (server, metrics) = (&*self.context.name, self.context.metrics());
        let limit = self.fixed_limit(newcomer.is_stateless);
        let bound = match self.context.config.max_instances {
            Some(_) => format!("its maxInstances of {limit}"),
            None if self.memory.is_some() => "the gateway's memory".into(),
            None => format!("its limit of {limit} instances"),
        };
        let cause = if has_share {
            format!("this user's instances have their share of {bound}")
        } else {
            format!("{bound} leaves no room for another instance")
        };
        let owner = newcomer.owner.as_ref();
        let user = owner.map(|owner| &*owner.user);
        let Some(idle) = pool.replaceable(owner.map(|owner| &owner.user), has_share) else {
            metrics.instances_refused.with_label_values(&[server]).inc();
            tracing::warn!(server, user, cause, "an instance was refused");
            let cause = format!("{cause}, and the others are in use; try again later");
            return Err(UpstreamError::not_sent(cause));
        };
        if idle.holds_state() {
            metrics.instances_evicted.with_label_values(&[server]).inc();
            tracing::warn!(server, user, cause, "an instance was ended to make room");
        }
        pool.remove(&idle);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::identity::Principal;
    use crate::outbound::context::ConfigServices;
    use crate::outbound::instance::Instance;
    use crate::outbound::memory::READING_INTERVAL;

    /// A server whose instances are bound by the memory that `folder` shows.
    fn bound_by_memory(folder: &TempDir) -> Capacity {
        let mut config = crate::config::of_url("http://127.0.0.1:1/mcp", None).unwrap();
        let services = ConfigServices::in_folder(&config, folder);
        let id = services.catalog.layout().server_ids()[0];
        let memory = Arc::new(ProcessMemory::new(folder.path()).unwrap());
        Capacity {
            context: Arc::new(ServerContext::new(id, config.servers.remove(0), services)),
            budget: memory.budget.clone(),
            memory: Some(memory),
        }
    }

    #[tokio::test]
    async fn starts_wait_for_each_other_and_are_refused_only_when_memory_is_short() {
        let folder = tempfile::tempdir().unwrap();
        ProcessMemory::fake_machine(folder.path(), 0);
        let (capacity, mut pool) = (bound_by_memory(&folder), InstancePool::default());
        let mut start = |user: &str| {
            let owner = Some(Principal::of_user(user.into()));
            let newcomer = Newcomer {
                owner: &owner,
                is_stateless: false,
                can_wait: true,
            };
            let permit = capacity.admit(&mut pool, newcomer)?;
            let instance = Instance::new(capacity.context.clone());
            Ok::<_, UpstreamError>(permit.map(|it| (it, pool.insert_and_lease(owner, instance))))
        };
        let (permit, _first) = start("first").unwrap().unwrap();
        drop(permit);
        let refusal = start("second").err().unwrap().cause;
        assert!(refusal.starts_with("the gateway's memory"), "{refusal}");

        ProcessMemory::fake_machine(folder.path(), 6);
        tokio::time::sleep(READING_INTERVAL).await;
        let [second, _third] = ["second", "third"].map(|user| start(user).unwrap().unwrap());
        assert!(start("fourth").unwrap().is_none());
        drop(second.0.starting);
        assert!(start("fourth").unwrap().is_some());
    }
}
