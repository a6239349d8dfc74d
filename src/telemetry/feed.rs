//! The latest calls, kept only while somebody is watching them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::Instant;

const MAX_CALLS: usize = 200;
/// How long after the last poll somebody still counts as watching.
const WATCH_TIMEOUT: Duration = Duration::from_secs(30);

/// A ring buffer of recent calls, which the admin API polls.
#[derive(Default)]
pub struct Feed {
    /// Whether anybody polls. Reading it is all that a call pays while nobody does.
    is_watched: AtomicBool,
    recent: Mutex<RecentCalls>,
}

#[derive(Default)]
struct RecentCalls {
    polled_at: Option<Instant>,
    /// The number of the newest call.
    newest: u64,
    calls: VecDeque<Arc<RawValue>>,
}

/// The response to one poll.
#[derive(Serialize)]
pub struct FeedPage {
    /// The calls, oldest first.
    pub calls: Vec<Arc<RawValue>>,
    /// How many came since `after` and are no longer kept.
    pub missed: u64,
    /// The `after` of the next poll.
    pub next: u64,
}

impl Feed {
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Ordering::Relaxed)
    }

    pub fn push(&self, call: &impl Serialize) {
        #[derive(Serialize)]
        struct Stamped<T> {
            time: String,
            #[serde(flatten)]
            call: T,
        }
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let Ok(call) = to_raw_value(&Stamped { time, call }) else {
            return;
        };
        let mut recent = self.recent.lock();
        let polled_at = recent.polled_at;
        if polled_at.is_none_or(|at| at.elapsed() > WATCH_TIMEOUT) {
            self.is_watched.store(false, Ordering::Relaxed);
            recent.calls = VecDeque::new();
            return;
        }
        if recent.calls.len() == MAX_CALLS {
            recent.calls.pop_front();
        }
        recent.calls.push_back(call.into());
        recent.newest += 1;
    }

    /// The calls that followed number `after`, or all that are kept. Polling keeps the feed on.
    pub fn poll(&self, after: Option<u64>) -> FeedPage {
        let mut recent = self.recent.lock();
        recent.polled_at = Some(Instant::now());
        self.is_watched.store(true, Ordering::Relaxed);
        let count = recent.calls.len() as u64;
        let wanted = after.map_or(count, |after| recent.newest.saturating_sub(after));
        let seen = count.saturating_sub(wanted) as usize;
        FeedPage {
            calls: recent.calls.range(seen..).cloned().collect(),
            missed: wanted.saturating_sub(count),
            next: recent.newest,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_are_kept_while_watched_and_what_was_missed_is_counted() {
        let feed = Feed::default();
        assert!(!feed.is_watched());
        let first = feed.poll(None);
        (0..MAX_CALLS + 5).for_each(|number| feed.push(&json!({"number": number})));
        let second = feed.poll(Some(first.next));
        assert_eq!((second.calls.len(), second.missed), (MAX_CALLS, 5));
        assert!(second.calls[0].get().ends_with(r#""number":5}"#));
        assert!(feed.poll(Some(second.next)).calls.is_empty());

        tokio::time::advance(WATCH_TIMEOUT * 2).await;
        feed.push(&json!({}));
        assert!(!feed.is_watched());
        assert!(feed.poll(None).calls.is_empty());
    }
}
