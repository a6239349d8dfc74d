//! Which tasks each user is known to have created. A server cannot say: it may see all users as
//! one, even on an instance of their own.

use std::collections::HashMap;
use std::sync::Weak;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::pool::InstancePool;
use crate::identity::User;

const MAX_PER_USER: usize = 1024;
/// A user's tasks are forgotten when none has been created or asked about for this long.
const MAX_IDLE: Duration = Duration::from_secs(7 * 24 * 3600);

/// What tells a task from an earlier or later one with the same id.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct TaskOrigin {
    /// The link of a shared process or session, within which alone the id is valid, or else 0.
    pub link_id: u64,
    /// The task's `createdAt`, in milliseconds since 1970.
    pub created_at: Option<i64>,
}

/// What is known of one user's task.
#[derive(Clone, Default)]
pub struct KnownTask {
    pub origin: TaskOrigin,
    /// The instances of the server's version that created it.
    pub pool: Weak<Mutex<InstancePool>>,
    /// Whether its server has no session or process, whose end would show that ids may be reused.
    pub is_sessionless: bool,
    /// Whether the client was given it. The gateway runs other tasks by itself.
    pub is_relayed: bool,
}

/// A digest of a task's id.
pub type TaskKey = [u8; 32];

/// Each user's tasks, with when they were last used. All versions of a server share one table.
#[derive(Default)]
pub struct TaskOwners(HashMap<User, HashMap<TaskKey, (KnownTask, Instant)>>);

impl TaskOwners {
    pub fn get(&mut self, user: &User, key: &TaskKey) -> Option<&mut KnownTask> {
        let (task, used) = self.0.get_mut(user)?.get_mut(key)?;
        *used = Instant::now();
        Some(task)
    }

    pub fn has_any(&self, user: &User) -> bool {
        let tasks = self.0.get(user);
        tasks.is_some_and(|tasks| tasks.values().any(|(task, _)| task.is_relayed))
    }

    /// Adds a task in place of the user's earlier one with its id. If `shares_ids`, it replaces
    /// other users' too.
    pub fn insert(&mut self, user: &User, key: TaskKey, task: KnownTask, shares_ids: bool) {
        if shares_ids || !self.0.contains_key(user) {
            self.0.retain(|_, tasks| {
                if shares_ids {
                    tasks.remove(&key);
                }
                tasks.values().any(|(_, used)| used.elapsed() < MAX_IDLE)
            });
        }
        let tasks = self.0.entry(user.clone()).or_default();
        tasks.insert(key, (task, Instant::now()));
        if tasks.len() > MAX_PER_USER
            && let Some((&oldest, _)) = tasks.iter().min_by_key(|(_, (_, used))| *used)
        {
            tasks.remove(&oldest);
        }
    }

    /// Like `insert`, for a task that a sealed id names. Returns false if a task that is no older
    /// has taken its id.
    pub fn claim(&mut self, user: &User, key: TaskKey, task: KnownTask, shares_ids: bool) -> bool {
        if (self.get(user, &key)).is_some_and(|known| known.origin == task.origin) {
            return true;
        }
        let is_superseded = (self.0.iter())
            .filter(|(owner, _)| shares_ids || *owner == user)
            .filter_map(|(_, tasks)| tasks.get(&key))
            .any(|(known, _)| known.origin.created_at >= task.origin.created_at);
        if !is_superseded {
            self.insert(user, key, task, shares_ids);
        }
        !is_superseded
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::digest;

    fn created_at(time: Option<i64>) -> KnownTask {
        let mut task = KnownTask::default();
        (task.origin.created_at, task.is_relayed) = (time, true);
        task
    }

    #[tokio::test(start_paused = true)]
    async fn a_user_has_1024_known_tasks_at_a_server_for_a_week() {
        let mut owners = TaskOwners::default();
        let [author, reviewer] = ["author", "reviewer"].map(User::from);
        let key = |id: u32| digest([id.to_string()]);
        for id in 0..=1024 {
            owners.insert(&author, key(id), created_at(None), false);
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert!(owners.get(&author, &key(0)).is_none() && owners.get(&author, &key(1)).is_some());
        assert!(owners.get(&reviewer, &key(1)).is_none() && owners.has_any(&author));

        tokio::time::advance(MAX_IDLE).await;
        owners.insert(&reviewer, key(1), created_at(None), false);
        assert!(!owners.has_any(&author));
    }

    #[test]
    fn an_id_belongs_to_its_newest_task_unless_users_have_ids_of_their_own() {
        let [author, reviewer] = ["author", "reviewer"].map(User::from);
        for (user, time, shares_ids, is_claimed) in [
            (&author, Some(5), true, true),
            (&author, Some(4), false, false),
            (&reviewer, None, true, false),
            (&reviewer, Some(5), true, false),
            (&reviewer, Some(6), true, true),
            (&reviewer, Some(4), false, true),
        ] {
            let (mut owners, key) = (TaskOwners::default(), [0; 32]);
            owners.insert(&author, key, created_at(Some(5)), shares_ids);
            let claimed = owners.claim(user, key, created_at(time), shares_ids);
            assert_eq!(claimed, is_claimed, "{user} {time:?}");
            let stays = owners.get(&author, &key).is_some();
            assert_eq!(stays, time != Some(6));
        }
    }
}
