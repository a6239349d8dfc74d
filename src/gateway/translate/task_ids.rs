//! Task ids as clients see them: sealed, so that each leads to its server for its user alone.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::catalog::ServerId;
use crate::cluster::ReplicaId;
use crate::gateway::call::{Call, Caller};
use crate::gateway::servers::Servers;
use crate::outbound::{Server, TaskOrigin};
use crate::protocol::{Object, Raw, meta};
use crate::state::{Binding, Purpose, Sealer};

/// A task's server, its id there, its link id, the one replica where that link id is good, and its
/// `createdAt`. Ids from earlier releases lack the last member, and are sealed again without it.
#[derive(Serialize, Deserialize)]
struct TaskIdPayload(
    String,
    String,
    u64,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Option<ReplicaId>>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<i64>,
);

fn binding(caller: &Caller) -> Binding<'_> {
    Binding {
        purpose: Purpose::Task,
        user: &caller.principal.user,
        subject: &[],
    }
}

/// Seals and opens task ids.
#[derive(derive_more::Constructor)]
pub struct TaskIds {
    pub(super) servers: Arc<Servers>,
    sealer: Sealer,
}

impl TaskIds {
    /// Seals the `taskId` of a task, or of something that refers to one. A sealed id gives access
    /// to its task, so this is `None` unless the caller is known to have created it.
    pub fn seal(&self, caller: &Caller, server: &Server, task: &Object) -> Option<Raw> {
        let id = task.string("taskId")?;
        let TaskOrigin {
            link_id,
            created_at,
        } = server.tasks.origin_of(&caller.principal, &id, task)?;
        let replica = self.servers.replica().filter(|_| link_id != 0);
        // The members are told apart by position, so this one is written if the next is.
        let replica = (replica.is_some() || created_at.is_some()).then_some(replica);
        let name = server.name().to_string();
        let sealed = TaskIdPayload(name, id.into(), link_id, replica, created_at);
        let payload = serde_json::to_vec(&sealed).ok()?;
        Some(Raw::of(&self.sealer.seal_stable(binding(caller), &payload)))
    }

    /// Seals the id of the task that a message relates to, or drops it if the task is not the caller's.
    pub fn seal_related(&self, caller: &Caller, server: &str, message: &mut Object) {
        let related = |meta: Object| meta.object(meta::RELATED_TASK);
        let Some(task) = message.object("_meta").and_then(related) else {
            return;
        };
        let server = self.servers.named(server);
        match server.and_then(|server| self.seal(caller, server, &task)) {
            Some(id) => message.edit("_meta", |meta| {
                meta.set(meta::RELATED_TASK, task.with("taskId", id).to_raw())
            }),
            None => meta::remove_from(message, meta::RELATED_TASK),
        }
    }

    /// Turns the task that a request says it relates to back into its server's, or drops the claim.
    pub fn open_related(&self, call: &mut Call, server: ServerId) {
        if let Some(claimed) = call.meta.remove(meta::RELATED_TASK)
            && let Some(id) = claimed.object().and_then(|mut task| task.remove("taskId"))
            && let Some((named, id)) = self.open(&call.caller, &id)
            && named == server
        {
            let task = Object::new().with("taskId", Raw::of(&id));
            call.meta.set(meta::RELATED_TASK, task.to_raw());
        }
    }

    fn unseal(&self, caller: &Caller, id: &Raw) -> Option<(ServerId, TaskIdPayload)> {
        let payload = self.sealer.open(binding(caller), id.string()?.as_bytes())?;
        let payload: TaskIdPayload = serde_json::from_slice(&payload).ok()?;
        let layout = self.servers.layout();
        Some((layout.server_named(caller.endpoint, &payload.0)?, payload))
    }

    /// A task's server, and its replica if it is on a shared instance.
    pub fn origin(&self, caller: &Caller, id: &Raw) -> Option<(ServerId, Option<ReplicaId>)> {
        let (server, TaskIdPayload(.., replica, _)) = self.unseal(caller, id)?;
        Some((server, replica.flatten()))
    }

    /// Opens a sealed id into its server and that server's own id, unless that is known to name
    /// another task by now.
    pub fn open(&self, caller: &Caller, id: &Raw) -> Option<(ServerId, String)> {
        let (server, TaskIdPayload(_, id, link_id, _, created_at)) = self.unseal(caller, id)?;
        let (tasks, origin) = (
            &self.servers[server].tasks,
            TaskOrigin {
                link_id,
                created_at,
            },
        );
        (tasks.claim(&caller.principal, &id, origin)).then_some((server, id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_from_an_earlier_release_opens_and_is_written_alike() {
        let released = r#"["server","1",0]"#;
        let payload: TaskIdPayload = serde_json::from_str(released).unwrap();
        assert_eq!(serde_json::to_string(&payload).unwrap(), released);
    }
}
