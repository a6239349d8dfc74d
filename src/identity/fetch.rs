//! Getting an issuer's JWKS document: from a file, from a URL, or by way of its metadata.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Response};
use serde::Deserialize;
use url::Url;

use crate::config::{IssuerConfig, IssuerKeys};
use crate::net::Client;

const MAX_DOCUMENT: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

/// The document, or a clause that says why there is none.
pub async fn key_set(config: &IssuerConfig) -> Result<Bytes, String> {
    let url = match &config.keys {
        IssuerKeys::File(path) => {
            let read = tokio::fs::read(path).await.map(Bytes::from);
            return read.map_err(|error| format!("{}: {error}", path.display()));
        }
        IssuerKeys::Url(url) => url.clone(),
        IssuerKeys::Discovered => discover(config).await?,
    };
    let response = get(config, url).await?;
    match response.status() {
        status if status.is_success() => Ok(response.into_body()),
        status => Err(format!("the key set's URL answered {status}")),
    }
}

async fn discover(config: &IssuerConfig) -> Result<Url, String> {
    let issuer = Url::parse(&config.issuer).map_err(|_| "the issuer is not a URL")?;
    let mut cause = "the issuer has no metadata with a `jwks_uri`; set `jwksUrl`".to_owned();
    for path in metadata_paths(&issuer) {
        let mut url = issuer.clone();
        url.set_path(&path);
        let response = get(config, url).await?;
        if response.status().is_server_error() {
            cause = format!("the issuer's metadata answered {}", response.status());
        } else if response.status().is_success()
            && let Ok(metadata) = serde_json::from_slice::<Metadata>(response.body())
        {
            match metadata.keys_of(&config.issuer) {
                Ok(url) => return Ok(url),
                Err(why) => cause = why,
            }
        }
    }
    Err(cause)
}

/// OpenID Connect puts the well-known part after the issuer's path, and RFC 8414 before it.
fn metadata_paths(issuer: &Url) -> Vec<String> {
    let path = issuer.path().trim_end_matches('/');
    let mut paths = vec![
        format!("{path}/.well-known/openid-configuration"),
        format!("/.well-known/openid-configuration{path}"),
        format!("/.well-known/oauth-authorization-server{path}"),
    ];
    paths.dedup();
    paths
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    jwks_uri: String,
}

impl Metadata {
    fn keys_of(&self, issuer: &str) -> Result<Url, String> {
        if self.issuer != issuer {
            let other = &self.issuer;
            return Err(format!("the metadata is that of the issuer `{other:.200}`"));
        }
        // The configuration allows a plain issuer only on loopback, so its keys must stay there.
        let plain = Url::parse(issuer).ok().filter(|url| url.scheme() == "http");
        let is_beside = |url: &Url| {
            plain
                .as_ref()
                .is_some_and(|plain| plain.host() == url.host())
        };
        Url::parse(&self.jwks_uri)
            .ok()
            .filter(|url| url.scheme() == "https" || url.scheme() == "http" && is_beside(url))
            .ok_or_else(|| "the metadata's `jwks_uri` is not an https URL".to_owned())
    }
}

async fn get(config: &IssuerConfig, url: Url) -> Result<Response<Bytes>, String> {
    let headers = [(ACCEPT, "application/json"), (USER_AGENT, "trunkline")];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    let roots = config.extra_roots.clone();
    let make = move || Client::new(&url, HeaderMap::from_iter(headers), &roots);
    let client = tokio::task::spawn_blocking(make).await;
    let client = client.unwrap_or_else(|error| Err(error.into()));
    let client = client.map_err(|error| error.to_string())?;
    client
        .send(Method::GET, Bytes::new(), MAX_DOCUMENT, TIMEOUT)
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_never_come_over_a_weaker_scheme_than_their_issuer() {
        for (issuer, keys, is_taken) in [
            ("https://idp.example", "https://keys.example/set", true),
            ("https://idp.example", "http://idp.example/set", false),
            ("http://127.0.0.1:1", "http://127.0.0.1:1/set", true),
            ("http://127.0.0.1:1", "http://keys.example/set", false),
            ("http://127.0.0.1:1", "file:///set", false),
        ] {
            let metadata = Metadata {
                issuer: issuer.into(),
                jwks_uri: keys.into(),
            };
            assert_eq!(metadata.keys_of(issuer).is_ok(), is_taken, "{keys}");
        }
    }
}
