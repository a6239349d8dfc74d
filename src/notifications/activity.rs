//! The signs of life that a server gives for a call before it answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// Tracks a call's progress and open input requests, which extend its timeout.
#[derive(Default)]
pub struct CallActivity {
    /// Outside the lock, since every call resets it.
    has_begun: AtomicBool,
    state: Mutex<ActivityState>,
    contention: Notify,
}

#[derive(Default)]
struct ActivityState {
    /// The time of the latest progress, or of the end of the latest input request.
    latest: Option<Instant>,
    open_input_requests: usize,
}

/// Counts a call as waiting for its client, and not for its server, until it is dropped.
pub struct InputWait(Arc<CallActivity>);

impl CallActivity {
    /// Resets `has_begun` for the call's next request.
    pub fn start_request(&self) {
        self.has_begun.store(false, Ordering::Release);
    }

    /// Notes a notification for the call. Only progress restarts its timeout.
    pub fn note_message(&self, is_progress: bool) {
        self.has_begun.store(true, Ordering::Release);
        if is_progress {
            self.state.lock().latest = Some(Instant::now());
        }
    }

    /// Stops the call's timeout until the returned guard is dropped.
    pub fn begin_input_wait(self: &Arc<Self>) -> InputWait {
        self.has_begun.store(true, Ordering::Release);
        self.state.lock().open_input_requests += 1;
        InputWait(self.clone())
    }

    /// Signals that another input request cannot be attributed for as long as this call runs.
    pub fn note_contention(&self) {
        self.contention.notify_waiters();
    }

    /// Returns at the next `note_contention`.
    pub async fn until_contention(&self) {
        self.contention.notified().await;
    }

    /// Whether the server has sent anything for the present request, and so has begun to run it.
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Acquire)
    }

    pub fn is_awaiting_input(&self) -> bool {
        self.state.lock().open_input_requests > 0
    }

    /// How long the server has been silent, if it has ever sent progress or an input request.
    pub fn idle_time(&self) -> Option<Duration> {
        let state = self.state.lock();
        if state.open_input_requests > 0 {
            return Some(Duration::ZERO);
        }
        state.latest.map(|latest| latest.elapsed())
    }
}

impl Drop for InputWait {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.open_input_requests -= 1;
        state.latest = Some(Instant::now());
    }
}
