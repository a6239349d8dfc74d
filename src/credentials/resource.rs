//! A server's address and OAuth settings.

use http::HeaderMap;
use parking_lot::Mutex;
use url::Url;

use super::Challenge;
use crate::config::{OauthConfig, ServerAuth, ServerConfig, TransportConfig};
use crate::oauth::{AddressGuard, OauthHttp};

/// A server as an OAuth protected resource: where it is, and how its `auth` is configured.
pub struct ProtectedResource {
    /// The server's name in the configuration.
    pub name: String,
    pub auth: ServerAuth,
    /// The server's URL, as `http` or `https` for a WebSocket too. `None` for a process.
    pub url: Option<Url>,
    pub headers: HeaderMap,
    /// Sends the requests to the server's metadata and to its authorization server.
    pub http: OauthHttp,
    /// The server's latest challenge to a request that had no token.
    pub challenge: Mutex<Option<Challenge>>,
}

impl ProtectedResource {
    pub fn new(config: &ServerConfig) -> ProtectedResource {
        let mut resource = ProtectedResource {
            name: config.name.clone(),
            auth: config.auth.clone(),
            url: None,
            headers: HeaderMap::new(),
            http: OauthHttp::default(),
            challenge: Mutex::default(),
        };
        if let TransportConfig::Remote(remote) = &config.transport {
            let is_websocket = remote.url.scheme().starts_with("ws");
            let url = remote.url.as_str();
            resource.url = Url::parse(&url.replacen("ws", "http", is_websocket.into())).ok();
            resource.headers = remote.headers.clone();
            resource.http = OauthHttp::new(&remote.extra_roots);
            let settings = resource.settings();
            let guard =
                |url| AddressGuard::new(url, settings.issuer.as_deref(), &settings.private_hosts);
            resource.http.guard = resource.url.clone().map(guard);
        }
        resource
    }

    pub fn settings(&self) -> &OauthConfig {
        static DEFAULTS: OauthConfig = OauthConfig::DEFAULT;
        match &self.auth {
            ServerAuth::Oauth(settings) | ServerAuth::ClientCredentials(settings) => settings,
            ServerAuth::TokenExchange(exchange) => &exchange.oauth,
            _ => &DEFAULTS,
        }
    }
}
