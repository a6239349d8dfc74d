//! The gateway as an OAuth protected resource: its metadata, and the challenge that points there.

use bytes::Bytes;
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use crate::account::{self, Site};
use crate::auth::{AuthError, MIN_REFETCH_INTERVAL};
use crate::config::Config;
use crate::http_server::response::{
    error_response, method_not_allowed, with_content_type, with_header,
};
use crate::http_server::{ResponseBody, guard, tls};
use crate::protocol::headers::JSON;

const WELL_KNOWN: &str = "/.well-known/";
const METADATA: &str = "/.well-known/oauth-protected-resource";
/// The characters of a path that would end a header's quoted string.
const UNQUOTABLE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// The gateway's protected resource metadata (RFC 9728).
pub struct GatewayResource {
    /// The authorization servers. With none, no metadata is served, since a client would start a
    /// sign-in that leads nowhere.
    issuers: Vec<String>,
    scopes: Vec<String>,
    scheme: &'static str,
    public_base: Option<String>,
    /// The path under which a proxy serves the gateway.
    prefix: String,
    /// Set with `auth.login`, where the gateway is itself an authorization server.
    sign_in: Option<Site>,
}

impl GatewayResource {
    pub fn new(config: &Config) -> GatewayResource {
        let issuers = config.auth.iter().flat_map(|auth| &auth.issuers);
        let scopes = issuers.clone().flat_map(|issuer| issuer.scopes.clone());
        let public = config.public_url.as_ref();
        let prefix = public.map_or("", crate::config::path_prefix);
        GatewayResource {
            scopes: scopes.collect(),
            issuers: issuers.map(|issuer| issuer.issuer.clone()).collect(),
            scheme: tls::scheme(config.tls.is_some()),
            public_base: public.map(|url| url.origin().ascii_serialization() + prefix),
            prefix: prefix.to_owned(),
            sign_in: None,
        }
    }

    /// Lists the gateway itself as an issuer. It goes first, since clients take the first.
    pub fn add_own_issuer(&mut self, site: Site) {
        self.issuers.insert(0, site.url(""));
        self.sign_in = Some(site);
    }

    /// What comes before `/mcp` for clients, where `publicUrl` says so.
    pub fn public_base(&self) -> Option<&str> {
        self.public_base.as_deref()
    }

    pub(super) fn serves(&self, head: &Parts) -> bool {
        !self.issuers.is_empty() && head.uri.path().starts_with(WELL_KNOWN)
    }

    /// Serves a metadata document. Every origin may read it, since it holds nothing private and is
    /// needed before signing in.
    pub(super) fn well_known(&self, head: &Parts) -> Response<ResponseBody> {
        let response = match (&head.method, self.document(head)) {
            (&Method::OPTIONS, _) => guard::preflight(head),
            (_, None) => error_response(
                StatusCode::NOT_FOUND,
                &format!("Not found: the metadata is at {METADATA}"),
            ),
            (&Method::GET | &Method::HEAD, Some(metadata)) => {
                let body = Bytes::from(metadata.to_string());
                with_content_type(StatusCode::OK, JSON, body.into())
            }
            _ => method_not_allowed("GET, HEAD", "Method not allowed: GET the metadata"),
        };
        with_header(response, ACCESS_CONTROL_ALLOW_ORIGIN, "*")
    }

    fn document(&self, head: &Parts) -> Option<Value> {
        let Some(path) = self.resource_path(head.uri.path()) else {
            return account::metadata(self.sign_in.as_ref()?, head.uri.path());
        };
        let mut metadata = json!({
            "resource": self.url(head, path),
            "authorization_servers": self.issuers,
            "bearer_methods_supported": ["header"],
        });
        if !self.scopes.is_empty() {
            metadata["scopes_supported"] = json!(self.scopes);
        }
        Some(metadata)
    }

    /// Returns the path of the resource that a metadata path describes. Every endpoint name is
    /// accepted, so that an unauthenticated client cannot learn which servers exist.
    fn resource_path<'a>(&self, path: &'a str) -> Option<&'a str> {
        let path = path.strip_prefix(METADATA)?;
        let mut candidates = path.strip_prefix(&self.prefix).into_iter().chain([path]);
        candidates.find_map(|path| match path {
            "" | "/" => Some(""),
            _ => endpoint_name(path).map(|_| path),
        })
    }

    /// The answer to a request whose credential was refused, or that had none.
    pub(super) fn challenge(
        &self,
        head: &Parts,
        error: Option<AuthError>,
    ) -> Response<ResponseBody> {
        let mut parameters = Vec::new();
        let why = match error {
            Some(why @ AuthError::Unavailable) => {
                let why = format!("Service unavailable: {why}");
                let response = error_response(StatusCode::SERVICE_UNAVAILABLE, &why);
                let seconds = MIN_REFETCH_INTERVAL.as_secs().to_string();
                return with_header(response, RETRY_AFTER, &seconds);
            }
            Some(AuthError::Invalid(why)) => {
                parameters.push(r#"error="invalid_token""#.to_owned());
                parameters.push(format!(r#"error_description="{why}""#));
                why
            }
            None if self.issuers.is_empty() => "send an API key as `Authorization: Bearer <key>`",
            None => "send an access token as `Authorization: Bearer <token>`",
        };
        if !self.issuers.is_empty() {
            let metadata = self.url(head, &format!("{METADATA}{}", head.uri.path()));
            parameters.push(format!(r#"resource_metadata="{metadata}""#));
        }
        if !self.scopes.is_empty() {
            parameters.push(format!(r#"scope="{}""#, self.scopes.join(" ")));
        }
        let response = error_response(StatusCode::UNAUTHORIZED, &format!("Unauthorized: {why}"));
        let challenge = format!("Bearer {}", parameters.join(", "));
        with_header(response, WWW_AUTHENTICATE, challenge.trim_end())
    }

    /// The absolute URL of `path`. Clients compare it with the URL that they were given, so without
    /// `publicUrl` it uses the request's host, which `HostGuard` has checked.
    fn url(&self, head: &Parts, path: &str) -> String {
        let url = match &self.public_base {
            Some(base) => format!("{base}{path}"),
            None => {
                let host = guard::hosts(head).next().unwrap_or_default();
                format!("{}://{}{path}", self.scheme, host.to_ascii_lowercase())
            }
        };
        utf8_percent_encode(&url, UNQUOTABLE).to_string()
    }
}

/// What follows `/mcp` in an endpoint's path. It is empty for the merged endpoint.
pub(super) fn endpoint_name(path: &str) -> Option<&str> {
    let rest = path.strip_prefix("/mcp")?;
    (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_matches('/'))
}
