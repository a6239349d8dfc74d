//! Which task an id names for a user, and which version of the server has it.

use std::sync::Arc;

use chrono::DateTime;
use parking_lot::Mutex;

use super::selector::{Acquired, InstanceSelector};
use super::task_owners::{KnownTask, TaskKey, TaskOrigin, TaskOwners};
use crate::config::Isolation;
use crate::identity::{Principal, User};
use crate::outbound::context::created_task;
use crate::outbound::error::UpstreamError;
use crate::outbound::instance::Instance;
use crate::outbound::request::UpstreamRequest;
use crate::outbound::session::ServerLink;
use crate::protocol::Object;
use crate::state::digest;

/// How far one task's `createdAt` may vary, in milliseconds, since a server's store may round it.
const ROUNDING: u64 = 1000;

/// The tasks that users have created at a server, in this version or an earlier one.
pub struct ServerTasks {
    pub(super) selector: InstanceSelector,
    pub(super) owners: Arc<Mutex<TaskOwners>>,
}

impl ServerTasks {
    /// Whether the user is known to have been given any task.
    pub fn has_any(&self, user: &User) -> bool {
        self.owners.lock().has_any(user)
    }

    /// Notes that the client is given a task that it has just created.
    pub fn mark_relayed(&self, caller: &Principal, id: &str) {
        let key = self.key(caller, id);
        if let Some(task) = self.owners.lock().get(&caller.user, &key) {
            task.is_relayed = true;
        }
    }

    /// The origin of a task that the server has described, if it is the caller's.
    pub fn origin_of(&self, caller: &Principal, id: &str, task: &Object) -> Option<TaskOrigin> {
        let known = self.relayed(caller, id)?;
        let is_same = known.origin.link_id == self.link_id(caller, id) && !is_another(&known, task);
        is_same.then_some(known.origin)
    }

    /// Whether a sealed id still names its task. It proves who created that task, so this also
    /// records the owner again, as is needed after a restart.
    pub fn claim(&self, caller: &Principal, id: &str, origin: TaskOrigin) -> bool {
        if origin.link_id != self.link_id(caller, id) {
            return false;
        }
        let instance = self.selector.own_instance(caller);
        let link = instance.and_then(|instance| instance.current_link());
        let task = KnownTask {
            is_relayed: true,
            ..self.known_task(origin, link.as_deref())
        };
        let (key, shares_ids) = (self.key(caller, id), self.shares_ids(&task));
        (self.owners.lock()).claim(&caller.user, key, task, shares_ids)
    }

    /// Notes a task that a result creates, or shows to have ended.
    pub(super) fn observe(
        &self,
        caller: &Principal,
        instance: &Instance,
        link: &ServerLink,
        request: UpstreamRequest,
        result: &Object,
    ) {
        let created = created_task(request, result);
        if link.connection.is_stateless() && (created.is_some() || request.method.is_about_task()) {
            instance.context.tasks.observe(None, request, result);
        }
        let Some(created) = created else { return };
        let id = created.string("taskId").unwrap_or_default();
        let origin = TaskOrigin {
            link_id: self.link_id_of(Some(link)),
            created_at: created_at(&created),
        };
        let task = self.known_task(origin, Some(link));
        let (key, shares_ids) = (self.key(caller, &id), self.shares_ids(&task));
        (self.owners.lock()).insert(&caller.user, key, task, shares_ids);
    }

    /// The caller's task with this id, if their client was given it.
    pub(super) fn relayed(&self, caller: &Principal, id: &str) -> Option<KnownTask> {
        let key = self.key(caller, id);
        let known = self.owners.lock().get(&caller.user, &key).cloned();
        known.filter(|task| task.is_relayed)
    }

    /// Leases the instance of a replaced version that has the task, if one does.
    pub(super) async fn acquire_retired(
        &self,
        caller: &Principal,
        id: &str,
    ) -> Result<Option<Acquired>, UpstreamError> {
        let Some(instance) = self.retired_instance(caller, id) else {
            return Ok(None);
        };
        let lease = instance.lease();
        // A retired version is not told when its user disconnects their account.
        if let Some(used) = instance.context.user_bearer.get() {
            let stored = self.selector.user_credentials.reload(&caller.user).await?;
            if stored.is_none_or(|stored| stored.id != used.id) {
                return Ok(None);
            }
        }
        Ok(instance.current_link().map(|link| (lease, link)))
    }

    fn retired_instance(&self, caller: &Principal, id: &str) -> Option<Arc<Instance>> {
        let pool = self.relayed(caller, id)?.pool.upgrade();
        let pool = pool.filter(|pool| !Arc::ptr_eq(pool, &self.selector.pool))?;
        let instances = pool.lock().all();
        instances.into_iter().find(|instance| {
            let owner = instance.context.owner.get();
            owner.is_none_or(|owner| owner.includes(caller))
                && instance.is_kept_for_tasks()
                && instance.context.tasks.contains(id)
        })
    }

    /// The link id of the instance that a request about this task would reach.
    fn link_id(&self, caller: &Principal, id: &str) -> u64 {
        let retired = self.retired_instance(caller, id);
        let instance = retired.or_else(|| self.selector.pool.lock().get(&None));
        let link = instance.and_then(|instance| instance.current_link());
        self.link_id_of(link.as_deref())
    }

    /// A shared process or session may reuse an earlier one's ids for other users' tasks, so there
    /// an id is valid for one link only.
    fn link_id_of(&self, link: Option<&ServerLink>) -> u64 {
        let (server, is_stateless) = match link.map(|link| &link.connection) {
            Some(connection) => (connection.server(), connection.is_stateless()),
            None => (&*self.selector.context, self.selector.status.is_stateless()),
        };
        if server.config.isolation != Isolation::Shared || is_stateless {
            return 0;
        }
        link.map_or_else(|| fastrand::u64(..), |link| link.id)
    }

    fn known_task(&self, origin: TaskOrigin, link: Option<&ServerLink>) -> KnownTask {
        KnownTask {
            origin,
            pool: Arc::downgrade(&self.selector.pool),
            is_sessionless: match link {
                Some(link) => !link.can_hold_state(),
                None => self.selector.status.is_stateless(),
            },
            is_relayed: false,
        }
    }

    /// Whether the server cannot tell users apart, so that an id names one task among all of theirs.
    fn shares_ids(&self, task: &KnownTask) -> bool {
        !self.selector.context.credentials.is_in_use()
            && (task.is_sessionless || task.origin.link_id != 0)
    }

    /// A session that has its own instance has its own ids.
    fn key(&self, caller: &Principal, id: &str) -> TaskKey {
        let owner = self.selector.owner_for(caller);
        let session = owner.and_then(|owner| owner.session);
        digest([id.as_bytes(), &session.map_or([0; 16], |session| session.0)])
    }
}

/// Whether the server has described a later task under a known one's id.
pub(super) fn is_another(known: &KnownTask, task: &Object) -> bool {
    let times = known.origin.created_at.zip(created_at(task));
    times.is_some_and(|(known, given)| known.abs_diff(given) >= ROUNDING)
}

fn created_at(task: &Object) -> Option<i64> {
    let time = DateTime::parse_from_rfc3339(&task.string("createdAt")?).ok()?;
    Some(time.timestamp_millis())
}
