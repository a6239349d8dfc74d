//! The Host and Origin checks that keep web pages from reaching the gateway, and CORS for the
//! origins that may.

use std::net::{IpAddr, SocketAddr};

use http::header::{self, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use url::Position;

use super::response::empty;
use super::response_body::ResponseBody;
use super::tls::scheme;
use crate::config::Config;

const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// The hosts that a listener answers to, and the origins that may call it.
pub struct HostGuard {
    /// The allowed hosts. One without a port matches any port.
    hosts: Vec<String>,
    /// Whether any IP address is allowed as a host. That is safe on a listener bound to all
    /// addresses, since DNS rebinding needs a name.
    allows_addresses: bool,
    origins: Vec<String>,
}

impl HostGuard {
    /// `bound` is the listener's address, which has the port even where the configuration says 0.
    pub fn new(config: &Config, bound: SocketAddr) -> HostGuard {
        let address = match bound.ip() {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        };
        let mut own = LOOPBACK_NAMES.map(str::to_owned).to_vec();
        own.push(address);
        let scheme = scheme(config.tls.is_some());
        let own_origin = |host| match (scheme, bound.port()) {
            ("http", 80) | ("https", 443) => format!("{scheme}://{host}"),
            (_, port) => format!("{scheme}://{host}:{port}"),
        };
        let mut origins: Vec<_> = own.iter().map(own_origin).collect();
        origins.extend(config.allowed_origins.iter().cloned());
        let mut hosts = [own, config.allowed_hosts.clone()].concat();
        if let Some(url) = &config.public_url {
            hosts.push(url[Position::BeforeHost..Position::AfterHost].to_owned());
            origins.push(url.origin().ascii_serialization());
        }
        HostGuard {
            hosts,
            allows_addresses: bound.ip().is_unspecified(),
            origins,
        }
    }

    pub fn check_host(&self, head: &Parts) -> Result<(), &'static str> {
        let mut named = hosts(head).peekable();
        if named.peek().is_none() || !named.all(|host| self.is_own(host)) {
            return Err(
                "Forbidden: this Host is not the gateway's; see `publicUrl` and `allowedHosts`",
            );
        }
        Ok(())
    }

    /// Returns the request's origin if it has one, or the reason that the request is forbidden.
    pub fn check_origin<'a>(
        &self,
        head: &'a Parts,
    ) -> Result<Option<&'a HeaderValue>, &'static str> {
        let Some(origin) = head.headers.get(ORIGIN) else {
            return Ok(None);
        };
        let is_same = |allowed: &String| origin.as_bytes().eq_ignore_ascii_case(allowed.as_bytes());
        if !self.origins.iter().any(is_same) {
            return Err("Forbidden: this Origin is not allowed; see `allowedOrigins`");
        }
        Ok(Some(origin))
    }

    fn is_own(&self, authority: &str) -> bool {
        let without_port = authority
            .rsplit_once(':')
            .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
        let host = without_port.map_or(authority, |(host, _)| host);
        self.hosts.iter().any(|allowed| {
            allowed.eq_ignore_ascii_case(host) || allowed.eq_ignore_ascii_case(authority)
        }) || self.allows_addresses && host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    }
}

/// Each host that a request names, in its target and in its headers.
pub fn hosts(head: &Parts) -> impl Iterator<Item = &str> {
    let in_target = head.uri.authority().map(|authority| authority.as_str());
    let in_headers = head.headers.get_all(HOST).iter();
    let in_headers = in_headers.map(|host| host.to_str().unwrap_or_default());
    in_target.into_iter().chain(in_headers)
}

/// The response to a CORS preflight request.
pub fn preflight(head: &Parts) -> Response<ResponseBody> {
    let mut response = empty(StatusCode::NO_CONTENT);
    let headers = response.headers_mut();
    let methods = HeaderValue::from_static("GET, POST, DELETE");
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, methods);
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from(600));
    // `Mcp-Param-*` headers can have any name.
    if let Some(requested) = head.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, requested.clone());
    }
    response
}

/// Adds the CORS headers that let `origin` read the response.
pub fn allow_origin(origin: &HeaderValue, headers: &mut HeaderMap) {
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    let exposed = HeaderValue::from_static("mcp-session-id, www-authenticate");
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
}
