//! Blocking work on one resource, in order and on one thread at a time. A thread for each job
//! would make hundreds that only wait for one another.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

type Job<R> = Box<dyn FnOnce(&R) + Send>;

/// Runs jobs on a resource in order, on a blocking thread that it holds only while it has jobs.
pub struct BlockingWorker<R>(Arc<WorkerState<R>>);

struct WorkerState<R> {
    resource: Mutex<R>,
    /// The queued jobs. `None` while no thread is running.
    waiting: Mutex<Option<VecDeque<Job<R>>>>,
}

impl<R: Send + 'static> BlockingWorker<R> {
    pub fn new(resource: R) -> BlockingWorker<R> {
        BlockingWorker(Arc::new(WorkerState {
            resource: Mutex::new(resource),
            waiting: Mutex::new(None),
        }))
    }

    /// Runs a job. Once queued, it runs even if the caller is cancelled.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&R) -> T + Send + 'static,
    ) -> io::Result<T> {
        let (done, outcome) = oneshot::channel();
        let job: Job<R> = Box::new(|resource| _ = done.send(work(resource)));
        if self.0.push(job) {
            // If the thread panics or never starts, those who wait are told and the next starts another.
            let state = scopeguard::guard(self.0.clone(), |shared| *shared.waiting.lock() = None);
            tokio::task::spawn_blocking(move || {
                while let Some(job) = state.pop() {
                    job(&state.resource.lock());
                }
                scopeguard::ScopeGuard::into_inner(state);
            });
        }
        outcome.await.map_err(io::Error::other)
    }
}

impl<R> WorkerState<R> {
    /// Queues a job. Returns whether a thread must be started for it.
    fn push(&self, job: Job<R>) -> bool {
        let mut waiting = self.waiting.lock();
        let was_idle = waiting.is_none();
        waiting.get_or_insert_default().push_back(job);
        was_idle
    }

    fn pop(&self) -> Option<Job<R>> {
        let mut waiting = self.waiting.lock();
        waiting.take_if(|jobs| jobs.is_empty());
        waiting.as_mut()?.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn jobs_run_in_the_order_in_which_they_came() {
        let worker = BlockingWorker::new(RefCell::new(Vec::new()));
        let note = |number| worker.run(move |seen| seen.borrow_mut().push(number));
        join_all((0..30).map(note)).await;
        let seen = worker.run(RefCell::take).await.unwrap();
        assert_eq!(seen, Vec::from_iter(0..30));
    }
}
