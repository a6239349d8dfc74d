//! How long a request may wait for its answer.

use std::time::Duration;

use humantime::format_duration;
use tokio::time::{Instant, sleep};

use crate::notifications::CallActivity;

/// A request's two timeouts.
#[derive(Clone, Copy)]
pub struct TimeLimits {
    /// The longest time without progress. The time that an input request is open does not count.
    pub inactivity: Duration,
    pub total: Duration,
}

impl From<Duration> for TimeLimits {
    fn from(limit: Duration) -> TimeLimits {
        TimeLimits {
            inactivity: limit,
            total: limit,
        }
    }
}

impl TimeLimits {
    /// Returns when either limit is reached, with the cause of the request's failure.
    pub async fn reached(self, activity: Option<&CallActivity>) -> String {
        let began = Instant::now();
        let mut left = self.inactivity.min(self.total);
        loop {
            sleep(left).await;
            let total = began.elapsed();
            let silence = activity.and_then(CallActivity::idle_time);
            let silence = silence.map_or(total, |silence| silence.min(total));
            if silence >= self.inactivity {
                let limit = format_duration(self.inactivity);
                return format!("it timed out, with no answer within {limit}");
            } else if total >= self.total {
                return self.too_long(activity.is_some_and(CallActivity::is_awaiting_input));
            }
            left = (self.inactivity - silence).min(self.total - total);
        }
    }

    /// The cause for a call that has reached `maxDuration`.
    pub fn too_long(self, is_awaiting_input: bool) -> String {
        let limit = format_duration(self.total);
        if is_awaiting_input {
            format!(
                "it was still waiting for an answer from the client at its maxDuration of {limit}"
            )
        } else {
            format!("it did not finish within its maxDuration of {limit}")
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const LIMITS: TimeLimits = TimeLimits {
        inactivity: Duration::from_secs(10),
        total: Duration::from_secs(100),
    };

    /// After how many seconds a limit is reached while `server` acts, and the cause.
    async fn reached(server: impl AsyncFnOnce(&Arc<CallActivity>)) -> (u64, String) {
        let (activity, began) = (Arc::default(), Instant::now());
        let timed = async {
            let cause = LIMITS.reached(Some(&activity)).await;
            (began.elapsed().as_secs(), cause)
        };
        tokio::join!(timed, server(&activity)).0
    }

    #[tokio::test(start_paused = true)]
    async fn silence_counts_from_the_latest_progress_or_answer() {
        for (is_progress, expected) in [(true, 17), (false, 10)] {
            let message = async |activity: &Arc<CallActivity>| {
                sleep(Duration::from_secs(7)).await;
                activity.note_message(is_progress);
            };
            assert_eq!(reached(message).await.0, expected);
        }
        for (thinking, expected, cause) in [(45, 55, "timed out"), (200, 100, "from the client")] {
            let input_request = async |activity: &Arc<CallActivity>| {
                let _open = activity.begin_input_wait();
                sleep(Duration::from_secs(thinking)).await;
            };
            let (seconds, said) = reached(input_request).await;
            assert!(
                seconds == expected && said.contains(cause),
                "{seconds} {said}"
            );
        }
    }
}
