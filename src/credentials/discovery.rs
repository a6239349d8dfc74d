//! Finding a server's authorization server, by its protected-resource metadata (RFC 9728).

use std::iter::chain;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use url::{Position, Url};

use super::Challenge;
use super::resource::ProtectedResource;
use crate::oauth::{IssuerMetadata, is_secure_url};
use crate::protocol::headers::JSON;

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";
/// A request that draws a challenge. Every protected server wants a token for it, and it has no
/// side effects.
const PROBE_REQUEST: &str = r#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#;

/// What is needed to ask for a server's token.
pub struct Discovery {
    pub metadata: IssuerMetadata,
    /// The value of the `resource` parameter.
    pub resource: String,
    /// The scopes to request at first.
    pub scopes: Vec<String>,
    /// The scopes in the server's metadata.
    pub scopes_supported: Vec<String>,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    #[serde(default)]
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

impl ProtectedResource {
    /// Finds the server's authorization server. Nothing is cached, so a move to another issuer
    /// takes effect at once.
    pub async fn discover(&self) -> Result<Discovery, String> {
        let url = self.url.as_ref().ok_or("it is a process")?;
        let seen = self.challenge.lock().clone();
        let challenge = match seen {
            Some(challenge) => challenge,
            None => self.probe_challenge(url).await.unwrap_or_default(),
        };
        let document = self.resource_metadata(url, &challenge).await?;
        let settings = self.settings();
        let issuer = match (&settings.issuer, &document) {
            (Some(issuer), _) => issuer.clone(),
            (None, Some(document)) => {
                let named = document.authorization_servers.first().cloned();
                named.ok_or("its metadata names no authorization server")?
            }
            // In revision 2025-03-26, a server is its own issuer.
            (None, None) => url.origin().ascii_serialization(),
        };
        let is_safe = |issuer: Url| settings.issuer.is_some() || is_secure_url(&issuer, url);
        let metadata = if Url::parse(&issuer).is_ok_and(is_safe) {
            IssuerMetadata::discover(&self.http, &issuer).await
        } else {
            Err("it is not an https URL".into())
        };
        let metadata = metadata.map_err(|cause| match (&settings.issuer, &document) {
            (None, None) => "it has no OAuth metadata".to_owned(),
            _ => format!("its issuer {} cannot be used: {cause}", quote(&issuer)),
        })?;
        let (resource, scopes_supported) = match document {
            Some(found) => (found.resource, found.scopes_supported.unwrap_or_default()),
            None => (canonical_uri(url), Vec::new()),
        };
        let mut choices = [&settings.scopes, &challenge.scopes].into_iter();
        let scopes = choices.find(|scopes| !scopes.is_empty());
        Ok(Discovery {
            metadata,
            resource,
            scopes: scopes.unwrap_or(&scopes_supported).clone(),
            scopes_supported,
        })
    }

    async fn probe_challenge(&self, url: &Url) -> Option<Challenge> {
        let mut headers = self.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        let accepted = HeaderValue::from_static("application/json, text/event-stream");
        headers.insert(ACCEPT, accepted);
        let response = self.http.post(url, headers, PROBE_REQUEST.into()).await;
        Challenge::read(response.ok()?.headers())
    }

    async fn resource_metadata(
        &self,
        url: &Url,
        challenge: &Challenge,
    ) -> Result<Option<ResourceMetadata>, String> {
        let named = challenge.resource_metadata.as_ref();
        let named = named
            .and_then(|named| url.join(named).ok())
            .filter(|named| named.origin() == url.origin() || is_secure_url(named, url));
        let paths = [url.path().trim_end_matches('/'), ""];
        let usual = paths.map(|path| url.join(&format!("{WELL_KNOWN}{path}")).ok());
        let mut candidates = Vec::from_iter(chain([named], usual).flatten());
        candidates.dedup();
        for candidate in candidates {
            let is_own = candidate.origin() == url.origin();
            let headers = if is_own {
                self.headers.clone()
            } else {
                HeaderMap::new()
            };
            let response = self.http.get(&candidate, headers).await;
            let response = response
                .map_err(|cause| format!("its OAuth metadata cannot be fetched ({cause})"))?;
            if response.status().is_success()
                && let Ok(document) = serde_json::from_slice::<ResourceMetadata>(response.body())
            {
                // Without this check, a server could obtain its users' tokens for another service.
                if !covers(&document.resource, url) {
                    let other = quote(&document.resource);
                    return Err(format!(
                        "its OAuth metadata is that of another resource, {other}"
                    ));
                }
                return Ok(Some(document));
            }
        }
        Ok(None)
    }
}

/// A server's text, escaped and shortened for a message.
fn quote(text: &str) -> String {
    text.escape_debug().take(200).collect()
}

/// A server's URL as a resource indicator (RFC 8707). The query is left out, since it may hold a
/// secret.
pub fn canonical_uri(url: &Url) -> String {
    url[..Position::AfterPath].trim_end_matches('/').to_owned()
}

/// Whether the server's URL is at or under `resource`.
fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == server.origin() && folder(server).starts_with(&folder(&resource))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_what_lies_under_it() {
        let server = Url::parse("https://rs.example/team/mcp").unwrap();
        for (resource, is_covered) in [
            ("https://rs.example/team/mcp/", true),
            ("HTTPS://RS.example", true),
            ("https://rs.example/te", false),
            ("https://rs.example/other/mcp", false),
            ("https://rs.example:444/team/mcp", false),
            ("https://other.example/team/mcp", false),
        ] {
            assert_eq!(covers(resource, &server), is_covered, "{resource}");
        }
    }
}
