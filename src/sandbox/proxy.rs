//! The HTTP proxy through which a process with `network` reaches the hosts on its list.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::{BoxError, ServiceExt};
use url::Url;

use super::denials::{Denials, unlisted_host};
use super::hosts::HostPattern;
use crate::net::{ProxyRoute, Socket, explain};
use crate::overload::descriptors;

/// How many connections one process may have. Further ones wait, since each costs the gateway two
/// file descriptors.
const MAX_CONNECTIONS: usize = 128;

type ProxyResponse = Response<Either<Incoming, Full<Bytes>>>;

/// One process's proxy, on a port of its own. Dropping it ends its connections.
pub struct Proxy {
    pub address: SocketAddr,
    _stop: DropGuard,
}

/// One connection from the process.
struct ProxyConnection {
    hosts: Arc<[HostPattern]>,
    denials: Arc<Denials>,
    stop: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

impl Proxy {
    pub fn start(hosts: Vec<HostPattern>, denials: &Arc<Denials>) -> io::Result<Proxy> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, stop) = (listener.local_addr()?, CancellationToken::new());
        let listener = TcpListener::from_std(listener)?;
        let accepting = accept(listener, hosts.into(), denials.clone(), stop.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(accepting));
        let _stop = stop.drop_guard();
        Ok(Proxy { address, _stop })
    }

    /// The variables that send programs to the proxy. Node reads them only when it is told to.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let url = format!("http://{}", self.address);
        let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, url.clone()));
        let both_cases = (proxies.into_iter().chain([("NO_PROXY", String::new())]))
            .flat_map(|(name, value)| [(name.to_lowercase(), value.clone()), (name.into(), value)]);
        (both_cases.chain([("NODE_USE_ENV_PROXY".into(), "1".into())]))
            .map(|(name, value)| (name.into(), value.into()))
    }
}

async fn accept(
    listener: TcpListener,
    hosts: Arc<[HostPattern]>,
    denials: Arc<Denials>,
    stop: CancellationToken,
) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(_permit) = permits.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let connection = Arc::new(ProxyConnection {
            hosts: hosts.clone(),
            denials: denials.clone(),
            stop: stop.clone(),
            _permit,
        });
        let service = hyper::service::service_fn(move |request| connection.clone().answer(request));
        let serving = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades();
        tokio::spawn(stop.clone().run_until_cancelled_owned(serving));
    }
}

impl ProxyConnection {
    /// Checks each request by itself, so that a redirect is checked too.
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<ProxyResponse, Infallible> {
        let uri = request.uri();
        let is_proxy_request =
            request.method() == Method::CONNECT || uri.scheme_str() == Some("http");
        let Some(host) = uri.host().filter(|_| is_proxy_request) else {
            let cause = "this proxy takes CONNECT, and requests with an http:// URL";
            return Ok(text(StatusCode::BAD_REQUEST, cause.into()));
        };
        let port = uri.port_u16().unwrap_or(80);
        let authority = format!("{host}:{port}");
        if !self.hosts.iter().any(|listed| listed.matches(host, port)) {
            let note = unlisted_host(&authority);
            self.denials.note(&note);
            return Ok(text(StatusCode::FORBIDDEN, note));
        }
        let response = self.forward(&authority, request).await;
        Ok(response.unwrap_or_else(|error| text(StatusCode::BAD_GATEWAY, explain(&*error))))
    }

    async fn forward(
        self: Arc<Self>,
        authority: &str,
        mut request: Request<Incoming>,
    ) -> Result<ProxyResponse, BoxError> {
        descriptors::check_for_server()?;
        let is_tunnel = request.method() == Method::CONNECT;
        let (url, uri): (Url, Uri) = {
            let origin = format!("http://{authority}/");
            (origin.parse()?, origin.parse()?)
        };
        // The gateway's own proxy, if it has one, is chosen by the scheme that the process uses.
        let scheme = if is_tunnel { "https" } else { "http" };
        let route = ProxyRoute::to(
            &url,
            &format!("{scheme}://{authority}/").parse()?,
            is_tunnel,
        );
        let (credentials, is_forwarded) = (route.authorization(), route.is_forwarded());
        let server: Socket = route.connector(&uri, &[], false)?.oneshot(uri).await?;
        let client = hyper::upgrade::on(&mut request);
        if is_tunnel {
            self.tunnel(client, async { Ok(server) });
            return Ok(text(StatusCode::OK, String::new()));
        }
        // The URL was checked, so it decides which of a server's sites is meant.
        let host = request.uri().authority().map_or("", |it| it.as_str());
        let host = host.rsplit('@').next().unwrap_or(host).parse()?;
        request.headers_mut().insert(HOST, host);
        request.headers_mut().remove("proxy-connection");
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        (request.headers_mut()).extend(credentials.map(|value| (PROXY_AUTHORIZATION, value)));
        if !is_forwarded {
            let path = request.uri().path_and_query();
            *request.uri_mut() = path.map_or("/", |path| path.as_str()).parse()?;
        }
        let (mut sender, driver) = hyper::client::conn::http1::handshake(server).await?;
        tokio::spawn((self.stop.clone()).run_until_cancelled_owned(driver.with_upgrades()));
        let mut response = sender.send_request(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.tunnel(client, hyper::upgrade::on(&mut response));
        }
        Ok(response.map(Either::Left))
    }

    /// Copies bytes both ways once the response has been sent.
    fn tunnel<S: hyper::rt::Read + hyper::rt::Write + Unpin + Send>(
        self: Arc<Self>,
        client: OnUpgrade,
        server: impl Future<Output = hyper::Result<S>> + Send + 'static,
    ) {
        let stop = self.stop.clone();
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let _keeps_permit = self;
            let (mut client, mut server) =
                (TokioIo::new(client.await?), TokioIo::new(server.await?));
            tokio::io::copy_bidirectional(&mut client, &mut server).await?;
            Ok::<_, BoxError>(())
        }));
    }
}

fn text(status: StatusCode, body: String) -> ProxyResponse {
    let mut response = Response::new(Either::Right(Full::from(body)));
    *response.status_mut() = status;
    response
}
