//! The Prometheus metrics. Labels hold only names from the configuration and from listings.

mod cluster;
mod servers;
mod totals;

pub use cluster::ClusterMetrics;
pub use totals::Totals;

use std::sync::OnceLock;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    PullingGauge, Registry, TextEncoder,
};
use strum::{IntoStaticStr, VariantNames};
use tokio::runtime::RuntimeMetrics;

use super::feed::Feed;
use crate::protocol::Method;

const DURATION_BUCKETS: [f64; 13] = [
    0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0,
];
const OVERHEAD_BUCKETS: [f64; 9] = [
    0.00001, 0.000025, 0.00005, 0.0001, 0.00025, 0.001, 0.01, 0.1, 1.0,
];

/// The registry, and the metrics that other modules update.
pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    duration: HistogramVec,
    pub feed: Feed,
    pub overhead: Histogram,
    pub in_flight: IntGauge,
    pub server_state: IntGaugeVec,
    pub server_instances: IntGaugeVec,
    pub server_tools: IntGaugeVec,
    pub server_withheld: IntGaugeVec,
    pub server_sign_in: IntGaugeVec,
    pub reconnects: IntCounterVec,
    pub instances_refused: IntCounterVec,
    pub instances_evicted: IntCounterVec,
    /// Policy decisions, indexed by `Effect`.
    pub decisions: [IntCounter; 4],
    pub tool_changes: IntCounterVec,
    /// The reloads that failed, and those that were applied.
    config_reloads: [IntCounter; 2],
    config_is_current: IntGauge,
    pub store_up: IntGauge,
    pub audit_lost: IntCounter,
    pub auth_failures: IntCounter,
    pub spilled_bytes: IntCounter,
    pub dropped_messages: IntCounter,
}

/// How a request ended: the `outcome` label.
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum CallOutcome {
    Ok,
    ToolError,
    Error,
    Denied,
    Limited,
    Waiting,
    Unavailable,
    UnknownOutcome,
    InputRequired,
    Cancelled,
}

impl CallOutcome {
    pub fn label(self) -> &'static str {
        self.into()
    }
}

/// The series of one server, method and tool, looked up once rather than on each call.
pub struct CallMetrics {
    labels: (String, Method, String),
    by_outcome: [OnceLock<IntCounter>; CallOutcome::VARIANTS.len()],
    duration: Histogram,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Metrics> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        registry.register(Box::new(super::traces::STATUS.counters.clone()))?;
        registry.register(Box::new(PullingGauge::new(
            "trunkline_runtime_tasks",
            "Live tasks of the async runtime.",
            Box::new(live_tasks()),
        )?))?;
        registry.register(Box::new(super::logs::DROPPED.clone()))?;
        crate::overload::register_metrics(&registry)?;
        let counter = |name, help| register(&registry, IntCounter::with_opts(opts(name, help)));
        let gauge = |name, help| register(&registry, IntGauge::with_opts(opts(name, help)));
        let counters = |name, labels: &[&str], help| {
            register(&registry, IntCounterVec::new(opts(name, help), labels))
        };
        let gauges = |name, labels: &[&str], help| {
            register(&registry, IntGaugeVec::new(opts(name, help), labels))
        };
        let per_server = |name, help| gauges(name, &["server"], help);

        let duration = opts(
            "request_duration_seconds",
            "Time from a request to its answer.",
        );
        let duration = HistogramOpts::from(duration).buckets(DURATION_BUCKETS.into());
        let duration = HistogramVec::new(duration, &["server", "method"]);
        let overhead = opts(
            "overhead_seconds",
            "Time in the pipeline, less the wait for the server.",
        );
        let overhead = HistogramOpts::from(overhead).buckets(OVERHEAD_BUCKETS.into());
        let decisions = counters(
            "policy_decisions_total",
            &["decision"],
            "Decisions on calls.",
        )?;
        let reloads = counters(
            "config_reloads_total",
            &["outcome"],
            "Reloads of the configuration.",
        )?;
        let metrics = Metrics {
            store_up: gauge("store_up", "0 while Redis is unavailable.")?,
            config_reloads: ["failed", "ok"].map(|outcome| reloads.with_label_values(&[outcome])),
            config_is_current: gauge(
                "config_last_reload_successful",
                "0 while an old configuration, or a server's old version, serves because a reload failed.",
            )?,
            feed: Feed::default(),
            requests: counters(
                "requests_total",
                &["server", "method", "tool", "outcome"],
                "Requests by how they ended.",
            )?,
            duration: register(&registry, duration)?,
            overhead: register(&registry, Histogram::with_opts(overhead))?,
            in_flight: gauge("requests_in_flight", "Requests that are running.")?,
            server_state: gauges(
                "server_state",
                &["server", "state"],
                "1 for a server's state.",
            )?,
            server_instances: per_server("server_instances", "A server's instances.")?,
            server_tools: per_server("server_tools", "Tools in a server's baseline.")?,
            server_withheld: per_server(
                "server_withheld",
                "Malformed items left out of a server's baseline.",
            )?,
            server_sign_in: per_server(
                "server_requires_sign_in",
                "1 if each user must sign in to a server.",
            )?,
            instances_refused: counters(
                "instances_refused_total",
                &["server"],
                "Instances that were not started for lack of room.",
            )?,
            instances_evicted: counters(
                "instances_evicted_total",
                &["server"],
                "Idle instances that were ended with their state, to make room.",
            )?,
            reconnects: counters(
                "reconnects_total",
                &["server", "cause"],
                "Connections that were lost.",
            )?,
            decisions: ["hide", "deny", "ask", "allow"]
                .map(|effect| decisions.with_label_values(&[effect])),
            tool_changes: counters(
                "tool_changes_total",
                &["server"],
                "Tools that appeared, changed or went.",
            )?,
            audit_lost: counter(
                "audit_lost_lines_total",
                "Audit lines for which there was no room.",
            )?,
            auth_failures: counter(
                "auth_failures_total",
                "Requests without a valid credential.",
            )?,
            spilled_bytes: counter(
                "spilled_bytes_total",
                "Output that was stored for its size.",
            )?,
            dropped_messages: counter(
                "dropped_messages_total",
                "Notifications that a client read too slowly for.",
            )?,
            registry,
        };
        metrics.config_is_current.set(1);
        metrics.store_up.set(1);
        Ok(metrics)
    }

    /// Looks up the series of one server, method and tool.
    pub fn call_metrics(&self, server: &str, method: Method, tool: &str) -> CallMetrics {
        CallMetrics {
            labels: (server.to_owned(), method, tool.to_owned()),
            by_outcome: Default::default(),
            duration: self.duration.with_label_values(&[server, method.as_str()]),
        }
    }

    /// Counts a finished request.
    pub fn record(&self, call: &CallMetrics, outcome: CallOutcome, duration: Duration) {
        let (server, method, tool) = &call.labels;
        let series = || {
            self.requests
                .with_label_values(&[server, method.as_str(), tool, outcome.label()])
        };
        call.by_outcome[outcome as usize].get_or_init(series).inc();
        call.duration.observe(duration.as_secs_f64());
    }

    pub fn note_reload(&self, is_applied: bool) {
        self.config_reloads[usize::from(is_applied)].inc();
        self.config_is_current.set(is_applied.into());
    }

    /// All metrics in Prometheus's text format.
    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

/// Returns a reader of the current runtime's task count. It keeps that runtime, since scrapes are
/// served by another.
fn live_tasks() -> impl Fn() -> f64 {
    let serving = tokio::runtime::Handle::try_current().ok();
    let serving = serving.map(|runtime| runtime.metrics());
    move || serving.as_ref().map_or(0, RuntimeMetrics::num_alive_tasks) as f64
}

fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("trunkline")
}

fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}
