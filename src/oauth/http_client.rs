//! The HTTP client for OAuth. Its requests are bounded in time and size, and follow no redirect.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Response};
use rustls::pki_types::CertificateDer;
use url::Url;

use super::AddressGuard;
use crate::net::{HttpClient, is_loopback};

const MAX_DOCUMENT: usize = 1 << 20;
const GET_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than for a GET, since giving up on a refresh may lose the rotated token.
const POST_TIMEOUT: Duration = Duration::from_secs(15);

/// Sends single requests to the URLs that metadata names.
#[derive(Default)]
pub struct OauthHttp {
    extra_roots: Arc<[CertificateDer<'static>]>,
    /// Set where a server, and not the operator, chooses the URLs.
    pub guard: Option<AddressGuard>,
}

impl OauthHttp {
    pub fn new(extra_roots: &[CertificateDer<'static>]) -> OauthHttp {
        OauthHttp {
            extra_roots: extra_roots.into(),
            guard: None,
        }
    }

    /// Sends a GET. The error is a clause for a message.
    pub async fn get(&self, url: &Url, headers: HeaderMap) -> Result<Response<Bytes>, String> {
        let addresses = self.addresses(url).await?;
        self.get_at(addresses, url, headers, MAX_DOCUMENT).await
    }

    pub async fn post(
        &self,
        url: &Url,
        headers: HeaderMap,
        body: String,
    ) -> Result<Response<Bytes>, String> {
        let addresses = self.addresses(url).await?;
        let client = self.client(addresses, url, headers).await?;
        let sent = client.send(Method::POST, body.into(), MAX_DOCUMENT, POST_TIMEOUT);
        sent.await
    }

    /// The addresses to which the guard restricts a request, if any.
    async fn addresses(&self, url: &Url) -> Result<Vec<SocketAddr>, String> {
        let Some(guard) = &self.guard else {
            return Ok(Vec::new());
        };
        let answers_at = |url: Url, addresses| async move {
            let probe = self.get_at(addresses, &url, HeaderMap::new(), MAX_DOCUMENT);
            probe.await.is_ok()
        };
        let checked = tokio::time::timeout(GET_TIMEOUT, guard.check(url, answers_at));
        let timed_out = |_| "its address could not be checked within 5s";
        checked.await.map_err(timed_out)?
    }

    /// Sends a GET to addresses that the caller has checked, and reads up to `limit` bytes.
    pub async fn get_at(
        &self,
        addresses: Vec<SocketAddr>,
        url: &Url,
        headers: HeaderMap,
        limit: usize,
    ) -> Result<Response<Bytes>, String> {
        let client = self.client(addresses, url, headers).await?;
        let sent = client.send(Method::GET, Bytes::new(), limit, GET_TIMEOUT);
        sent.await
    }

    async fn client(
        &self,
        addresses: Vec<SocketAddr>,
        url: &Url,
        mut headers: HeaderMap,
    ) -> Result<HttpClient, String> {
        for (name, default) in [(ACCEPT, "application/json"), (USER_AGENT, "trunkline")] {
            let default = HeaderValue::from_static(default);
            headers.entry(name).or_insert(default);
        }
        let (url, roots) = (url.clone(), self.extra_roots.clone());
        let build = move || HttpClient::at(&addresses, &url, headers, &roots);
        let built = tokio::task::spawn_blocking(build).await;
        let built = built.unwrap_or_else(|error| Err(error.into()));
        built.map_err(|error| error.to_string())
    }
}

/// Whether secrets may be sent to a URL that `source` names. Plain HTTP is allowed only if both are
/// on loopback, so that no remote party can aim requests at local services.
pub fn is_secure_url(url: &Url, source: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url) && is_loopback(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_allowed_only_from_and_to_loopback() {
        for (source, url, is_allowed) in [
            ("https://idp.example", "https://keys.example/set", true),
            ("https://idp.example", "http://idp.example/set", false),
            ("https://idp.example", "http://127.0.0.1:1/set", false),
            ("http://127.0.0.1:1", "http://localhost:2/set", true),
            ("http://127.0.0.1:1", "http://keys.example/set", false),
            ("http://127.0.0.1:1", "file:///set", false),
            ("https://idp.example", "javascript:alert(1)", false),
        ] {
            let [source, url] = [source, url].map(|text| Url::parse(text).unwrap());
            assert_eq!(is_secure_url(&url, &source), is_allowed, "{url}");
        }
    }

    #[tokio::test]
    async fn a_silent_issuer_has_5_seconds_and_15_for_tokens() {
        use tokio::io::AsyncReadExt;

        for (is_for_tokens, seconds) in [(false, 5), (true, 15)] {
            let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = Url::parse(&format!("http://{}/", silent.local_addr().unwrap())).unwrap();
            let (http, started) = (OauthHttp::default(), tokio::time::Instant::now());
            let asking = async {
                if is_for_tokens {
                    http.post(&url, HeaderMap::new(), String::new()).await
                } else {
                    http.get(&url, HeaderMap::new()).await
                }
            };
            let listening = async {
                let mut socket = silent.accept().await.unwrap().0;
                socket.read_u8().await.unwrap();
                // Any sooner, and it would be connecting that runs out of time.
                tokio::time::pause();
                socket
            };
            let (answer, _socket) = tokio::join!(asking, listening);
            assert_eq!(
                answer.unwrap_err(),
                format!("no answer came within {seconds}s")
            );
            assert!(started.elapsed().as_secs() >= seconds);
            tokio::time::resume();
        }
    }
}
