//! The entries of `sandbox.network`.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Host;

/// The ports of an entry that names none.
const WEB_PORTS: [u16; 2] = [80, 443];

/// A host, or all hosts below a domain, with the port at which it may be reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostPattern {
    /// The host as a URL has it, or a domain after a dot for all hosts below that.
    host: String,
    port: Option<u16>,
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<HostPattern, &'static str> {
        const FORMS: &str = "must hold hosts such as `api.example.com`, `*.example.com` or \
                             `10.0.0.5:5432`, with no scheme or path";
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, Some(port.parse().map_err(|_| FORMS)?))
            }
            _ => (text, None),
        };
        let domain = host.strip_prefix("*.");
        let name = normalize(domain.unwrap_or(host)).filter(|name| !name.contains('*'));
        let dot = if domain.is_some() { "." } else { "" };
        let host = format!("{dot}{}", name.ok_or(FORMS)?);
        Ok(HostPattern { host, port })
    }
}

fn normalize(host: &str) -> Option<String> {
    let host = Host::parse(host.strip_suffix('.').unwrap_or(host));
    Some(host.ok()?.to_string())
}

impl HostPattern {
    pub fn matches(&self, host: &str, port: u16) -> bool {
        let is_below = |host: &str| self.host.starts_with('.') && host.ends_with(&self.host);
        (self.port).map_or(WEB_PORTS.contains(&port), |own| own == port)
            && normalize(host).is_some_and(|host| host == self.host || is_below(&host))
    }

    /// Whether a process may connect to an address without the proxy. It cannot look names up, so
    /// that takes an entry that is an address, or `localhost`.
    pub fn matches_address(&self, address: SocketAddr) -> bool {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let literal = match ip {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        };
        let is_localhost = matches!(&*literal, "127.0.0.1" | "[::1]");
        self.matches(&literal, port) || is_localhost && self.matches("localhost", port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_matches_its_host_and_port_and_no_other() {
        for (entry, host, port, expected) in [
            ("api.example.com", "API.example.com.", 443, true),
            ("api.example.com", "api.example.com", 80, true),
            ("api.example.com", "api.example.com", 22, false),
            ("example.com", "api.example.com", 443, false),
            ("*.example.com:8443", "a.b.example.com", 8443, true),
            ("*.example.com:8443", "a.example.com", 443, false),
            ("*.example.com", "example.com", 443, false),
            ("*.example.com", "badexample.com", 443, false),
            ("[::1]:5432", "[0::1]", 5432, true),
            ("[::1]", "[::1]", 443, true),
        ] {
            let pattern: HostPattern = entry.parse().expect(entry);
            assert_eq!(pattern.matches(host, port), expected, "{entry} {host}");
        }
        for entry in [
            "*",
            "https://example.com",
            "example.com/a",
            "a*.com",
            "a:b",
            "",
        ] {
            assert!(entry.parse::<HostPattern>().is_err(), "{entry}");
        }
    }
}
