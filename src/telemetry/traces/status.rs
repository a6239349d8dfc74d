//! The process's record of how exporting goes: what became of each span, and why spans are lost.

use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, Opts};
use tokio::time::Instant;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub static STATUS: LazyLock<ExportStatus> = LazyLock::new(|| {
    let opts = Opts::new("trunkline_spans_total", "Spans by what became of them.");
    let counters = IntCounterVec::new(opts, &["outcome"]).expect("the names are valid");
    let [exported, dropped, failed] =
        ["exported", "dropped", "failed"].map(|outcome| counters.with_label_values(&[outcome]));
    ExportStatus {
        counters,
        exported,
        dropped,
        failed,
        queued: AtomicUsize::new(0),
        rejected: AtomicU64::new(0),
        shutdown_deadline: OnceLock::new(),
        warned_at: Mutex::new(None),
    }
});

/// The state that the queue, the exporter and the HTTP client share, since the SDK stands between them.
pub struct ExportStatus {
    /// The metric `trunkline_spans_total`.
    pub counters: IntCounterVec,
    pub exported: IntCounter,
    /// Spans that found the queue full.
    pub dropped: IntCounter,
    /// Spans that the collector did not take.
    pub failed: IntCounter,
    /// Spans that wait in the SDK's queue.
    pub queued: AtomicUsize,
    /// Spans of the current batch that the collector rejected while it took the rest.
    pub rejected: AtomicU64,
    /// When the last spans are given up. It is set as shutdown begins.
    pub shutdown_deadline: OnceLock<Instant>,
    warned_at: Mutex<Option<Instant>>,
}

impl ExportStatus {
    /// Logs why spans are being lost, at most once a minute.
    pub fn warn(&self, cause: &str) {
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *warned_at = Some(Instant::now());
            tracing::warn!(cause, "spans are not reaching the collector");
        }
    }
}
