//! Logs on stderr: readable on a terminal, JSON lines anywhere else. `rate_limit` leaves out lines
//! that repeat too often, and `queue` keeps a stalled reader from holding up the gateway.

mod queue;
mod rate_limit;

pub use queue::{flush, print};

use std::convert::Infallible;
use std::io::{IsTerminal, stderr};
use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{IntCounter, IntCounterVec, Opts};
use strum::{AsRefStr, VariantArray};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use queue::QueuedStderr;
use rate_limit::RateLimit;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Why a line was dropped: the `cause` label of `trunkline_dropped_log_lines_total`.
#[derive(Clone, Copy, AsRefStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum DropCause {
    Repeated,
    Unread,
}

pub(super) static DROPPED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Log lines that were repeated too often, or that stderr did not take.";
    let opts = Opts::new("trunkline_dropped_log_lines_total", help);
    let dropped = IntCounterVec::new(opts, &["cause"]).expect("the names are valid");
    for cause in DropCause::VARIANTS {
        dropped.with_label_values(&[cause.as_ref()]);
    }
    dropped
});

impl DropCause {
    fn counter(self) -> IntCounter {
        DROPPED.with_label_values(&[self.as_ref()])
    }
}

/// Installs the process's log subscriber, filtered by `TRUNKLINE_LOG`, unless it has one already.
/// The process must call [`flush`] before it exits.
pub fn start() {
    queue::start();
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .with_env_var("TRUNKLINE_LOG")
        .from_env_lossy();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| QueuedStderr)
        .with_target(false)
        // These would go to stderr directly, and so could block or panic.
        .log_internal_errors(false);
    let limit = RateLimit::default();
    let _ = if stderr().is_terminal() {
        logs.finish().with(limit).try_init()
    } else {
        let logs = logs.json().flatten_event(true);
        logs.finish().with(limit).try_init()
    };
}

/// Periodically logs how many lines were dropped, so that the log shows its own gaps.
pub async fn report_dropped() -> Infallible {
    let mut seen = [0; DropCause::VARIANTS.len()];
    loop {
        tokio::time::sleep(REPORT_INTERVAL).await;
        for (cause, seen) in DropCause::VARIANTS.iter().zip(&mut seen) {
            let lines = cause.counter().get() - *seen;
            // A report that found the queue full would be lost, and its count with it.
            if lines > 0 && queue::has_room() {
                *seen += lines;
                tracing::warn!(cause = cause.as_ref(), lines, "log lines were dropped");
            }
        }
    }
}
