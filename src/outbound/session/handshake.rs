//! Opening a connection and finding the server's era.
//!
//! `initialize` goes first, against the specification's advice: a first `server/discover` ends
//! several widespread SDK versions.

use std::sync::Arc;
use std::time::Duration;

use crate::catalog::ServerDescription;
use crate::config::ProtocolChoice;
use crate::outbound::context::InstanceContext;
use crate::outbound::error::{Delivery, Symptom, UpstreamError, UpstreamErrorKind};
use crate::outbound::request::UpstreamRequest;
use crate::outbound::rpc::{Connection, Dialer};
use crate::protocol::{
    ClientCapabilities, Era, Method, Object, Raw, Revision, RpcError, ServerCapabilities, code,
    meta,
};

/// How long a server that already works in the legacy era has to show that it is modern too.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a server that refused `initialize` has, since a legacy one may never answer.
const FALLBACK_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection after its handshake, and what the server said of itself.
pub type Established = (Arc<Connection>, ServerDescription);

/// Connects and negotiates a revision, falling back to HTTP+SSE if POSTs are refused. The caller
/// sets the timeout.
pub async fn handshake(
    dialer: &Dialer,
    instance: &Arc<InstanceContext>,
) -> Result<Established, UpstreamError> {
    let error = match handshake_on(dialer.dial(instance).await?, dialer).await {
        Ok(established) => return Ok(established),
        Err(error) => error,
    };
    if let UpstreamErrorKind::Status(status) = error.kind
        && matches!(status.as_u16(), 400 | 404 | 405)
        && let Some(connection) = dialer.dial_fallback(instance).await
    {
        return handshake_on(connection, dialer).await;
    }
    Err(error)
}

async fn handshake_on(
    connection: Arc<Connection>,
    dialer: &Dialer,
) -> Result<Established, UpstreamError> {
    let choice = connection.server().config.protocol;
    if choice == ProtocolChoice::Modern {
        return discover(connection, Duration::MAX).await;
    }
    let may_probe = choice == ProtocolChoice::Auto;
    let is_http = connection.transport.http().is_some();
    // A modern request must not carry the session that `initialize` may have opened.
    let probe = async |timeout| {
        let fresh = if is_http {
            dialer.dial(&connection.instance).await?
        } else {
            connection.clone()
        };
        discover(fresh, timeout).await
    };
    let description = match initialize(&connection).await {
        Ok(description) => description,
        Err(refusal) if may_probe && is_refusal(&refusal) => {
            let both = |error| both_refusals(refusal, error);
            return probe(FALLBACK_TIMEOUT).await.map_err(both);
        }
        Err(error) => return Err(error),
    };
    if may_probe
        && is_http
        && connection.revision() == Revision::LAST_LEGACY
        && let Ok(modern) = probe(DISCOVER_TIMEOUT).await
    {
        return Ok(modern);
    }
    connection.notify(Method::Initialized).await?;
    Ok((connection, description))
}

/// Whether the server has declined an era, and so may support the other.
fn is_refusal(error: &UpstreamError) -> bool {
    error.delivery == Delivery::Rejected && error.kind != UpstreamErrorKind::Unauthorized
}

/// The error for a server that refused `initialize`, and then failed `server/discover` too.
fn both_refusals(mut first: UpstreamError, second: UpstreamError) -> UpstreamError {
    if second.kind == UpstreamErrorKind::Unauthorized {
        return second;
    } else if second.cause != first.cause {
        first.cause += &format!("; then {}", second.cause);
    }
    first
}

async fn initialize(connection: &Arc<Connection>) -> Result<ServerDescription, UpstreamError> {
    // One session serves all of a user's clients, so it declares what any of them may be asked.
    let features = connection.server().features;
    let features = features.without(ClientCapabilities::TASKS);
    let params = Object::new()
        .with("protocolVersion", Raw::of(Revision::LAST_LEGACY.as_str()))
        .with("capabilities", features.to_raw(Era::Legacy))
        .with("clientInfo", meta::TRUNKLINE);
    let request = UpstreamRequest::internal(Method::Initialize, &params);
    let outcome = connection.call(request, None, Duration::MAX).await?;
    let result = outcome.map_err(|error| refused(connection, Method::Initialize, &error))?;
    let version = result.string("protocolVersion").unwrap_or_default();
    // The SDKs from before the first published revision speak the same protocol.
    let revision =
        Revision::legacy(&*version).or((version == "2024-10-07").then_some(Revision::V2024_11_05));
    let Some(revision) = revision else {
        let symptom = match &*version {
            "" => Symptom::MalformedHandshake,
            _ => Symptom::NoCommonRevision,
        };
        let why = format!("it answered `initialize` with the revision {version:?}");
        return Err(declined(connection, symptom, &why));
    };
    connection.set_revision(revision);
    Ok(describe(connection, &result))
}

async fn discover(
    connection: Arc<Connection>,
    timeout: Duration,
) -> Result<Established, UpstreamError> {
    connection.set_revision(Revision::MODERN);
    let lists_ours = |object: Option<&Object>, name| {
        let versions = object.and_then(|object| object.get(name)?.parse::<Vec<String>>());
        versions.is_some_and(|versions| versions.iter().any(|one| one == Revision::MODERN.as_str()))
    };
    let params = Object::new();
    let request = UpstreamRequest {
        capabilities: connection.server().features,
        ..UpstreamRequest::internal(Method::Discover, &params)
    };
    let mut outcome = connection.call(request, None, timeout).await?;
    if let Err(error) = &outcome
        && error.code() == code::UNSUPPORTED_VERSION
        && lists_ours(error.data().and_then(Raw::object).as_ref(), "supported")
    {
        outcome = connection.call(request, None, timeout).await?;
    }
    let result = outcome.map_err(|error| refused(&connection, Method::Discover, &error))?;
    if !lists_ours(Some(&result), "supportedVersions") {
        let why = "its discovery lists no modern revision that Trunkline supports";
        return Err(declined(&connection, Symptom::NoCommonRevision, why));
    }
    let description = describe(&connection, &result);
    Ok((connection, description))
}

fn refused(connection: &Connection, method: Method, error: &RpcError) -> UpstreamError {
    // The legacy era has no code for this, only a list in the error's data.
    let data = error.data().and_then(Raw::object).unwrap_or_default();
    let symptom = if error.code() == code::UNSUPPORTED_VERSION || data.get("supported").is_some() {
        Symptom::NoCommonRevision
    } else {
        Symptom::RefusedHandshake
    };
    let why = format!("it refused `{}` with {error}", method.as_str());
    declined(connection, symptom, &why)
}

fn declined(connection: &Connection, symptom: Symptom, why: &str) -> UpstreamError {
    UpstreamError::rejected(connection.server().masked_excerpt(why)).with_symptom(symptom)
}

fn describe(connection: &Connection, result: &Object) -> ServerDescription {
    if let Some(tap) = &connection.server().tap {
        tap.note_handshake(result);
    }
    let declared = result.object("capabilities").unwrap_or_default();
    ServerDescription {
        capabilities: ServerCapabilities::read(&declared, connection.era()),
        instructions: result.string("instructions").map(Into::into),
    }
}
