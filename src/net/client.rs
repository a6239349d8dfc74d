//! Pooled HTTP clients: one for calls to servers, and one for a single URL whose responses are
//! small enough to read whole.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use humantime::format_duration;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::CertificateDer;
use tower::{BoxError, Service, ServiceExt};
use url::{Position, Url};

use super::connector::{Connector, ProxyRoute, Socket};
use super::error::explain;
use crate::overload::descriptors;

/// How long an idle connection is kept. Servers close one after as little as two seconds, or five
/// if they do their own TLS. A request that races with that close cannot be told from one that ran,
/// so we close first.
const IDLE_PLAIN: Duration = Duration::from_millis(1500);
const IDLE_TLS: Duration = Duration::from_secs(4);
const MAX_IDLE_CONNECTIONS: usize = 256;

pub type PooledClient = legacy::Client<PoolConnector, Full<Bytes>>;

/// The client for calls to a server. Without TLS, each request must set its own `Host`.
pub fn pooled(connector: Connector, is_tls: bool) -> PooledClient {
    pool(is_tls)
        .set_host(is_tls)
        .build(PoolConnector(Arc::new(connector)))
}

/// A connector that fails when few file descriptors are left, since a pool may open a connection
/// for each call. The pool clones it twice for each request, so it is an `Arc`.
#[derive(Clone)]
pub struct PoolConnector(Arc<Connector>);

impl Service<Uri> for PoolConnector {
    type Response = Socket;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Socket, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = Connector::clone(&self.0);
        Box::pin(async move {
            descriptors::check_for_server()?;
            connector.oneshot(uri).await
        })
    }
}

fn pool(is_tls: bool) -> legacy::Builder {
    let mut builder = legacy::Client::builder(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(if is_tls { IDLE_TLS } else { IDLE_PLAIN })
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
    builder
}

/// A client for one URL. It follows no redirect.
pub struct HttpClient {
    client: legacy::Client<Connector, Full<Bytes>>,
    uri: Uri,
    headers: HeaderMap,
}

impl HttpClient {
    /// Makes a client. The first one for an `https` URL blocks while it reads the system's roots.
    pub fn new(
        url: &Url,
        headers: HeaderMap,
        extra_roots: &[CertificateDer<'static>],
    ) -> Result<HttpClient, BoxError> {
        HttpClient::at(&[], url, headers, extra_roots)
    }

    /// Like `new`, but connects to `addresses`, if there are any, without resolving the URL's host.
    pub fn at(
        addresses: &[SocketAddr],
        url: &Url,
        headers: HeaderMap,
        extra_roots: &[CertificateDer<'static>],
    ) -> Result<HttpClient, BoxError> {
        HttpClient::build(addresses, url, headers, extra_roots, false)
    }

    /// Like `new`, but speaks HTTP/2 even without TLS, as gRPC does.
    pub fn http2(
        url: &Url,
        headers: HeaderMap,
        extra_roots: &[CertificateDer<'static>],
    ) -> Result<HttpClient, BoxError> {
        HttpClient::build(&[], url, headers, extra_roots, true)
    }

    fn build(
        addresses: &[SocketAddr],
        url: &Url,
        mut headers: HeaderMap,
        extra_roots: &[CertificateDer<'static>],
        is_http2: bool,
    ) -> Result<HttpClient, BoxError> {
        let uri = url[..Position::AfterQuery].parse()?;
        let is_tls = url.scheme() == "https";
        let route = ProxyRoute::to(url, &uri, is_tls || is_http2).at(addresses);
        if let Some(credentials) = route.authorization() {
            headers.insert(PROXY_AUTHORIZATION, credentials);
        }
        let connector = route.connector(&uri, extra_roots, true)?;
        Ok(HttpClient {
            client: pool(is_tls).http2_only(is_http2).build(connector),
            uri,
            headers,
        })
    }

    /// Sends a request, and reads up to `limit` bytes of the response. Trailers are added to its
    /// headers. The error is a clause for a message.
    pub async fn send(
        &self,
        method: Method,
        body: Bytes,
        limit: usize,
        timeout: Duration,
    ) -> Result<Response<Bytes>, String> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.headers.clone();
        let exchange = async {
            let (mut head, body) = self.client.request(request).await?.into_parts();
            let body = Limited::new(body, limit).collect().await?;
            head.headers
                .extend(body.trailers().cloned().unwrap_or_default());
            Ok::<_, BoxError>(Response::from_parts(head, body.to_bytes()))
        };
        let late = |_| format!("no answer came within {}", format_duration(timeout));
        let answered = tokio::time::timeout(timeout, exchange).await;
        answered.map_err(late)?.map_err(|error| explain(&*error))
    }
}
