//! How the last reload went. It has succeeded once every changed server's new version serves.

use std::time::SystemTime;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::servers::{Candidate, Servers};
use crate::telemetry::Metrics;

/// Tracks the process's reloads, for the admin API and the metrics.
#[derive(Default)]
pub struct ReloadTracker {
    last: Mutex<Option<LastReload>>,
}

#[derive(Clone)]
struct LastReload {
    time: SystemTime,
    /// Why none of it was applied.
    refusal: Option<String>,
    /// Whether the metrics last counted it as a success.
    counted_as: Option<bool>,
}

impl ReloadTracker {
    /// Records a reload. `refusal` is why it was refused, if it was.
    pub fn note(&self, refusal: Option<String>) {
        *self.last.lock() = Some(LastReload {
            time: SystemTime::now(),
            refusal,
            counted_as: None,
        });
    }

    /// Counts the last reload once its outcome is known, and again if that changes.
    pub fn count(&self, servers: &Servers, metrics: &Metrics) {
        let Some(last) = &mut *self.last.lock() else {
            return;
        };
        let is_success = last.refusal.is_none() && candidate_failures(servers).is_none();
        let is_undecided = is_success && !servers.candidates().is_empty();
        if !is_undecided && last.counted_as.replace(is_success) != Some(is_success) {
            metrics.note_reload(is_success);
        }
    }

    pub fn was_refused(&self) -> bool {
        let last = self.last.lock();
        last.as_ref().is_some_and(|last| last.refusal.is_some())
    }

    /// When the configuration in force was loaded, and how the last reload went.
    pub fn status(&self, servers: &Servers, loaded: SystemTime) -> Value {
        let text = |time| humantime::format_rfc3339_millis(time).to_string();
        let last = self.last.lock().clone();
        let (time, refusal) = last.map(|last| (last.time, last.refusal)).unzip();
        json!({
            "loaded": text(loaded),
            "time": time.map(text),
            "applied": refusal.as_ref().map(Option::is_none),
            "error": refusal.flatten().or_else(|| candidate_failures(servers)),
        })
    }
}

/// A line for each new version that has failed.
fn candidate_failures(servers: &Servers) -> Option<String> {
    let line = |candidate: &Candidate| {
        let (name, cause) = (candidate.server.name(), candidate.failure()?);
        Some(format!("the new version of `{name}` failed: {cause}"))
    };
    let candidates = servers.candidates().iter();
    let lines: Vec<_> = candidates.filter_map(|one| line(one)).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}
