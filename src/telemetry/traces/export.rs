//! Sets up the SDK's batch processor and OTLP exporter, wrapped so that every span is counted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opentelemetry_otlp::{Compression, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, Span, SpanData, SpanExporter,
    SpanProcessor,
};
use tokio::time::{Instant, timeout_at};
use tower::BoxError;

use super::client::{CollectorEndpoint, OtlpClient, Protocol};
use super::settings::Batching;
use super::status::STATUS;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// A handle for sending the last spans at shutdown.
#[derive(Clone)]
pub struct Exporter(pub(super) SdkTracerProvider);

impl Exporter {
    /// Sends what is still queued, unless that takes too long. The time runs from the first call.
    ///
    /// The provider is flushed and not shut down, so that a late call still gets a valid context.
    pub async fn finish(&self) {
        let (now, provider) = (Instant::now(), self.0.clone());
        let deadline = *STATUS.shutdown_deadline.get_or_init(|| now + FLUSH_TIMEOUT);
        if now >= deadline {
            return;
        }
        let flush = tokio::task::spawn_blocking(move || provider.force_flush());
        if timeout_at(deadline, flush).await.is_err() {
            tracing::warn!(
                "the last spans are lost, since the collector did not take them in time"
            );
        }
    }
}

/// Builds the pipeline from an ended span to the collector. It runs on a thread of its own.
pub fn processor(to: CollectorEndpoint, batching: Batching) -> Result<CountingProcessor, BoxError> {
    let mut builder = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        // The client has the whole URL. The SDK's errors would quote it.
        .with_endpoint(to.origin())
        .with_protocol(match to.protocol {
            Protocol::Json => opentelemetry_otlp::Protocol::HttpJson,
            Protocol::Protobuf | Protocol::Grpc => opentelemetry_otlp::Protocol::HttpBinary,
        })
        // The timeout ends the retries, not their number.
        .with_retry_policy(RetryPolicy::recommended().with_max_retries(usize::MAX))
        .with_timeout(batching.timeout);
    if to.compresses {
        builder = builder.with_compression(Compression::Gzip);
    }
    let exporter = CountingExporter {
        otlp: builder.with_http_client(OtlpClient::new(to)).build()?,
        seen_dropped: AtomicU64::new(0),
    };
    let config = BatchConfigBuilder::default()
        .with_max_queue_size(batching.queue_size)
        .with_max_export_batch_size(batching.batch_size)
        .with_scheduled_delay(batching.delay);
    Ok(CountingProcessor {
        batch: BatchSpanProcessor::new(exporter, config.build()),
        queue_size: batching.queue_size,
    })
}

/// Drops and counts the spans that would overflow the SDK's queue, which keeps its own count private.
#[derive(Debug)]
pub struct CountingProcessor {
    batch: BatchSpanProcessor,
    queue_size: usize,
}

impl SpanProcessor for CountingProcessor {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        if STATUS.queued.fetch_add(1, Relaxed) < self.queue_size {
            self.batch.on_end(span);
        } else {
            STATUS.queued.fetch_sub(1, Relaxed);
            STATUS.dropped.inc();
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.batch.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.batch.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.batch.set_resource(resource);
    }
}

/// Counts the spans of each batch as exported or failed.
#[derive(Debug)]
struct CountingExporter {
    otlp: opentelemetry_otlp::SpanExporter,
    /// The count of dropped spans after the last batch. They are reported from here, so that no
    /// call waits for the log.
    seen_dropped: AtomicU64,
}

impl SpanExporter for CountingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        STATUS.queued.fetch_sub(batch.len(), Relaxed);
        let count = batch.len() as u64;
        let result = self.otlp.export(batch).await;
        let rejected = STATUS.rejected.swap(0, Relaxed).min(count);
        let failed = if result.is_ok() { rejected } else { count };
        STATUS.exported.inc_by(count - failed);
        STATUS.failed.inc_by(failed);
        let dropped = STATUS.dropped.get();
        if failed > 0 && result.is_ok() {
            STATUS.warn(&format!("the collector rejected {failed} of {count}"));
        } else if self.seen_dropped.swap(dropped, Relaxed) < dropped {
            STATUS.warn("they come faster than the collector takes them");
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
