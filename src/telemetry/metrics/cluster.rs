//! The metrics that only a replica has.

use prometheus::{IntCounter, IntCounterVec, IntGauge};

use super::{Metrics, opts, register};

pub struct ClusterMetrics {
    pub replicas: IntGauge,
    /// The users whose home this replica is.
    pub home_users: IntGauge,
    /// Forwarded requests that the other replica answered.
    pub answered: IntCounter,
    /// Forwarded requests that got no answer.
    pub lost: IntCounter,
}

impl Metrics {
    /// Registers the metrics of a replica.
    pub fn register_cluster(&self) -> prometheus::Result<ClusterMetrics> {
        let gauge = |name, help| register(&self.registry, IntGauge::with_opts(opts(name, help)));
        let forwarded = opts("forwarded_total", "Requests sent on to another replica.");
        let forwarded = register(&self.registry, IntCounterVec::new(forwarded, &["outcome"]))?;
        Ok(ClusterMetrics {
            replicas: gauge("replicas", "Replicas with a lease, this one included.")?,
            home_users: gauge("replica_users", "Users whose home this replica is.")?,
            answered: forwarded.with_label_values(&["answered"]),
            lost: forwarded.with_label_values(&["lost"]),
        })
    }
}
