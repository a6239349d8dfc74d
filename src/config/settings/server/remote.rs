//! The settings of a server that is reached by URL.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

use crate::config::diagnostic::{Location, quoted, quoted_redacted};
use crate::config::model::{RemoteConfig, RemoteKind};
use crate::config::parse::values::certificates;
use crate::config::parse::{ConfigReader, ConfigSection, Field, address, keys};

keys! {
    pub mod key {
        /// Sent with each request to `url`. Those that the transport sets, such as `Host` and
        /// `Mcp-Session-Id`, are refused; `Accept` and `Content-Type` may only repeat its media
        /// types.
        HEADERS = "headers": Named(&Text);
        /// A PEM file of certificates to trust for `url`, besides the system's.
        CA_FILE = "caFile": Text;
    }
}

/// Headers that frame a message or carry the protocol, as do those that start with `mcp-param-`.
const OWNED_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "keep-alive",
    "last-event-id",
    "mcp-method",
    "mcp-name",
    "mcp-protocol-version",
    "mcp-session-id",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-protocol",
    "sec-websocket-version",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn read(url: Field, kind: Option<RemoteKind>, entry: &mut ConfigSection) -> RemoteConfig {
    let remote = url.parse(|text| from_url(url.reader, text, kind));
    // This stands in for a URL that has an error, or an unset variable in a disabled server.
    let unresolved = || from_url(url.reader, "http://unresolved.invalid/", None);
    let mut remote = remote.unwrap_or_else(|| unresolved().expect("the literal is a URL"));
    let has_credentials = remote.headers.contains_key(AUTHORIZATION);
    for (field, name, value) in entry.map(key::HEADERS, header) {
        let from_url = has_credentials && name == AUTHORIZATION;
        let message = match remote.headers.try_insert(name, value) {
            Ok(None) => continue,
            Ok(Some(_)) if from_url => "cannot be given together with credentials in `url`",
            Ok(Some(_)) => "is given twice",
            Err(_) => "is one header too many",
        };
        field.report_key(format!("{} {message}", quoted(field.name)));
    }
    entry.set(&mut remote.extra_roots, key::CA_FILE, certificates);
    remote
}

/// The settings for a URL from the command line, where it is called `location`.
pub fn from_argument(
    reader: &ConfigReader,
    location: &'static str,
    url: &str,
    bearer: Option<SecretString>,
) -> Option<RemoteConfig> {
    let report = |name, cause: &str| reader.report(Location::Named(name), cause);
    let remote = from_url(reader, url, None);
    let mut remote = remote.map_err(|cause| report(location, &cause)).ok()?;
    if let Some(key) = bearer {
        let credentials = format!("Bearer {}", key.expose_secret().trim());
        let value = header_value(reader, AUTHORIZATION.as_str(), &credentials);
        let value = value.map_err(|cause| report("the key", cause)).ok()?;
        remote.headers.insert(AUTHORIZATION, value);
    }
    Some(remote)
}

fn from_url(
    reader: &ConfigReader,
    text: &str,
    kind: Option<RemoteKind>,
) -> Result<RemoteConfig, String> {
    let schemes: &[&str] = match kind {
        None => &["http", "https", "ws", "wss"],
        Some(RemoteKind::WebSocket) => &["ws", "wss"],
        Some(_) => &["http", "https"],
    };
    let mut url = address::url(text, schemes)?;
    reader.sensitive().scan_url(&url);
    let mut headers = HeaderMap::new();
    if address::has_credentials(&url) {
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let pair: Vec<u8> = percent_decode_str(&pair).collect();
        let credentials = format!("Basic {}", STANDARD.encode(pair));
        let value = header_value(reader, AUTHORIZATION.as_str(), &credentials)?;
        headers.insert(AUTHORIZATION, value);
        let removed = url.set_username("").and(url.set_password(None));
        removed.map_err(|()| "needs a host")?;
    }
    url.set_fragment(None);
    let kind = kind.unwrap_or(match url.scheme() {
        "ws" | "wss" => RemoteKind::WebSocket,
        _ => RemoteKind::Detect,
    });
    Ok(RemoteConfig {
        url,
        kind,
        headers,
        extra_roots: Vec::new(),
    })
}

fn header(field: Field) -> Option<(Field, HeaderName, HeaderValue)> {
    let Ok(name) = HeaderName::try_from(field.name) else {
        let name = quoted_redacted(field.name);
        field.report_key(format!("{name} cannot be the name of a header"));
        return None;
    };
    if is_owned(&name) {
        if !is_sent_anyway(name.as_str(), field.as_written().unwrap_or_default()) {
            let name = quoted(field.name);
            field.report_key(format!("the gateway sets the header {name} itself"));
        }
        return None;
    }
    let value = field.parse(|text| header_value(field.reader, field.name, text))?;
    Some((field, name, value))
}

/// Parses the name of a header that the gateway does not set itself.
pub fn custom_header_name(text: &str) -> Result<HeaderName, &'static str> {
    match HeaderName::try_from(text) {
        Ok(name) if is_owned(&name) => Err("names a header that the gateway sets itself"),
        name => name.map_err(|_| "cannot be the name of a header"),
    }
}

fn is_owned(name: &HeaderName) -> bool {
    OWNED_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("mcp-param-")
}

/// Whether the header only repeats the transport's media types, as many a published `.mcp.json`
/// does.
fn is_sent_anyway(name: &str, value: &str) -> bool {
    let mut types = value.split(',').filter_map(|t| t.split(';').next());
    matches!(name, "accept" | "content-type")
        && types.all(|t| matches!(t.trim(), "application/json" | "text/event-stream" | "*/*"))
}

fn header_value(
    reader: &ConfigReader,
    name: &str,
    text: &str,
) -> Result<HeaderValue, &'static str> {
    let text = text.trim();
    let mut value = HeaderValue::from_str(text)
        .map_err(|_| "has a line break or a control character, which a header cannot carry, or a character beyond ASCII")?;
    value.set_sensitive(true);
    reader.sensitive().add_unless_harmless(name, text);
    Ok(value)
}
