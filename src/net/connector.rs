//! Sockets to remote servers: direct or through the environment's proxy, with TLS on top.

use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Uri;
use hyper::rt::{Read, Write};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::dns::{GaiResolver, Name};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tower::util::{BoxCloneSyncService, MapErr};
use tower::{BoxError, ServiceExt, service_fn};
use url::{Host, Position, Url};

use super::error::{ConnectStepError, explain};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The TCP keepalive time, which detects that the peer of a silent stream has gone.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub type Connector = BoxCloneSyncService<Uri, Socket, BoxError>;

type Tcp = HttpConnector<MapErr<GaiResolver, fn(io::Error) -> ConnectStepError>>;

static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// The TLS configuration for plain HTTP. A connector needs one even then, and it is shared because
/// each has its own session cache.
static UNUSED_TLS: LazyLock<Result<ClientConfig, rustls::Error>> =
    LazyLock::new(|| tls_config(false, &[]));

/// How to reach a URL: directly, or through a proxy.
pub struct ProxyRoute {
    proxy: Option<Intercept>,
    /// Whether requests go to the proxy as they are, with no tunnel.
    is_forwarded: bool,
    /// The addresses to connect to. The host is resolved only if there are none.
    addresses: Vec<SocketAddr>,
}

impl ProxyRoute {
    pub fn to(url: &Url, uri: &Uri, needs_tunnel: bool) -> ProxyRoute {
        // Loopback is never proxied, since it would be the proxy's own.
        let proxy = PROXIES.intercept(uri).filter(|_| !is_loopback(url));
        let is_forwarded = !needs_tunnel && proxy.as_ref().is_some_and(|proxy| !is_socks(proxy));
        ProxyRoute {
            proxy,
            is_forwarded,
            addresses: Vec::new(),
        }
    }

    /// Pins the route to `addresses`. TLS and `Host` still use the name, and a proxy is asked for a
    /// tunnel to the first address.
    pub fn at(self, addresses: &[SocketAddr]) -> ProxyRoute {
        let Some(first) = addresses.first() else {
            return self;
        };
        ProxyRoute {
            proxy: self.proxy.filter(|_| !first.ip().is_loopback()),
            is_forwarded: false,
            addresses: addresses.to_vec(),
        }
    }

    /// Whether requests go to the proxy with their whole URL, and not through a tunnel.
    pub fn is_forwarded(&self) -> bool {
        self.is_forwarded
    }

    /// The credentials that each request must carry for the proxy.
    pub fn authorization(&self) -> Option<http::HeaderValue> {
        let proxy = self.proxy.as_ref().filter(|_| self.is_forwarded)?;
        proxy.basic_auth().cloned()
    }

    pub fn uses_tls(&self, uri: &Uri) -> bool {
        let is_tls = |uri: &Uri| uri.scheme_str() == Some("https");
        is_tls(uri) || self.proxy.as_ref().is_some_and(|proxy| is_tls(proxy.uri()))
    }

    /// Builds the connector. If it `uses_tls`, this may block until `prepare_tls` has finished.
    pub fn connector(
        self,
        uri: &Uri,
        extra_roots: &[CertificateDer<'static>],
        allows_http2: bool,
    ) -> Result<Connector, BoxError> {
        let tls = if self.uses_tls(uri) {
            tls_config(true, extra_roots)?
        } else {
            UNUSED_TLS.clone()?
        };
        let https_builder = || {
            HttpsConnectorBuilder::new()
                .with_tls_config(tls.clone())
                .https_or_http()
                .enable_http1()
        };

        let tcp: Tcp = tcp_connector(MapErr::new(GaiResolver::new(), ConnectStepError::Lookup));
        let to_proxy = https_builder().wrap_connector(tcp.clone());
        let route = Arc::new(self);
        let transport =
            service_fn(move |uri| route.clone().open(uri, tcp.clone(), to_proxy.clone()));
        let https = if allows_http2 {
            https_builder().enable_http2().wrap_connector(transport)
        } else {
            https_builder().wrap_connector(transport)
        };
        Ok(BoxCloneSyncService::new(service_fn(move |uri| {
            let opening = tokio::time::timeout(CONNECT_TIMEOUT, https.clone().oneshot(uri));
            async {
                Ok(socket(
                    opening.await.map_err(|_| "the connection timed out")??,
                ))
            }
        })))
    }

    async fn open(
        self: Arc<Self>,
        to: Uri,
        tcp: Tcp,
        to_proxy: HttpsConnector<Tcp>,
    ) -> Result<Socket, BoxError> {
        let to = match (self.addresses.first(), &self.proxy) {
            (None, _) => to,
            (Some(address), Some(_)) => format!("http://{address}").parse()?,
            (Some(_), None) => {
                let addresses = self.addresses.clone().into_iter();
                let resolver = service_fn(move |_: Name| ready(io::Result::Ok(addresses.clone())));
                return Ok(socket(tcp_connector(resolver).oneshot(to).await?));
            }
        };
        let Some(proxy) = &self.proxy else {
            return Ok(socket(tcp.oneshot(to).await?));
        };
        let address = proxy.uri().clone();
        // A tunnel assumes port 443 where none is given.
        let is_tls = to.scheme_str() == Some("https");
        let port = to.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let to: Uri = format!("http://{}:{port}", to.host().unwrap_or_default()).parse()?;
        let through = async {
            if self.is_forwarded {
                let proxy: Box<dyn ForwardingProxy> = Box::new(to_proxy.oneshot(address).await?);
                Ok::<_, BoxError>(socket(proxy))
            } else if is_socks(proxy) {
                let mut socks = SocksV5::new(address, tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                Ok(socket(socks.oneshot(to).await?))
            } else {
                let mut tunnel = Tunnel::new(address, to_proxy);
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                Ok(socket(tunnel.oneshot(to).await?))
            }
        };
        through
            .await
            .map_err(|error| ConnectStepError::Proxy(explain(&*error)).into())
    }
}

fn tcp_connector<R>(resolver: R) -> HttpConnector<R> {
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp
}

/// Reads the system's roots and seeds AWS-LC's generator, once and on other threads. Both would
/// otherwise block the first connections.
pub async fn prepare_tls() {
    static PREPARED: OnceCell<()> = OnceCell::const_new();
    let prepare = async || {
        let _ = tokio::join!(
            spawn_blocking(|| LazyLock::force(&SYSTEM_ROOTS)),
            spawn_blocking(|| aws_lc_rs::rand::fill(&mut [0])),
        );
    };
    PREPARED.get_or_init(prepare).await;
}

/// Builds a client's TLS configuration. The first call with the system's roots blocks while it
/// reads them.
pub fn tls_config(
    has_system_roots: bool,
    extra_roots: &[CertificateDer<'static>],
) -> Result<ClientConfig, rustls::Error> {
    let mut roots = if has_system_roots {
        SYSTEM_ROOTS.clone()
    } else {
        Arc::new(RootCertStore::empty())
    };
    for root in extra_roots {
        Arc::make_mut(&mut roots).add(root.clone())?;
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(tls.with_root_certificates(roots).with_no_client_auth())
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// Whether requests for this URL go through the environment's proxy.
pub fn is_proxied(url: &Url) -> bool {
    let uri = url[..Position::AfterQuery].parse();
    uri.is_ok_and(|uri| ProxyRoute::to(url, &uri, true).proxy.is_some())
}

fn is_socks(proxy: &Intercept) -> bool {
    let scheme = proxy.uri().scheme_str();
    scheme.is_some_and(|scheme| scheme.starts_with("socks"))
}

/// Any of the stacks of TCP, tunnels and TLS, as one type.
pub type Socket = Box<dyn Io>;

pub trait Io: Read + Write + Connection + Send + Unpin {}
impl<T: Read + Write + Connection + Send + Unpin> Io for T {}

fn socket(io: impl Io + 'static) -> Socket {
    Box::new(io)
}

impl Connection for Box<dyn Io + '_> {
    /// Describes the connection without its addresses, which the pool would copy into every
    /// response.
    fn connected(&self) -> Connected {
        let inner = (**self).connected();
        let connected = Connected::new().proxy(inner.is_proxied());
        if inner.is_negotiated_h2() {
            connected.negotiated_h2()
        } else {
            connected
        }
    }
}

/// A connection to a proxy that takes requests as they are, which must then have absolute URLs.
trait ForwardingProxy: Io {}
impl<T: Io> ForwardingProxy for T {}

impl Connection for Box<dyn ForwardingProxy + '_> {
    fn connected(&self) -> Connected {
        (**self).connected().proxy(true)
    }
}
