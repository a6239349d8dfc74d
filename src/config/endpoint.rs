//! Works out the gateway's URL from its files, without needing all of their variables.

use std::net::{Ipv4Addr, SocketAddr};

use url::{Host, Url};

use super::diagnostic::ConfigError;
use super::model::Sources;
use super::parse::{ConfigDocument, ConfigReader, ConfigSection, Environment, Field, address};
use super::settings::{self, key};

/// What a client needs to know to connect to the gateway.
pub struct ClientEndpoint {
    /// The URL of `/mcp`.
    pub url: Url,
    /// Whether a client has to bring an API key, since it cannot sign in.
    pub needs_key: bool,
    /// The names of the configured servers.
    pub servers: Vec<String>,
    listen: SocketAddr,
}

impl ClientEndpoint {
    pub fn of(sources: &Sources) -> Result<ClientEndpoint, ConfigError> {
        let documents = ConfigDocument::open_all(&sources.files);
        let environment = Environment::from_process();
        let reader = ConfigReader::new(&documents, &environment);
        let mut top = ConfigSection::top_level(&reader);
        let listen = settings::listen(&reader, top.get(key::LISTEN), sources, true);
        let public = top.parse(key::PUBLIC_URL, address::public_url);
        let mut url = public.unwrap_or_else(|| local_url(listen, top.get(key::TLS).is_some()));
        url.set_path(&format!("{}/mcp", address::path_prefix(&url)));
        let auth = top.get(key::AUTH);
        let has = |key| auth.and_then(|auth: Field| auth.member(key)).is_some();
        let needs_key = has("keys") && !has("login") && !has("jwt");
        let servers = top.named(key::MCP_SERVERS).into_iter();
        let servers = servers.map(|(entry, _)| entry.name.to_owned()).collect();
        reader.checked(ClientEndpoint {
            url,
            needs_key,
            servers,
            listen,
        })
    }

    /// Whether `url` is one of this gateway's endpoints.
    pub fn serves(&self, url: &Url) -> bool {
        let is_local = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(ip)) => {
                ip.is_loopback() || ip.is_unspecified() || self.listen.ip() == ip
            }
            Some(Host::Ipv6(ip)) => ip.is_loopback() || self.listen.ip() == ip,
            None => false,
        };
        let is_below = |path: &str| format!("{}/", url.path()).starts_with(&format!("{path}/"));
        (is_local && url.port_or_known_default() == Some(self.listen.port()) && is_below("/mcp"))
            || (url.origin() == self.url.origin() && is_below(self.url.path()))
    }
}

fn local_url(mut listen: SocketAddr, has_tls: bool) -> Url {
    if listen.ip().is_unspecified() {
        listen.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    // A URL cannot carry the zone of an IPv6 address.
    let address = SocketAddr::new(listen.ip(), listen.port());
    let scheme = if has_tls { "https" } else { "http" };
    Url::parse(&format!("{scheme}://{address}")).expect("an address and a port make a URL")
}
