//! Task ids as clients see them: sealed, so that each leads to its server for its user alone.

use super::{Caller, Gateway};
use crate::catalog::ServerId;
use crate::protocol::{Object, Raw, meta};
use crate::state::{Binding, Purpose};

fn binding(caller: &Caller) -> Binding<'_> {
    Binding {
        purpose: Purpose::Task,
        user: &caller.who.user,
        subject: &[],
    }
}

impl Gateway {
    /// Seals the `taskId` of a task, or of something that refers to one.
    pub(super) fn present_task_id(&self, caller: &Caller, server: &str, task: &mut Object) {
        if let Some(id) = task.string("taskId") {
            let payload = serde_json::to_vec(&(server, id)).unwrap_or_default();
            task.set(
                "taskId",
                Raw::of(&self.sealer.seal_stable(binding(caller), &payload)),
            );
        }
    }

    pub(super) fn present_related_task(&self, caller: &Caller, server: &str, message: &mut Object) {
        if let Some(mut meta) = message
            .object("_meta")
            .filter(|meta| meta.get(meta::RELATED_TASK).is_some())
        {
            meta.edit(meta::RELATED_TASK, |task| {
                self.present_task_id(caller, server, task)
            });
            message.set("_meta", meta.to_raw());
        }
    }

    pub(super) fn open_task_id(&self, caller: &Caller, id: &Raw) -> Option<(ServerId, String)> {
        let payload = self.sealer.open(binding(caller), id.string()?.as_bytes())?;
        let (server, original): (String, String) = serde_json::from_slice(&payload).ok()?;
        Some((
            self.layout().server_named(caller.endpoint, &server)?,
            original,
        ))
    }
}
