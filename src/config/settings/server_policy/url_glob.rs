//! A glob of URLs, matched part by part so that no `*` reaches from one part into the next.

use percent_encoding::percent_decode_str;
use url::{Host, Url};
use wildmatch::WildMatch;

use crate::policy::resolve_dots;

/// A glob for each part of a URL.
pub struct UrlGlob {
    scheme: WildMatch,
    host: WildMatch,
    port: Option<WildMatch>,
    /// The glob of the path, which covers the query too if it has a `?`.
    path: WildMatch,
}

impl UrlGlob {
    /// Parses `[scheme://]host[:port][/path]`.
    pub fn parse(text: &str) -> Result<UrlGlob, &'static str> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("*", text));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
            // A `*` at the end of the host covers the port too.
            _ => (authority, authority.ends_with('*').then_some("*")),
        };
        let is_port = |port: &str| {
            !port.is_empty() && port.chars().all(|c| c.is_ascii_digit() || "*?".contains(c))
        };
        let is_glob = host.contains(['*', '?']) && host.is_ascii() && !host.contains('@');
        let host = match Host::parse(host) {
            _ if is_glob => Some(host.trim_end_matches('.').to_ascii_lowercase()),
            parsed => parsed.ok().map(|host| canonical(&host)),
        };
        let host = host.filter(|_| port.is_none_or(is_port) && !scheme.is_empty());
        let host =
            host.ok_or("must be a glob such as `https://*.example.com/*`, with no credentials")?;
        let path = if path.is_empty() { "*" } else { path };
        Ok(UrlGlob {
            scheme: WildMatch::new(&scheme.to_ascii_lowercase()),
            host: WildMatch::new(&host),
            port: port.map(WildMatch::new),
            path: WildMatch::new(&percent_decode_str(path).decode_utf8_lossy()),
        })
    }

    /// Whether `deny` applies: under any reading, on any port unless one is named, and as a
    /// WebSocket too.
    pub fn may_match(&self, url: &Url) -> bool {
        let schemes = [url.scheme(), &url.scheme().replace("ws", "http")];
        schemes.iter().any(|scheme| self.scheme.matches(scheme))
            && self.matches_address(url)
            && self.readings_of_path(url).contains(&true)
    }

    /// Whether `allow` applies: under every reading, and on the default port unless another is
    /// named.
    pub fn surely_matches(&self, url: &Url) -> bool {
        self.scheme.matches(url.scheme())
            && self.matches_address(url)
            && (self.port.is_some() || url.port().is_none())
            && !self.readings_of_path(url).contains(&false)
    }

    fn matches_address(&self, url: &Url) -> bool {
        let port = url.port_or_known_default().unwrap_or_default().to_string();
        url.host()
            .is_some_and(|host| self.host.matches(&canonical(&host.to_owned())))
            && self.port.as_ref().is_none_or(|glob| glob.matches(&port))
    }

    /// Whether the decoded path matches, as it is and with `..` resolved. Servers differ in which
    /// they use.
    fn readings_of_path(&self, url: &Url) -> [bool; 2] {
        let decoded = percent_decode_str(url.path()).decode_utf8_lossy();
        let query = percent_decode_str(url.query().unwrap_or_default()).decode_utf8_lossy();
        let has_query = self.path.pattern().contains('?');
        [&*decoded, &resolve_dots(&decoded)].map(|path| {
            let path = path.trim_end_matches('/');
            self.path.matches(path)
                || self.path.matches(&format!("{path}/"))
                || (has_query && self.path.matches(&format!("{path}?{query}")))
        })
    }
}

fn canonical(host: &Host) -> String {
    match host {
        Host::Domain(name) => name.trim_end_matches('.').to_owned(),
        Host::Ipv6(address) if address.to_canonical().is_ipv4() => {
            address.to_canonical().to_string()
        }
        address => address.to_string(),
    }
}
