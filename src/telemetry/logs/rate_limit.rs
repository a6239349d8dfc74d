//! The limit on how often one message is logged.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::DropCause;

const WINDOW: Duration = Duration::from_secs(10);
/// The most lines with one message in a window. It leaves room for a start with hundreds of
/// servers, each of which logs its states.
const MAX_LINES: u64 = 2000;

/// Counts lines by the statement that logs them, since a caller can vary their fields.
#[derive(Default)]
pub struct RateLimit {
    /// When each statement's window began, and its lines since then.
    windows: Mutex<HashMap<Identifier, (Instant, u64)>>,
}

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        // An operator who turns on `debug` wants every line.
        if *event.metadata().level() >= Level::DEBUG {
            return true;
        }
        let (now, mut windows) = (Instant::now(), self.windows.lock());
        let statement = event.metadata().callsite();
        let (start, lines) = windows.entry(statement).or_insert((now, 0));
        if now - *start >= WINDOW {
            (*start, *lines) = (now, 0);
        }
        *lines += 1;
        if *lines > MAX_LINES {
            DropCause::Repeated.counter().inc();
        }
        *lines <= MAX_LINES
    }
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_message_has_its_own_limit_in_each_window() {
        let subscriber = tracing_subscriber::registry().with(RateLimit::default());
        let _default = tracing::subscriber::set_default(subscriber);
        for window in 1..=2 {
            for number in 0..MAX_LINES + 5 {
                tracing::warn!(number, "repeated");
                tracing::debug!(number, "asked for");
            }
            tracing::warn!("another");
            assert_eq!(DropCause::Repeated.counter().get(), 5 * window);
            tokio::time::sleep(WINDOW).await;
        }
    }
}
