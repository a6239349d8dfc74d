//! Tries other settings after a failed handshake, so that the suggested fix is known to work.

use futures_util::stream::{FuturesUnordered, StreamExt};
use http::StatusCode;
use itertools::Itertools;

use super::causes::{NO_COMMON_REVISION, WRONG_PATH, WRONG_TRANSPORT};
use super::report::Finding;
use super::target::ClientPath;
use super::transcript::Transcript;
use crate::config::{ProtocolChoice, RemoteConfig, RemoteKind, ServerConfig, TransportConfig};
use crate::outbound::{OPTIONAL_STEP_TIMEOUT, Probe, Symptom, UpstreamError, UpstreamErrorKind};

const COMMON_PATHS: [&str; 2] = ["/mcp", "/sse"];

/// A finding whose fix is another protocol, transport or path with which the handshake succeeded.
pub async fn find_working_settings(
    probe: &Probe,
    error: &UpstreamError,
    reach: ClientPath,
) -> Option<Finding> {
    let (context, mut candidates) = (probe.server(), Vec::new());
    let config = &context.config;
    if Transcript::of(probe).completed_handshake() {
        return None;
    }
    // Some older SDKs never respond to the other era's first message.
    let may_be_other_era = may_be_misconfigured(error) || error.kind == UpstreamErrorKind::TimedOut;
    if config.protocol != ProtocolChoice::Auto && may_be_other_era {
        let mut unpinned = config.clone();
        unpinned.protocol = ProtocolChoice::Auto;
        let finding = NO_COMMON_REVISION.failure(&error.cause);
        let fix = "Remove `protocol` from its entry.";
        candidates.push((unpinned, finding.with_fix(fix)));
    }
    if let TransportConfig::Remote(remote) = &config.transport
        && may_be_misconfigured(error)
    {
        let mut others = other_transports(remote, error);
        // `serverPolicy` and approvals are for a configured server's own URL, and no other.
        if reach != ClientPath::ThroughGateway {
            others.extend(other_paths(remote, error));
        }
        for (remote, finding) in others {
            let mut other = config.clone();
            other.transport = TransportConfig::Remote(remote);
            other.startup_timeout = config.startup_timeout.min(OPTIONAL_STEP_TIMEOUT);
            candidates.push((other, finding));
        }
    }
    let attempt = async |(config, finding): (ServerConfig, Finding)| {
        let server = context.with_config(config);
        let session = Probe::new(server).handshake().await.ok()?;
        let (revision, transport) = (session.revision().as_str(), session.transport());
        let works = format!("with the fix below, it connects over {transport} with MCP {revision}");
        Some(finding.and([works]))
    };
    let attempts: FuturesUnordered<_> = candidates.into_iter().map(attempt).collect();
    attempts.filter_map(std::future::ready).next().await
}

/// Whether something answered, and in a way that other settings could change.
fn may_be_misconfigured(error: &UpstreamError) -> bool {
    match (error.symptom, error.kind) {
        (Some(symptom), _) => matches!(
            symptom,
            Symptom::NotThisTransport
                | Symptom::SilentStream
                | Symptom::UnreadableAnswer
                | Symptom::NoCommonRevision
                | Symptom::RefusedHandshake
        ),
        (None, UpstreamErrorKind::Status(status)) => status != StatusCode::TOO_MANY_REQUESTS,
        (None, kind) => matches!(
            kind,
            UpstreamErrorKind::Expired | UpstreamErrorKind::Closed | UpstreamErrorKind::Other
        ),
    }
}

fn other_transports(remote: &RemoteConfig, error: &UpstreamError) -> Vec<(RemoteConfig, Finding)> {
    // A server that speaks JSON-RPC here has the right transport.
    if let Some(Symptom::NoCommonRevision | Symptom::RefusedHandshake) = error.symptom {
        return Vec::new();
    }
    let http = (RemoteKind::Http, "http", "http");
    let sse = (RemoteKind::Sse, "sse", "http");
    let websocket = (RemoteKind::WebSocket, "ws", "ws");
    let others = match remote.kind {
        RemoteKind::Detect | RemoteKind::Http => [sse, websocket],
        RemoteKind::Sse => [http, websocket],
        RemoteKind::WebSocket => [http, sse],
    };
    let is_tls = matches!(remote.url.scheme(), "https" | "wss");
    let secure = if is_tls { "s" } else { "" };
    let other = |(kind, name, scheme)| {
        let fix = if remote.url.scheme().starts_with(scheme) {
            format!("Set `type: {name}`.")
        } else {
            format!("Start the URL with `{scheme}{secure}://`, and set `type: {name}`.")
        };
        let mut other = remote.clone();
        other.kind = kind;
        (other, WRONG_TRANSPORT.failure(&error.cause).with_fix(fix))
    };
    others.map(other).into()
}

fn other_paths(remote: &RemoteConfig, error: &UpstreamError) -> Vec<(RemoteConfig, Finding)> {
    let is_absent = matches!(
        error.kind,
        UpstreamErrorKind::Status(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
    ) || matches!(
        error.symptom,
        Some(Symptom::NotThisTransport | Symptom::UnreadableAnswer)
    );
    let path = remote.url.path().trim_end_matches('/');
    let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
    let paths = [path, parent, ""]
        .into_iter()
        .flat_map(|base| COMMON_PATHS.map(|usual| format!("{base}{usual}")))
        .filter(|other| is_absent && other != remote.url.path());
    let other = |path: String| {
        let mut other = remote.clone();
        other.url.set_path(&path);
        let fix = format!("Use the path {path}.");
        (other, WRONG_PATH.failure(&error.cause).with_fix(fix))
    };
    paths.sorted().dedup().map(other).collect()
}
