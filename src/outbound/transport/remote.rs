//! The HTTP client for one remote server: its socket pool, headers and redirects.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, LOCATION, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use tower::BoxError;
use url::{Position, Url};

use super::auth::with_authorization;
use super::context::TransportContext;
use super::error_response::{classify, read_start};
use super::tap::TapEvent;
use crate::config::{RemoteConfig, RemoteKind};
use crate::credentials::{AccessToken, Challenge};
use crate::net::{
    ConnectErrorKind, Connector, PooledClient, ProxyRoute, explain, pooled, prepare_tls,
};
use crate::outbound::error::{Delivery, Symptom, UpstreamError, UpstreamErrorKind};
use crate::overload::descriptors::DescriptorsExhaustedError;
use crate::protocol::headers;

const MAX_REDIRECTS: usize = 3;
const PRODUCT: HeaderValue =
    HeaderValue::from_static(concat!("trunkline/", env!("CARGO_PKG_VERSION")));

/// The HTTP client that all connections to one server share.
pub struct RemoteClient {
    client: PooledClient,
    pub connector: Connector,
    url: Url,
    /// The configured URL and headers.
    pub target: RequestTarget,
}

/// Where a request goes, and the headers that all requests to there have.
#[derive(Clone)]
pub struct RequestTarget {
    pub uri: Uri,
    pub headers: HeaderMap,
}

impl RequestTarget {
    pub fn with_token(mut self, token: Option<&AccessToken>) -> RequestTarget {
        if let Some((name, value)) = token.map(|token| &token.header) {
            self.headers.insert(name, value.clone());
        }
        self
    }
}

impl RemoteClient {
    pub async fn new(config: &RemoteConfig) -> Result<RemoteClient, BoxError> {
        let is_websocket = config.kind == RemoteKind::WebSocket;
        let is_tls = matches!(config.url.scheme(), "https" | "wss");
        let scheme = if is_tls { "https" } else { "http" };
        let rest = &config.url[Position::AfterScheme..Position::AfterQuery];
        let url = Url::parse(&format!("{scheme}{rest}"))?;
        let uri: Uri = url.as_str().parse()?;
        let route = ProxyRoute::to(&url, &uri, is_tls || is_websocket);

        let mut headers = config.headers.clone();
        headers.entry(USER_AGENT).or_insert(PRODUCT);
        if let Some(credentials) = route.authorization() {
            headers.insert(PROXY_AUTHORIZATION, credentials);
        }
        if !is_websocket {
            let both = HeaderValue::from_static("application/json, text/event-stream");
            headers.insert(ACCEPT, both);
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(headers::JSON));
        }
        if !is_tls {
            // Spares the client formatting it for each request. HTTP/2, which needs TLS here, has none.
            let host = &url[Position::BeforeHost..Position::AfterPort];
            headers.entry(HOST).or_insert(host.parse()?);
        }
        if route.uses_tls(&uri) {
            prepare_tls().await;
        }
        let connector = route.connector(&uri, &config.extra_roots, !is_websocket)?;
        Ok(RemoteClient {
            client: pooled(connector.clone(), is_tls),
            connector,
            url,
            target: RequestTarget { uri, headers },
        })
    }

    /// Sends a request with the instance's token, if it has one.
    pub async fn request(
        &self,
        context: &TransportContext,
        method: &Method,
        body: &Bytes,
        target: impl Fn() -> RequestTarget,
    ) -> Result<(Response<Incoming>, Option<Uri>), UpstreamError> {
        let target = &target;
        with_authorization(context, |token| async move {
            let target = || target().with_token(token.as_deref());
            let (response, moved) = self.send(context, method, body, target).await?;
            let lacks_scope = response.status() == StatusCode::FORBIDDEN
                && Challenge::read(response.headers()).is_some_and(|one| one.wants_more_scopes());
            if response.status() != StatusCode::UNAUTHORIZED && !lacks_scope {
                return Ok((response, moved));
            }
            let can_run = token.is_some() && method == Method::POST;
            Err(Box::pin(self.refusal(context, response, target(), can_run)).await)
        })
        .await
    }

    /// The error for a response that refuses a request for its credential, or for the lack of one.
    /// `can_run` says whether the request could have reached a tool's handler.
    async fn refusal(
        &self,
        context: &TransportContext,
        response: Response<Incoming>,
        target: RequestTarget,
        can_run: bool,
    ) -> UpstreamError {
        let response = read_start(context, response).await;
        // An error about a token may be worded like one about a session, but only the former has a
        // challenge.
        if Challenge::read(response.headers()).is_some() {
            return classify(context, &response, None, false);
        } else if can_run && !self.refuses_ping(context, &target).await {
            return classify(context, &response, None, false).with_delivery(Delivery::MaybeRan);
        }
        // HTTP+SSE has its session in the URI.
        let had_session = target.headers.contains_key(headers::SESSION_ID)
            || target.uri.query() != self.target.uri.query();
        classify(context, &response, None, had_session)
    }

    /// Whether a harmless request gets 401 too. If not, a 401 without a challenge may be from a
    /// tool's handler, and the request must not be sent again with a new token.
    async fn refuses_ping(&self, context: &TransportContext, target: &RequestTarget) -> bool {
        let ping = Bytes::from_static(br#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#);
        let sending = self.send(context, &Method::POST, &ping, || target.clone());
        matches!(sending.await, Ok((response, _)) if response.status() == StatusCode::UNAUTHORIZED)
    }

    /// Sends the request that `target` gives. A redirect that keeps the method is followed within
    /// the origin, and the URI that it led to is returned.
    pub async fn send(
        &self,
        context: &TransportContext,
        method: &Method,
        body: &Bytes,
        target: impl Fn() -> RequestTarget,
    ) -> Result<(Response<Incoming>, Option<Uri>), UpstreamError> {
        let mut moved: Option<Uri> = None;
        for _ in 0..=MAX_REDIRECTS {
            let RequestTarget { uri, headers } = target();
            let uri = moved.clone().unwrap_or(uri);
            context.record(|| TapEvent::Request(method.clone(), uri.clone(), headers.clone()));
            let mut request = Request::new(Full::new(body.clone()));
            *request.method_mut() = method.clone();
            *request.uri_mut() = uri;
            *request.headers_mut() = headers;
            let response = self.client.request(request).await.map_err(request_error)?;
            let (status, headers) = (response.status(), response.headers());
            context.record(|| TapEvent::Response(method.clone(), status, headers.clone()));
            let Some(location) = headers.get(LOCATION).filter(|_| status.is_redirection()) else {
                return Ok((response, moved));
            };
            let base = moved.unwrap_or_else(|| target().uri);
            let location = self.resolve(&base, location.to_str().unwrap_or_default())?;
            let delivery = match status {
                // This is how a server says that it has processed a POST.
                StatusCode::SEE_OTHER => Some(Delivery::MaybeRan),
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => None,
                _ => (method != Method::GET).then_some(Delivery::Rejected),
            };
            if let Some(delivery) = delivery {
                let path = location.path();
                let cause = format!("it redirects with HTTP {status} to {path}; use that URL");
                let error = UpstreamError::new(delivery, UpstreamErrorKind::Status(status), cause);
                return Err(error.with_symptom(Symptom::Redirect));
            }
            moved = Some(location);
        }
        Err(UpstreamError::rejected("it redirects in a loop").with_symptom(Symptom::Redirect))
    }

    /// Resolves a reference that the server gave. Credentials must never follow it to another origin.
    pub fn resolve(&self, base: &Uri, reference: &str) -> Result<Uri, UpstreamError> {
        let refuse = |cause: String| UpstreamError::rejected(cause).with_symptom(Symptom::Redirect);
        let malformed = || refuse("it points to a malformed URL".into());
        let url = Url::parse(&base.to_string())
            .and_then(|base| base.join(reference))
            .map_err(|_| malformed())?;
        if url.origin() != self.url.origin() {
            let origin = url.origin().ascii_serialization();
            let cause = format!("it redirects to another origin, {origin}, which is not followed");
            return Err(refuse(cause));
        }
        url[..Position::AfterQuery].parse().map_err(|_| malformed())
    }
}

fn request_error(error: legacy::Error) -> UpstreamError {
    let source = std::error::Error::source(&error);
    let was_never_started = source
        .and_then(|source| source.downcast_ref())
        .is_some_and(hyper::Error::is_canceled);
    if let Some(exhausted) = source.filter(|source| source.is::<DescriptorsExhaustedError>()) {
        // The gateway is out of descriptors. The server is not to blame, and stays connected.
        UpstreamError::not_sent(exhausted.to_string())
    } else if error.is_connect() || was_never_started {
        connect_error(&error)
    } else {
        UpstreamError::maybe_ran(format!("its connection broke ({})", explain(&error)))
    }
}

pub fn connect_error(error: &(dyn std::error::Error + 'static)) -> UpstreamError {
    UpstreamError::not_sent(format!("it cannot be reached ({})", explain(error)))
        .with_kind(UpstreamErrorKind::Unreachable)
        .with_symptom(Symptom::Blocked(ConnectErrorKind::of(error)))
}
