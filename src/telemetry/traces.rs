//! OpenTelemetry traces, on the OpenTelemetry SDK. Like the logs, they are set up once for the
//! process, from its environment. While they are off, nothing of the SDK runs.
//!
//! The SDK samples, batches, encodes and retries. The code here adds what it lacks: warnings for
//! the variables that it would ignore silently, a count of lost spans, and the gateway's HTTP client.

mod client;
mod context;
mod export;
mod settings;
mod span;
mod status;
mod variables;

pub use context::{BAGGAGE, Context, TRACEPARENT, TRACESTATE, is_baggage};
pub use export::Exporter;
pub use settings::TraceSettings;
pub use span::{Span, Tracer, Transport};
pub(super) use status::STATUS;

use std::sync::OnceLock;

use opentelemetry::InstrumentationScope;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanLimits};
use tower::BoxError;

static TRACING: OnceLock<(Tracer, Exporter)> = OnceLock::new();

/// The process's tracer, or `None` while tracing is off.
pub fn tracer() -> Option<&'static Tracer> {
    TRACING.get().map(|(tracer, _)| tracer)
}

/// Sends the last spans, if tracing is on.
pub async fn finish() {
    if let Some((_, exporter)) = TRACING.get() {
        exporter.finish().await;
    }
}

/// Turns tracing on. Call it within the runtime that is to make the requests to the collector.
pub fn start(settings: TraceSettings) -> Result<Exporter, BoxError> {
    // Only the origin is logged, since a path or a query may hold a key.
    let collector = settings.destination.origin();
    let provider = SdkTracerProvider::builder()
        .with_span_processor(export::processor(settings.destination, settings.batching)?)
        .with_sampler(settings.sampler)
        .with_span_limits(SpanLimits::default())
        .with_resource(settings.resource)
        .build();
    let scope = InstrumentationScope::builder("trunkline").with_version(env!("CARGO_PKG_VERSION"));
    let tracer = Tracer {
        sdk: provider.tracer_with_scope(scope.build()),
        max_value_length: settings.max_value_length,
        carries_baggage: settings.carries_baggage,
    };
    tracing::info!(collector, "tracing");
    let (_, exporter) = TRACING.get_or_init(|| (tracer, Exporter(provider)));
    Ok(exporter.clone())
}
