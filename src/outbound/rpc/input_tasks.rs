//! Input requests that a 2025-11-25 server sends as tasks. The gateway holds each task, so that any
//! client can answer it as a plain request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use crate::protocol::{Method, Object, Outcome, Raw, RpcError, meta};
use crate::state::random;

const MAX_TASKS: usize = 512;
const MAX_TTL: Duration = Duration::from_secs(3600);
const POLL_INTERVAL_MS: u64 = 500;

/// The tasks that the gateway holds for one connection, by id.
#[derive(Default)]
pub struct InputTasks(Mutex<HashMap<String, Arc<InputTask>>>);

pub struct InputTask {
    id: String,
    created: SystemTime,
    ttl: Duration,
    end: watch::Sender<Option<InputTaskEnd>>,
}

#[derive(Clone)]
struct InputTaskEnd {
    at: SystemTime,
    /// `None` if the server cancelled it.
    outcome: Option<Outcome>,
}

impl InputTasks {
    /// Creates a task. `options` is the request's `task` member.
    pub fn create(&self, options: &Raw) -> Result<Arc<InputTask>, RpcError> {
        let ttl = options.object().and_then(|task| task.get("ttl")?.parse());
        let mut tasks = self.0.lock();
        tasks.retain(|_, task| task.created.elapsed().is_ok_and(|age| age < task.ttl));
        if tasks.len() >= MAX_TASKS {
            let why = format!("{MAX_TASKS} tasks are already held.");
            return Err(RpcError::internal(why));
        }
        let task = Arc::new(InputTask {
            id: hex::encode(random::<16>()),
            created: SystemTime::now(),
            ttl: ttl.map_or(MAX_TTL, Duration::from_millis).min(MAX_TTL),
            end: watch::Sender::new(None),
        });
        tasks.insert(task.id.clone(), task.clone());
        Ok(task)
    }

    /// Answers `tasks/get`, `tasks/result` or `tasks/cancel`.
    pub fn answer(&self, method: Method, params: &Object) -> impl Future<Output = Outcome> + use<> {
        let id = params.string("taskId").unwrap_or_default();
        let task = self.0.lock().get(&*id).cloned();
        async move {
            let task = task.ok_or_else(|| RpcError::invalid_params("Task not found"))?;
            match method {
                Method::TaskResult => task.result().await,
                Method::CancelTask if !task.finish(None) => {
                    Err(RpcError::invalid_params("The task has already ended"))
                }
                _ => Ok(task.state()),
            }
        }
    }
}

impl InputTask {
    /// Ends the task with its answer, unless it is cancelled or expires first.
    pub async fn run(&self, answer: impl Future<Output = Outcome>) {
        let outcome = tokio::select! {
            outcome = answer => outcome,
            _ = self.result() => return,
            () = tokio::time::sleep(self.ttl) => Err(RpcError::internal("No answer came in time.")),
        };
        self.finish(Some(outcome));
    }

    /// Ends the task, and returns whether it was still running.
    fn finish(&self, outcome: Option<Outcome>) -> bool {
        let at = SystemTime::now();
        let ending = InputTaskEnd { at, outcome };
        self.end
            .send_if_modified(|end| end.is_none() && end.replace(ending).is_none())
    }

    pub fn state(&self) -> Object {
        let end = self.end.borrow();
        let status = match end.as_ref().map(|end| &end.outcome) {
            None => "working",
            Some(None) => "cancelled",
            Some(Some(Ok(_))) => "completed",
            Some(Some(Err(_))) => "failed",
        };
        let time = |at| humantime::format_rfc3339_millis(at).to_string();
        let state = json!({
            "taskId": self.id,
            "status": status,
            "createdAt": time(self.created),
            "lastUpdatedAt": time(end.as_ref().map_or(self.created, |end| end.at)),
            "ttl": self.ttl.as_millis(),
            "pollInterval": POLL_INTERVAL_MS,
        });
        Raw::of(&state).object().unwrap_or_default()
    }

    async fn result(&self) -> Outcome {
        let mut end = self.end.subscribe();
        let ended = end.wait_for(Option::is_some).await;
        let outcome = ended.ok().and_then(|end| end.clone()?.outcome);
        let mut result =
            outcome.ok_or_else(|| RpcError::invalid_params("The task was cancelled"))??;
        let related = Raw::of(&json!({"taskId": self.id}));
        result.edit("_meta", |meta| meta.set(meta::RELATED_TASK, related));
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    async fn ask(tasks: &InputTasks, method: Method, task: &InputTask) -> Outcome {
        tasks
            .answer(method, &Object::new().with("taskId", Raw::of(&task.id)))
            .await
    }

    #[tokio::test]
    async fn a_task_ends_once_with_its_answer_or_by_being_cancelled() {
        let tasks = InputTasks::default();
        let [answered, cancelled] = [(); 2].map(|()| tasks.create(&Raw::EMPTY_OBJECT).unwrap());
        assert_eq!(
            ask(&tasks, Method::GetTask, &answered)
                .await
                .unwrap()
                .string("status")
                .unwrap(),
            "working"
        );
        answered
            .run(async { Ok(Object::new().with("action", Raw::of("accept"))) })
            .await;
        assert_eq!(
            ask(&tasks, Method::TaskResult, &answered)
                .await
                .unwrap()
                .string("action")
                .unwrap(),
            "accept"
        );
        assert!(ask(&tasks, Method::CancelTask, &answered).await.is_err());

        let (state, ()) = tokio::join!(
            ask(&tasks, Method::CancelTask, &cancelled),
            cancelled.run(pending())
        );
        assert_eq!(state.unwrap().string("status").unwrap(), "cancelled");
    }

    #[test]
    fn a_server_has_512_tasks_for_its_input_requests() {
        let tasks = InputTasks::default();
        for _ in 0..512 {
            tasks.create(&Raw::EMPTY_OBJECT).unwrap();
        }
        let error = tasks.create(&Raw::EMPTY_OBJECT).err().unwrap();
        assert!(error.to_string().contains("512 tasks"), "{error}");
    }
}
