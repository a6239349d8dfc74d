//! Whether a listener has been refusing every new connection, which makes the gateway unready.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long refusals must go on to count, and how long they count after the last. A shorter burst
/// is ordinary overload, and being unready would only move it to the other replicas.
const PERIOD: Duration = Duration::from_secs(10);

/// The times of the first and the last refusal since a connection was last admitted.
pub struct Refusals(Mutex<Option<(Instant, Instant)>>);

impl Refusals {
    pub const fn new() -> Refusals {
        Refusals(Mutex::new(None))
    }

    pub fn record(&self, is_refused: bool) {
        let mut times = self.0.lock();
        *times = is_refused.then(|| {
            let recent = times.filter(|(_, last)| last.elapsed() < PERIOD);
            let now = Instant::now();
            (recent.map_or(now, |(first, _)| first), now)
        });
    }

    /// Whether refusals have gone on for a while. That lapses by itself, since an unready gateway
    /// is sent no connection that could show it to have recovered.
    pub fn are_lasting(&self) -> bool {
        let times = *self.0.lock();
        times.is_some_and(|(first, last)| last - first >= PERIOD && last.elapsed() < PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn refusals_count_from_ten_seconds_on_until_an_admission_or_a_pause() {
        let refusals = Refusals::new();
        for ends_by_admission in [true, false] {
            for is_lasting in [false, false, true] {
                tokio::time::sleep(PERIOD / 2).await;
                refusals.record(true);
                assert_eq!(refusals.are_lasting(), is_lasting);
            }
            if ends_by_admission {
                refusals.record(false);
            } else {
                tokio::time::sleep(PERIOD).await;
            }
            assert!(!refusals.are_lasting());
        }
    }
}
