//! The last 15 minutes of the call metrics, so that the dashboard's charts open with some history.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::telemetry::Totals;

pub const STEP: Duration = Duration::from_secs(5);
const STEPS: usize = 180;

#[derive(Default)]
pub struct Traffic(Mutex<VecDeque<Totals>>);

impl Traffic {
    /// Records the totals. Call it once every `STEP`.
    pub fn sample(&self, totals: Totals) {
        let mut samples = self.0.lock();
        if samples.len() > STEPS {
            samples.pop_front();
        }
        samples.push_back(totals);
    }

    /// Reports on the whole span up to `now`, and on each step that has ended.
    pub fn report(&self, now: Totals) -> Value {
        let samples = self.0.lock().clone();
        let pairs = samples.iter().zip(samples.iter().skip(1));
        let mut report = interval_report(&now, samples.front().unwrap_or(&now));
        report["stepSeconds"] = STEP.as_secs().into();
        report["steps"] = pairs.map(|(from, to)| interval_report(to, from)).collect();
        report
    }
}

fn interval_report(to: &Totals, from: &Totals) -> Value {
    let totals = to.since(from);
    let ms = |share| Some((totals.quantile(share)? * 1e6).round() / 1e3);
    json!({"calls": totals.calls, "errors": totals.errors, "refused": totals.refused, "medianMs": ms(0.5), "p95Ms": ms(0.95)})
}
