//! Noticing that work waits for the CPU. Until the queue has been worked off, each user may start
//! only a few calls, so those who flood lose most and the others nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// How many calls each user may start once the runtime is one second behind. It halves with each
/// of the next two seconds.
const CALLS_PER_USER: u32 = 32;
const STUCK_SECONDS: u32 = 60;

pub(super) static LAG: Lag = Lag::new();

/// How far the serving runtime is behind.
pub(super) struct Lag {
    seconds: AtomicU32,
    /// How many calls each user has attempted since the process fell behind.
    attempts: Mutex<BTreeMap<Arc<str>, u32>>,
}

/// Whether the threads that serve calls have stopped altogether.
pub fn is_stuck() -> bool {
    LAG.is_stuck()
}

/// Times a task through the queues of the runtime that serves calls. Run it on another.
pub async fn watch(serving: Handle) {
    loop {
        sleep(PROBE_INTERVAL).await;
        // Spawning passes the runtime's shared queue, and yielding that of a thread.
        LAG.measure(serving.spawn(tokio::task::yield_now())).await;
    }
}

impl Lag {
    const fn new() -> Lag {
        Lag {
            seconds: AtomicU32::new(0),
            attempts: Mutex::new(BTreeMap::new()),
        }
    }

    #[inline]
    pub fn admits(&self, user: &Arc<str>) -> bool {
        match self.seconds.load(Relaxed) {
            0 => true,
            seconds => self.count_attempt(user) <= CALLS_PER_USER >> (seconds - 1).min(2),
        }
    }

    #[cold]
    fn count_attempt(&self, user: &Arc<str>) -> u32 {
        let mut all = self.attempts.lock();
        let attempts = all.entry(user.clone()).or_default();
        *attempts = attempts.saturating_add(1);
        *attempts
    }

    fn is_stuck(&self) -> bool {
        self.seconds.load(Relaxed) >= STUCK_SECONDS
    }

    /// Counts the seconds until `probe` completes. It counts timeouts and reads no clock, so that a
    /// machine that was suspended does not seem far behind.
    async fn measure(&self, mut probe: impl Future + Unpin) {
        while timeout(Duration::from_secs(1), &mut probe).await.is_err() {
            self.seconds.fetch_add(1, Relaxed);
        }
        self.seconds.store(0, Relaxed);
        self.attempts.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_users_allowance_shrinks_with_the_lag_and_ends_with_it() {
        static LAG: Lag = Lag::new();
        tokio::spawn(LAG.measure(Box::pin(sleep(Duration::from_secs(62)))));
        let start = tokio::time::Instant::now();
        for (second, allowed) in [(0, 99), (1, 32), (2, 16), (59, 8), (60, 8), (62, 99)] {
            tokio::time::sleep_until(start + Duration::from_millis(second * 1000 + 500)).await;
            let user = second.to_string().into();
            assert_eq!((0..99).filter(|_| LAG.admits(&user)).count(), allowed);
            assert_eq!(LAG.is_stuck(), second == 60);
        }
    }
}
