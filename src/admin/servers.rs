//! The admin API's view of servers, and reconnecting one.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use super::auth::AdminUser;
use super::{JsonResponse, error};
use crate::config::{Isolation, RemoteKind, TransportConfig, USER_DIR};
use crate::gateway::{Candidate, Gateway};
use crate::outbound::{Server, ServerState};

const MAX_WITHHELD: usize = 200;
/// Added to a server's start-up timeout, so that the attempt can report its own cause first.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(1);

pub fn named<'a>(gateway: &'a Gateway, name: &str) -> Result<&'a Arc<Server>, JsonResponse> {
    let why = || format!("there is no server `{name:.200}`");
    let server = gateway.servers().named(name);
    server.ok_or_else(|| error(StatusCode::NOT_FOUND, why()))
}

pub fn all(gateway: &Gateway) -> Value {
    let servers = gateway.servers().iter();
    servers.map(|server| summary(gateway, server)).collect()
}

fn summary(gateway: &Gateway, server: &Server) -> Value {
    let baseline = gateway.catalog.baseline(server.id());
    let baseline = baseline.filter(|listing| !listing.is_sign_in);
    let transport = match &server.config().transport {
        TransportConfig::Process(_) => "stdio",
        TransportConfig::Remote(remote) => match remote.kind {
            RemoteKind::Detect | RemoteKind::Http => "http",
            RemoteKind::Sse => "sse",
            RemoteKind::WebSocket => "ws",
        },
    };
    json!({
        "name": server.name(),
        "state": server.state().as_str(),
        "cause": server.cause(),
        "transport": transport,
        "sandbox": server.config().is_sandboxed(),
        "package": server.package(),
        "personal": server.credentials().is_required(),
        "tools": baseline.as_ref().map(|listing| listing.tool_count()),
        "withheld": baseline.map_or(0, |listing| listing.withheld.len()),
        "instances": server.instance_count(),
        "newVersion": gateway.servers().candidate(server.name()).map(|one| new_version(one)),
    })
}

fn new_version(candidate: &Candidate) -> Value {
    let (state, cause) = match candidate.failure() {
        Some(cause) => (ServerState::Failed, cause),
        None => (ServerState::Pending, "it is starting".into()),
    };
    json!({"state": state.as_str(), "cause": cause})
}

pub fn detail(gateway: &Gateway, server: &Server) -> Value {
    let (config, mask) = (server.config(), &gateway.mask);
    let mut instances = server.report_instances();
    instances.sort_by_key(|instance| {
        let owner = instance.owner.as_ref()?;
        Some((owner.user.clone(), owner.session.map(|id| id.0)))
    });
    let running = instances.into_iter().map(|one| {
        json!({"user": one.owner.map(|owner| owner.user), "state": one.state.as_str(), "cause": one.cause, "stderr": one.stderr})
    });
    let baseline = gateway.catalog.baseline(server.id());
    let withheld = baseline.iter().flat_map(|listing| &listing.withheld).take(MAX_WITHHELD).map(|item| {
        json!({"list": item.list.member(), "name": mask.excerpt(&item.name), "cause": mask.excerpt(&item.cause)})
    });
    // Arguments, paths and queries often hold a secret that nothing marks as one.
    let reached_by = match &config.transport {
        TransportConfig::Process(process) => process.command.replace(USER_DIR, "${userDir}"),
        TransportConfig::Remote(remote) => remote.url.origin().ascii_serialization(),
    };
    let mut detail = summary(gateway, server);
    detail["reachedBy"] = mask.apply(&reached_by).into();
    detail["isolation"] = match config.isolation {
        Isolation::User => "user",
        Isolation::Session => "session",
        Isolation::Shared => "shared",
    }
    .into();
    let latest = gateway.server_config(server.id());
    detail["pin"] = latest.is_some_and(|config| config.pin).into();
    detail["running"] = running.collect();
    detail["withheldItems"] = withheld.collect();
    detail
}

/// Reconnects a server, and returns its summary once it has connected or failed. If a new version
/// is waiting, it replaces the old one.
pub async fn reconnect(
    gateway: &Gateway,
    server: &Arc<Server>,
    user: &AdminUser,
) -> Result<Value, JsonResponse> {
    let candidate = gateway.servers().candidate(server.name());
    if candidate.is_none() && !server.reconnect() {
        let (name, state) = (server.name(), server.state().as_str());
        let why = format!("`{name}` is {state}: {}", server.cause());
        return Err(error(StatusCode::CONFLICT, why));
    }
    let (name, by) = (&**server.name(), user.approver().name());
    tracing::info!(server = name, by, "asked to reconnect");
    if let Some(audit) = &gateway.audit {
        audit.write("reconnect", json!({"server": name, "by": by}));
    }
    let newest = candidate.map_or(server, |candidate| &candidate.server);
    let settled = async {
        match candidate {
            Some(candidate) => candidate.force().await,
            None => server.until_settled().await,
        }
    };
    let timeout = newest.config().startup_timeout;
    let _ = tokio::time::timeout(timeout.saturating_add(TIMEOUT_MARGIN), settled).await;
    let latest = gateway.latest();
    let gateway = latest.as_deref().unwrap_or(gateway);
    Ok(summary(gateway, named(gateway, name)?))
}
