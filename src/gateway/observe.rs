//! Measuring, auditing and tracing a call, however it ends.

mod audit;
mod trace;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::call::Call;
use super::failure::{CallResult, Failure, Refusal};
use crate::catalog::{Catalog, Layout, Route, ServerId};
use crate::outbound::{ConfigServices, Delivery};
use crate::policy::Effect;
use crate::protocol::{Method, Raw, ResultType};
use crate::telemetry::traces::{self, Context};
use crate::telemetry::{Audit, CallMetrics, CallOutcome, Mask, Metrics};
use audit::AuditRecord;
use trace::ServerSpan;

const UNAUDITED: Refusal = Refusal::Unchecked("the gateway's audit cannot be written");

/// Where the calls of one configuration are reported.
pub struct ObserverSinks {
    metrics: Arc<Metrics>,
    catalog: Arc<Catalog>,
    mask: Arc<Mask>,
    audit: Option<Arc<Audit>>,
    /// The metrics of requests that name no listed tool, by server and method. The last row is for
    /// requests that reach no server.
    by_method: Vec<[OnceLock<Box<CallMetrics>>; Method::COUNT]>,
}

impl ObserverSinks {
    pub fn new(services: &ConfigServices, audit: Option<Arc<Audit>>) -> ObserverSinks {
        let rows = 0..=services.catalog.layout().server_count();
        let by_method = rows
            .map(|_| std::array::from_fn(|_| OnceLock::new()))
            .collect();
        ObserverSinks {
            metrics: services.shared.metrics.clone(),
            catalog: services.catalog.clone(),
            mask: services.mask.clone(),
            audit,
            by_method,
        }
    }

    fn layout(&self) -> &Layout {
        self.catalog.layout()
    }

    /// Counts a request that an edge refused before it became a call.
    pub fn record_refusal(&self, method: Method) {
        let call_metrics = self.method_metrics(None, method);
        self.metrics
            .record(call_metrics, CallOutcome::Error, Duration::ZERO);
    }

    fn method_metrics(&self, server: Option<ServerId>, method: Method) -> &CallMetrics {
        let row = &self.by_method[server.map_or(self.layout().server_count(), |id| id.0)];
        let name = || server.map_or("", |server| self.layout().server_name(server));
        row[method as usize].get_or_init(|| Box::new(self.metrics.call_metrics(name(), method, "")))
    }
}

/// Collects what happens to one call, and reports it when dropped, so a cancelled call counts too.
pub struct CallObserver<'a> {
    sinks: &'a ObserverSinks,
    method: Method,
    pub server: Option<ServerId>,
    route: Option<Arc<Route>>,
    /// The effect of the latest decision.
    effect: Option<Effect>,
    record: Option<Box<AuditRecord>>,
    span: Option<Box<ServerSpan>>,
    outcome: CallOutcome,
    began: Instant,
    /// Since when the gateway has been working on the call, as opposed to waiting for a server.
    working_since: Option<Instant>,
    overhead: Duration,
}

impl<'a> CallObserver<'a> {
    pub fn begin(sinks: &'a ObserverSinks, method: Method) -> CallObserver<'a> {
        sinks.metrics.in_flight.inc();
        let (began, outcome) = (Instant::now(), CallOutcome::Cancelled);
        CallObserver {
            sinks,
            method,
            server: None,
            route: None,
            effect: None,
            record: None,
            span: None,
            outcome,
            began,
            working_since: Some(began),
            overhead: Duration::ZERO,
        }
    }

    /// Like `begin`, with a span if tracing is on.
    pub fn of_call(sinks: &'a ObserverSinks, call: &mut Call) -> CallObserver<'a> {
        let mut observer = CallObserver::begin(sinks, call.method);
        if let Some(tracer) = traces::tracer() {
            let span = ServerSpan::begin(tracer, call, &sinks.mask);
            observer.span = Some(Box::new(span));
        }
        observer
    }

    /// Begins the call's audit record, if there is an audit or somebody watches the live calls. A
    /// call that cannot be audited is not run.
    pub fn begin_audit(&mut self, call: &Call) -> Result<(), Failure> {
        let sinks = &self.sinks;
        if sinks.audit.is_none() && !sinks.metrics.feed.is_watched() {
            return Ok(());
        }
        let trace_id = match &self.span {
            Some(span) => span.trace_id(),
            None => trace::parent(call).map_or_else(Context::new_trace_id, |span| span.trace_id),
        };
        let record = AuditRecord::begin(call, sinks.layout(), &sinks.mask, trace_id);
        self.record = Some(Box::new(record));
        self.set_arguments(call.params.get_non_null("arguments"));
        match &self.sinks.audit {
            Some(audit) if !audit.has_capacity() => Err(UNAUDITED.into()),
            _ => Ok(()),
        }
    }

    /// Writes the `sent` event, which is all that the audit has of a call if the gateway is killed.
    pub async fn audit_sent(&mut self) -> Result<(), Failure> {
        self.complete_record();
        let (Some(audit), Some(record)) = (&self.sinks.audit, &mut self.record) else {
            return Ok(());
        };
        record.call_id = Some(format!("{:016x}", fastrand::u64(..)));
        let is_written = audit.write_now("sent", &**record).await;
        is_written.then_some(()).ok_or(UNAUDITED.into())
    }

    fn complete_record(&mut self) {
        const DECISIONS: [&str; 4] = ["hide", "deny", "ask", "allow"];
        if let Some(record) = &mut self.record {
            let layout = self.sinks.layout();
            record.server = self.server.map(|id| layout.server_name(id).to_owned());
            record.decision = self.effect.map(|effect| DECISIONS[effect as usize]);
        }
    }

    /// Changes the call's audit record, if it has one.
    pub fn note(&mut self, change: impl FnOnce(&mut AuditRecord)) {
        if let Some(record) = &mut self.record {
            change(record);
        }
    }

    /// Records a decision. `rule` is `None` where the default decided.
    pub fn decided(&mut self, effect: Effect, rule: Option<&Arc<str>>) {
        self.effect = Some(effect);
        self.note(|record| record.rule = Some(rule.cloned().unwrap_or_else(|| "default".into())));
    }

    /// Records the call's arguments, if the audit is to have them. An inspector may replace them.
    pub fn set_arguments(&mut self, arguments: Option<&Raw>) {
        let sinks = self.sinks;
        if let (Some(audit), Some(arguments)) = (&sinks.audit, arguments)
            && audit.has_arguments
        {
            self.note(|record| record.set_arguments(arguments, &sinks.mask));
        }
    }

    pub fn set_route(&mut self, route: &Arc<Route>) {
        if route.tool.is_some() || self.method == Method::GetPrompt {
            self.note(|record| record.set_original(&route.original_name));
        }
        (self.server, self.route) = (Some(route.server), Some(route.clone()));
    }

    /// Stops counting time as the gateway's overhead, until `resume`.
    pub fn pause(&mut self) {
        if let Some(since) = self.working_since.take() {
            self.overhead += since.elapsed();
        }
    }

    pub fn resume(&mut self) {
        self.working_since = Some(Instant::now());
    }

    pub fn end(mut self, outcome: &CallResult) {
        self.outcome = match outcome {
            Ok(result) if result.is_true("isError") => CallOutcome::ToolError,
            Ok(result) if ResultType::of(result) == ResultType::InputRequired => {
                CallOutcome::InputRequired
            }
            Ok(_) => CallOutcome::Ok,
            Err(failure) => failure.outcome(),
        };
        if let Some(span) = &mut self.span {
            span.settle(outcome);
        }
        if let Ok(result) = outcome {
            self.note(|record| record.result_bytes = record.result_bytes.max(Some(result.size())));
        }
        // A server that was never reached has already logged its state.
        if let Err(Failure::Unanswered { server, error }) = outcome
            && error.delivery != Delivery::NotSent
        {
            let may_have_run = error.delivery == Delivery::MaybeRan;
            tracing::warn!(
                server = &**server,
                method = self.method.as_str(),
                may_have_run,
                cause = error.cause,
                "a call got no answer"
            );
        }
    }

    fn call_metrics(&self) -> &CallMetrics {
        let sinks = self.sinks;
        let Some(route) = self.route.as_ref().filter(|route| route.tool.is_some()) else {
            return sinks.method_metrics(self.server, self.method);
        };
        route.metrics.get_or_init(|| {
            // A tool that only one user's instance lists could have a name of that user's making.
            let baseline = sinks.catalog.baseline(route.server);
            let is_public =
                baseline.is_some_and(|listing| listing.tool(&route.original_name).is_some());
            let tool = if is_public { &route.original_name } else { "" };
            let server = sinks.layout().server_name(route.server);
            sinks.metrics.call_metrics(server, self.method, tool)
        })
    }
}

impl Drop for CallObserver<'_> {
    fn drop(&mut self) {
        let (metrics, now) = (&self.sinks.metrics, Instant::now());
        let duration = now - self.began;
        metrics.in_flight.dec();
        metrics.record(self.call_metrics(), self.outcome, duration);
        if let Some(effect) = self.effect {
            metrics.decisions[effect as usize].inc();
        }
        self.complete_record();
        if let Some(record) = self.record.take() {
            record.end(self.sinks.audit.as_deref(), metrics, self.outcome, duration);
        }
        if let Some(span) = self.span.take() {
            let server = self.server.map(|id| self.sinks.layout().server_name(id));
            let (mask, route) = (&self.sinks.mask, self.route.as_ref());
            let target = route.map(|route| mask.apply_configured(&route.original_name));
            span.end(server, target.as_deref(), self.outcome);
        }
        if self.route.is_some() {
            let overhead = self.overhead + (now - self.working_since.unwrap_or(now));
            metrics.overhead.observe(overhead.as_secs_f64());
        }
    }
}
