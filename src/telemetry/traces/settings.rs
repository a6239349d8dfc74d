//! Reads the standard `OTEL_*` variables. One that cannot be used gets a warning and is ignored, as
//! OpenTelemetry specifies.
//!
//! The SDK could read most of them itself, but it takes any queue size, does not decode resource
//! attributes, and says nothing of most values that it ignores.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::Sampler;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use super::client::{CollectorEndpoint, Protocol};
use super::variables::{OtelVariables, choice, flag, milliseconds, number, pairs, time_limit};
use crate::telemetry::logs;

const OWN_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const CONFIG_FILES: [&str; 2] = ["OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE"];
const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const MAX_VALUE_LENGTH: usize = 256;
const MAX_QUEUE_SIZE: usize = 1 << 20;
const PROTOCOLS: [(&str, Protocol); 3] = [
    ("http/protobuf", Protocol::Protobuf),
    ("http/json", Protocol::Json),
    ("grpc", Protocol::Grpc),
];

/// How traces are to be sampled and exported.
pub struct TraceSettings {
    pub(super) destination: CollectorEndpoint,
    pub(super) resource: Resource,
    pub(super) sampler: Sampler,
    pub(super) batching: Batching,
    pub(super) max_value_length: usize,
    pub(super) carries_baggage: bool,
}

/// The settings of the batch span processor, from `OTEL_BSP_*`.
#[derive(Clone, Copy)]
pub struct Batching {
    pub queue_size: usize,
    pub batch_size: usize,
    pub delay: Duration,
    /// The time after which a batch is not tried again.
    pub timeout: Duration,
}

impl TraceSettings {
    /// Gives `None` unless traces are asked for, and logs a warning for each ignored variable.
    pub fn from_environment() -> Option<TraceSettings> {
        let (settings, ignored) = TraceSettings::read(std::env::vars_os());
        for (variable, cause) in ignored {
            logs::start();
            tracing::warn!(variable, cause, "an OpenTelemetry variable is ignored");
        }
        settings
    }

    /// Gives the settings, and the name of each ignored variable with the cause.
    fn read(
        all: impl Iterator<Item = (OsString, OsString)>,
    ) -> (Option<TraceSettings>, BTreeMap<String, String>) {
        let mut variables = OtelVariables::new(all);
        let settings = TraceSettings::from_variables(&mut variables);
        (settings, variables.ignored)
    }

    fn from_variables(variables: &mut OtelVariables) -> Option<TraceSettings> {
        if !is_enabled(variables) {
            return None;
        }
        let [general, own] = ["OTEL_", "OTEL_SPAN_"].map(|prefix| {
            let name = format!("{prefix}ATTRIBUTE_VALUE_LENGTH_LIMIT");
            variables.read(&name, number(i32::MAX as usize))
        });
        let max_value_length = own.or(general).unwrap_or(MAX_VALUE_LENGTH);
        let settings = TraceSettings {
            destination: destination(variables)?,
            resource: resource(variables),
            sampler: sampler(variables),
            batching: batching(variables),
            max_value_length: max_value_length.min(MAX_VALUE_LENGTH),
            carries_baggage: carries_baggage(variables),
        };
        variables.ignore_unread(|_| true);
        Some(settings)
    }
}

fn is_enabled(variables: &mut OtelVariables) -> bool {
    if variables.read("OTEL_SDK_DISABLED", flag) == Some(true) {
        return false;
    }
    variables.ignore_unread(|name| CONFIG_FILES.contains(&name));
    let exporters = choice(&[("otlp", true), ("none", false)]);
    variables
        .read("OTEL_TRACES_EXPORTER", exporters)
        .unwrap_or_else(|| variables.has(OWN_ENDPOINT) || variables.has(ENDPOINT))
}

/// Gives `None` for an invalid endpoint, since its headers must not go to the default one instead.
fn destination(variables: &mut OtelVariables) -> Option<CollectorEndpoint> {
    let protocol = variables.read_otlp("PROTOCOL", choice(&PROTOCOLS));
    let protocol = protocol.unwrap_or(Protocol::Protobuf);
    let is_insecure = variables.read_otlp("INSECURE", flag).unwrap_or(false);
    let is_whole = variables.has(OWN_ENDPOINT);
    let is_given = is_whole || variables.has(ENDPOINT);
    let url = variables.read_otlp("ENDPOINT", |text| match protocol {
        Protocol::Grpc if !text.contains("://") => {
            let scheme = if is_insecure { "http" } else { "https" };
            endpoint(&format!("{scheme}://{text}"))
        }
        _ => endpoint(text),
    });
    let mut url = match protocol {
        _ if is_given => url?,
        Protocol::Grpc => Url::parse("http://localhost:4317").ok()?,
        _ => Url::parse("http://localhost:4318").ok()?,
    };
    match protocol {
        Protocol::Grpc => url.set_path(GRPC_PATH),
        _ if is_whole => {}
        _ => url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/'))),
    }
    let compression =
        variables.read_otlp("COMPRESSION", choice(&[("gzip", true), ("none", false)]));
    let roots = variables.read_otlp("CERTIFICATE", roots);
    let timeout = variables.read_otlp("TIMEOUT", time_limit);
    Some(CollectorEndpoint {
        url,
        protocol,
        headers: variables.read_otlp("HEADERS", headers).unwrap_or_default(),
        roots: roots.unwrap_or_default(),
        compresses: compression.unwrap_or(false),
        timeout: timeout.unwrap_or(Duration::from_secs(10)),
    })
}

fn endpoint(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok();
    match url.filter(|url| matches!(url.scheme(), "http" | "https")) {
        None => Err("an http or https URL, such as http://collector:4318".into()),
        Some(url) if url.username().is_empty() && url.password().is_none() => Ok(url),
        Some(_) => Err("free of credentials, which go in OTEL_EXPORTER_OTLP_HEADERS".into()),
    }
}

fn headers(text: &str) -> Result<HeaderMap, String> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    let headers: Option<_> = pairs(text)?.into_iter().map(header).collect();
    headers.ok_or_else(|| "made of valid names and values of HTTP headers".into())
}

fn roots(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    const EXPECTED: &str = "a file of PEM certificates";
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(roots) if roots.is_empty() => Err(format!("{EXPECTED}, but this one has none")),
        read => read.map_err(|error| format!("{EXPECTED} ({error})")),
    }
}

fn resource(variables: &mut OtelVariables) -> Resource {
    let own = [
        ("service.name", "trunkline"),
        ("service.version", env!("CARGO_PKG_VERSION")),
    ];
    let mut resource = BTreeMap::from(own.map(|(key, value)| (key.into(), value.into())));
    let given = variables.read("OTEL_RESOURCE_ATTRIBUTES", pairs);
    resource.extend(given.unwrap_or_default());
    let name = |text: &str| Ok(("service.name".into(), text.into()));
    resource.extend(variables.read("OTEL_SERVICE_NAME", name));
    let attribute = |(key, value): (String, String)| KeyValue::new(key, value);
    let attributes = resource.into_iter().map(attribute);
    Resource::builder_empty()
        .with_attributes(attributes)
        .build()
}

fn sampler(variables: &mut OtelVariables) -> Sampler {
    let samplers = [
        ("parentbased_always_on", (true, Some(1.0))),
        ("parentbased_always_off", (true, Some(0.0))),
        ("parentbased_traceidratio", (true, None)),
        ("always_on", (false, Some(1.0))),
        ("always_off", (false, Some(0.0))),
        ("traceidratio", (false, None)),
    ];
    let chosen = variables.read("OTEL_TRACES_SAMPLER", choice(&samplers));
    let (follows_parent, fixed) = chosen.unwrap_or(samplers[0].1);
    let given = variables.read("OTEL_TRACES_SAMPLER_ARG", |text| match text.parse() {
        // Whoever set only this expects fewer traces, and would get all.
        Ok(0.0..1.0) if chosen.is_none() => {
            Err("set together with OTEL_TRACES_SAMPLER=parentbased_traceidratio".into())
        }
        Ok(ratio @ 0.0..=1.0) => Ok(ratio),
        _ => Err("a number from 0 to 1".into()),
    });
    // A ratio of 1 is `always_on`, and one of 0 `always_off`.
    let root = Sampler::TraceIdRatioBased(fixed.or(given).unwrap_or(1.0));
    if follows_parent {
        Sampler::ParentBased(Box::new(root))
    } else {
        root
    }
}

fn batching(variables: &mut OtelVariables) -> Batching {
    let queue = variables.read("OTEL_BSP_MAX_QUEUE_SIZE", number(MAX_QUEUE_SIZE));
    let queue = queue.unwrap_or(2048);
    let size = variables.read("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", number(queue));
    let delay = variables.read("OTEL_BSP_SCHEDULE_DELAY", milliseconds);
    let timeout = variables.read("OTEL_BSP_EXPORT_TIMEOUT", time_limit);
    Batching {
        queue_size: queue,
        batch_size: size.unwrap_or(queue.min(512)),
        // With no delay at all, the SDK's thread would spin.
        delay: delay
            .unwrap_or(Duration::from_secs(5))
            .max(Duration::from_millis(1)),
        timeout: timeout.unwrap_or(Duration::from_secs(30)),
    }
}

/// Reads `OTEL_PROPAGATORS`. A list with unknown names still says whether baggage is wanted.
fn carries_baggage(variables: &mut OtelVariables) -> bool {
    let mut has_baggage = true;
    variables.read("OTEL_PROPAGATORS", |text| {
        let text = text.to_lowercase();
        let mut names: Vec<_> = text.split(',').map(str::trim).collect();
        has_baggage = names.contains(&"baggage");
        names.retain(|name| *name != "baggage");
        if names == ["tracecontext"] {
            return Ok(());
        }
        Err("`tracecontext,baggage` or `tracecontext`, which are what MCP specifies".into())
    });
    has_baggage
}

#[cfg(test)]
mod tests;
