//! Measuring a call, however it ends.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::{Failure, Gateway};
use crate::catalog::{Layout, Route, ServerId};
use crate::outbound::Delivery;
use crate::protocol::{Method, Object, ResultType};
use crate::telemetry::{CallMeters, Verdict};

/// The series of requests that name no listed tool, by server and method. The last row is for
/// requests that reach no server.
pub struct Meters(Vec<[OnceLock<Box<CallMeters>>; Method::COUNT]>);

impl Meters {
    pub fn new(layout: &Layout) -> Meters {
        Meters(
            (0..=layout.server_count())
                .map(|_| std::array::from_fn(|_| OnceLock::new()))
                .collect(),
        )
    }
}

pub struct Record<'a> {
    gateway: &'a Gateway,
    method: Method,
    pub server: Option<ServerId>,
    route: Option<Arc<Route>>,
    verdict: Verdict,
    began: Instant,
    /// Since when the gateway has been working on the call, as opposed to waiting for a server.
    working_since: Option<Instant>,
    overhead: Duration,
}

impl<'a> Record<'a> {
    pub fn begin(gateway: &'a Gateway, method: Method) -> Record<'a> {
        gateway.services.metrics.in_flight.inc();
        let (began, verdict) = (Instant::now(), Verdict::Cancelled);
        Record {
            gateway,
            method,
            server: None,
            route: None,
            verdict,
            began,
            working_since: Some(began),
            overhead: Duration::ZERO,
        }
    }

    pub fn aim(&mut self, route: &Arc<Route>) {
        (self.server, self.route) = (Some(route.server), Some(route.clone()));
    }

    pub fn pause(&mut self) {
        self.overhead += self
            .working_since
            .take()
            .map(|since| since.elapsed())
            .unwrap_or_default();
    }

    pub fn resume(&mut self) {
        self.working_since = Some(Instant::now());
    }

    pub fn end(mut self, outcome: &Result<Object, Failure>) {
        self.verdict = match outcome {
            Ok(result) if result.is_true("isError") => Verdict::ToolError,
            Ok(result) if ResultType::of(result) == ResultType::InputRequired => {
                Verdict::InputRequired
            }
            Ok(_) => Verdict::Ok,
            Err(failure) => failure.verdict(),
        };
        // A server that was never reached has already logged its state.
        if let Err(Failure::Unanswered { server, fault }) = outcome
            && fault.delivery != Delivery::NotSent
        {
            let may_have_run = fault.delivery == Delivery::MaybeRan;
            tracing::warn!(
                server = &**server,
                method = self.method.as_str(),
                may_have_run,
                cause = fault.cause,
                "a call got no answer"
            );
        }
    }

    fn meters(&self) -> &CallMeters {
        let gateway = self.gateway;
        let Some(route) = self.route.as_ref().filter(|route| route.tool.is_some()) else {
            return gateway.meters_of(self.server, self.method);
        };
        route.meters.get_or_init(|| {
            // A tool that only one user's instance lists could have a name of that user's making.
            let baseline = gateway.services.catalog.baseline(route.server);
            let is_public = baseline.is_some_and(|listing| listing.tool(&route.original).is_some());
            let tool = if is_public { &route.original } else { "" };
            gateway.services.metrics.meters(
                gateway.layout().server_name(route.server),
                self.method,
                tool,
            )
        })
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let (metrics, now) = (&self.gateway.services.metrics, Instant::now());
        metrics.in_flight.dec();
        metrics.record(self.meters(), self.verdict, now - self.began);
        if self.route.is_some() {
            let overhead = self.overhead
                + self
                    .working_since
                    .map(|since| now - since)
                    .unwrap_or_default();
            metrics.overhead.observe(overhead.as_secs_f64());
        }
    }
}

impl Gateway {
    /// Counts a request that an edge refused before it became a call.
    pub fn record_refusal(&self, method: Method) {
        self.services
            .metrics
            .record(self.meters_of(None, method), Verdict::Error, Duration::ZERO);
    }

    fn meters_of(&self, server: Option<ServerId>, method: Method) -> &CallMeters {
        let row = &self.meters.0[server.unwrap_or(self.layout().server_count())];
        let name = || server.map_or("", |server| self.layout().server_name(server));
        row[method as usize]
            .get_or_init(|| Box::new(self.services.metrics.meters(name(), method, "")))
    }
}
