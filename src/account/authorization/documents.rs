//! Client ID metadata documents, for clients whose id is the URL of their own metadata.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::{HeaderMap, Response, StatusCode};
use itertools::Itertools;
use moka::sync::Cache;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use url::Url;

use super::registration::{ClientMetadata, RegisteredClient};
use crate::config::LoginConfig;
use crate::net::public;
use crate::oauth::OauthHttp;

const MAX_ID: usize = 512;
const MAX_DOCUMENT: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_FETCHES: usize = 16;
const MAX_CACHED: u64 = 256;
const DEFAULT_TTL: Duration = Duration::from_secs(300);
const MAX_TTL: Duration = Duration::from_secs(3600);

/// Fetches and caches clients' metadata documents.
pub struct ClientDocuments {
    /// Clients by id, each with the time at which its document expires.
    cached: Cache<String, (RegisteredClient, Instant)>,
    /// The permits of anonymous browsers, then those of signed-in ones. They are separate so that
    /// strangers cannot keep users waiting.
    fetch_permits: [Semaphore; 2],
    private_hosts: Vec<String>,
    http: OauthHttp,
}

/// Whether a client's id is meant as the URL of a document.
pub fn is_url(id: &str) -> bool {
    id.contains("://")
}

impl ClientDocuments {
    pub fn new(config: &LoginConfig) -> ClientDocuments {
        ClientDocuments {
            cached: cache(),
            fetch_permits: [MAX_FETCHES; 2].map(Semaphore::new),
            private_hosts: config.private_client_hosts.clone(),
            http: OauthHttp::new(&config.provider.extra_roots),
        }
    }

    /// The client and the host that publishes its document. The error is a clause for a message.
    pub async fn client(
        &self,
        id: &str,
        is_signed_in: bool,
    ) -> Result<(RegisteredClient, String), String> {
        let url = document_url(id)?;
        let host = url.host_str().unwrap_or_default().to_owned();
        if let Some((client, until)) = self.cached.get(id)
            && Instant::now() < until
        {
            return Ok((client, host));
        }
        let _permit = self.fetch_permits[usize::from(is_signed_in)].try_acquire().map_err(|_| {
            "too many documents are being fetched. Sign in on your account page first, and then try again"
        })?;
        let fetched = timeout(TIMEOUT, self.fetch(&url)).await;
        let response = fetched.map_err(|_| "it did not arrive within 5 seconds")??;
        let client = parse_document(id, &response)?;
        let until = Instant::now() + lifetime(response.headers());
        self.cached.insert(id.to_owned(), (client.clone(), until));
        Ok((client, host))
    }

    async fn fetch(&self, url: &Url) -> Result<Response<Bytes>, String> {
        let may_be_private = public::matches_host(url, &self.private_hosts);
        let mut outcome = Err(String::new());
        for address in public::addresses(url, may_be_private, public::resolve).await? {
            let (http, headers) = (&self.http, HeaderMap::new());
            outcome = http.get_at(vec![address], url, headers, MAX_DOCUMENT).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

fn cache() -> Cache<String, (RegisteredClient, Instant)> {
    Cache::builder()
        .max_capacity(MAX_CACHED)
        .time_to_live(MAX_TTL)
        .build()
}

/// Parses a client id as a document's URL. It must already be in normal form, which rules out `..`
/// and look-alike letters in the host.
fn document_url(id: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        let has_extras =
            url.fragment().is_some() || !url.username().is_empty() || url.password().is_some();
        url.scheme() == "https"
            && url.path() != "/"
            && !has_extras
            && url.as_str() == id
            && id.len() <= MAX_ID
    };
    Url::parse(id)
        .ok()
        .filter(is_plain)
        .ok_or("its URL must be a plain `https` one with a path, of at most 512 characters")
}

fn parse_document(id: &str, response: &Response<Bytes>) -> Result<RegisteredClient, String> {
    if response.status() != StatusCode::OK {
        return Err(format!("its URL answered {}", response.status()));
    }
    let metadata: ClientMetadata = serde_json::from_slice(response.body())
        .map_err(|_| "it is not a JSON object with a list of `redirect_uris`")?;
    let method = metadata.token_endpoint_auth_method.as_deref();
    let supported = &metadata.token_endpoint_auth_methods_supported;
    let mut methods = supported.iter().flatten().map(String::as_str);
    let can_be_public = matches!(method, None | Some("none")) || methods.contains("none");
    if metadata.client_id.as_deref() != Some(id) {
        Err("its `client_id` is not its URL".into())
    } else if metadata.client_name.is_none() {
        Err("it has no `client_name`".into())
    } else if !can_be_public {
        Err("its `token_endpoint_auth_method` must be `none`".into())
    } else {
        Ok(metadata.into_client(None))
    }
}

/// How long a document may be cached, by its `Cache-Control`.
fn lifetime(headers: &HeaderMap) -> Duration {
    let seconds = |directive: &str| match &*directive.trim().to_ascii_lowercase() {
        "no-store" | "no-cache" => Some(0),
        other => other.strip_prefix("max-age=")?.parse().ok(),
    };
    let values = headers.get_all(CACHE_CONTROL).iter();
    let directives = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let shortest = directives.filter_map(seconds).min();
    shortest
        .map_or(DEFAULT_TTL, Duration::from_secs)
        .min(MAX_TTL)
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn at_most_256_documents_are_kept_and_for_an_hour() {
        let for_a_day =
            HeaderMap::from_iter([(CACHE_CONTROL, HeaderValue::from_static("max-age=86400"))]);
        assert_eq!(lifetime(&for_a_day), Duration::from_secs(3600));

        // With no permits, an attempt to fetch shows as an error and goes nowhere.
        let documents = ClientDocuments {
            cached: cache(),
            fetch_permits: [0; 2].map(Semaphore::new),
            private_hosts: Vec::new(),
            http: OauthHttp::default(),
        };
        let ids: Vec<_> = (0..257)
            .map(|at| format!("https://app.example/{at}"))
            .collect();
        for id in &ids {
            let document = json!({"client_id": id, "client_name": "Editor", "redirect_uris": [id]});
            let client = parse_document(id, &Response::new(document.to_string().into())).unwrap();
            let until = Instant::now() + lifetime(&for_a_day);
            documents.cached.insert(id.clone(), (client, until));
        }
        documents.cached.run_pending_tasks();
        let mut errors = Vec::new();
        for id in &ids {
            errors.extend(documents.client(id, false).await.err());
        }
        assert!(
            matches!(&errors[..], [one] if one.contains("being fetched")),
            "{errors:?}"
        );
    }
}
