//! Creates and removes each server's series as the configuration changes.

use std::collections::HashMap;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use strum::VariantNames;

use super::{CallOutcome, Metrics};
use crate::protocol::Method;

impl Metrics {
    /// Creates a server's series at zero, since `rate` cannot see a first step from nothing.
    /// `causes` are those that a reconnect can have.
    pub fn init_server_series(&self, server: &str, causes: &[&str]) {
        let method = Method::CallTool.as_str();
        for outcome in CallOutcome::VARIANTS {
            self.requests
                .with_label_values(&[server, method, "", outcome]);
        }
        self.duration.with_label_values(&[server, method]);
        for cause in causes {
            self.reconnects.with_label_values(&[server, cause]);
        }
        self.tool_changes.with_label_values(&[server]);
        self.instances_refused.with_label_values(&[server]);
        self.instances_evicted.with_label_values(&[server]);
    }

    /// Removes the series of each server that `exists` does not know.
    pub fn retain_servers(&self, exists: impl Fn(&str) -> bool) {
        for counters in [
            &self.requests,
            &self.reconnects,
            &self.tool_changes,
            &self.instances_refused,
            &self.instances_evicted,
        ] {
            retain(counters, &exists);
        }
        retain(&self.duration, &exists);
    }

    /// Removes the series that describe servers as they are now, which each scrape sets afresh.
    pub fn reset_server_gauges(&self) {
        for gauges in [
            &self.server_state,
            &self.server_instances,
            &self.server_tools,
            &self.server_withheld,
            &self.server_sign_in,
        ] {
            gauges.reset();
        }
    }
}

fn retain<T: MetricVecBuilder>(metric: &MetricVec<T>, exists: impl Fn(&str) -> bool) {
    let families = metric.collect();
    for series in families.iter().flat_map(|family| family.get_metric()) {
        let labels = series.get_label().iter();
        let labels: HashMap<_, _> = labels.map(|label| (label.name(), label.value())).collect();
        let server = labels.get("server").copied().unwrap_or_default();
        if !server.is_empty() && !exists(server) {
            let _ = metric.remove(&labels);
        }
    }
}
