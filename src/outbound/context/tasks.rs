//! The tasks that an instance is running. They keep it from counting as idle, and their progress
//! goes on after the request that made them has its answer. After a reload they also keep it from
//! ending, until their results have been fetched.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::notifications::{CallChannel, TaskProgressTarget};
use crate::outbound::request::{UpstreamId, UpstreamRequest};
use crate::protocol::{Method, Object, Raw, ResultType};

const MAX_TASKS: usize = 4096;
const DEFAULT_TTL: Duration = Duration::from_secs(3600);
const MAX_TTL: Duration = Duration::from_secs(24 * 3600);
/// How long a task is remembered after its result was fetched, for that result to be presented.
const LINGER: Duration = Duration::from_secs(2);

/// The unfinished and unfetched tasks of one instance, by task id.
#[derive(Default)]
pub struct RunningTasks(Mutex<HashMap<String, RunningTask>>);

struct RunningTask {
    until: Instant,
    /// The request that created the task, whose id is its progress token. It is `None` once the
    /// task has finished, and at a stateless server, where a task needs no instance to run.
    request: Option<UpstreamId>,
    /// Whether its result comes from `tasks/result`, and not with its last status.
    is_legacy: bool,
    channel: Weak<CallChannel>,
    progress_target: Option<TaskProgressTarget>,
}

/// The task that a result creates, in either era.
pub fn created_task(request: UpstreamRequest, result: &Object) -> Option<Object> {
    match request.method {
        Method::CallTool if ResultType::of(result) == ResultType::Task => Some(result.clone()),
        Method::CallTool if request.params.get("task").is_some() => result.object("task"),
        _ => None,
    }
}

impl RunningTasks {
    /// Notes a task that a result creates, or shows to have ended.
    pub fn observe(
        &self,
        id: impl Into<Option<UpstreamId>>,
        request: UpstreamRequest,
        result: &Object,
    ) {
        if let Some(task) = created_task(request, result) {
            return self.insert(id.into(), request, &task);
        }
        let has_ended = match request.method {
            Method::GetTask => !matches!(
                result.string("status").as_deref(),
                Some("working" | "input_required")
            ),
            method => matches!(method, Method::TaskResult | Method::CancelTask),
        };
        if has_ended
            && let Some(name) = request.params.string("taskId")
            && let Some(task) = self.0.lock().get_mut(&*name)
        {
            task.request = None;
            if !(task.is_legacy && request.method == Method::GetTask) {
                task.until = task.until.min(Instant::now() + LINGER);
            }
        }
    }

    fn insert(&self, id: Option<UpstreamId>, request: UpstreamRequest, task: &Object) {
        let ttl = task.get("ttlMs").or(task.get("ttl")).and_then(Raw::parse);
        let running = RunningTask {
            until: Instant::now() + ttl.map_or(DEFAULT_TTL, Duration::from_millis).min(MAX_TTL),
            request: id,
            is_legacy: request.params.get("task").is_some(),
            channel: request.channel.map(Arc::downgrade).unwrap_or_default(),
            progress_target: (request.channel)
                .and_then(|channel| channel.task_progress.get().cloned()),
        };
        let mut tasks = self.unexpired();
        if tasks.len() >= MAX_TASKS {
            tasks.retain(|_, task| task.request.is_some());
        }
        if let Some(name) = task.string("taskId").filter(|_| tasks.len() < MAX_TASKS) {
            tasks.insert(name.into(), running);
        }
    }

    fn unexpired(&self) -> MutexGuard<'_, HashMap<String, RunningTask>> {
        let (mut tasks, now) = (self.0.lock(), Instant::now());
        tasks.retain(|_, task| task.until > now);
        tasks
    }

    /// The number of tasks that are running on the instance.
    pub fn count(&self) -> usize {
        self.unexpired()
            .values()
            .filter(|task| task.request.is_some())
            .count()
    }

    pub fn is_empty(&self) -> bool {
        self.unexpired().is_empty()
    }

    pub fn contains(&self, id: &str) -> bool {
        self.0.lock().contains_key(id)
    }

    /// Where the progress of the task that this request created goes: to its call while that runs,
    /// and then to the client's session.
    pub fn audience(
        &self,
        request: UpstreamId,
    ) -> Option<(Option<Arc<CallChannel>>, Option<TaskProgressTarget>)> {
        let tasks = self.0.lock();
        let task = tasks.values().find(|task| task.request == Some(request))?;
        Some((task.channel.upgrade(), task.progress_target.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn at_most_4096_tasks_are_held_and_for_a_day() {
        let (tasks, params) = (RunningTasks::default(), Object::new());
        for id in 0..4097 {
            let task = Object::new()
                .with("taskId", Raw::of(&id.to_string()))
                .with("ttlMs", Raw::of(&u32::MAX));
            tasks.insert(
                Some(UpstreamId(id)),
                UpstreamRequest::internal(Method::CallTool, &params),
                &task,
            );
        }
        assert!(
            tasks.audience(UpstreamId(4095)).is_some()
                && tasks.audience(UpstreamId(4096)).is_none()
        );
        for (seconds, count) in [(86_399, 4096), (1, 0)] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            assert_eq!(tasks.count(), count);
        }
    }
}
