//! TLS and HTTP/2, from clients and toward servers.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::calls::{CLIENTS, asking, clients, clients_at, settings, wordy_servers};
use super::scene::{Job, Scene};
use crate::Result;
use crate::backend::http::tls::{self, CERTIFICATE, KEY};
use crate::era::Era;
use crate::load::{Connection, Sender};
use crate::work::Work;

#[derive(Clone, Copy)]
pub enum Version {
    Http1,
    Http2,
}

/// Each client has its own connection in either version.
pub async fn from_clients(scene: &mut Scene, version: Version) -> Result<Job> {
    let (servers, trusted) = (wordy_servers(scene), tls::certify(scene.folder())?);
    let feature = json!({ "tls": { "cert": CERTIFICATE, "key": KEY } });
    let address = scene.serve(settings(scene, &servers, feature)).await?;
    let open = async || match scene.is_on {
        true => connect(address, trusted.clone(), version).await,
        false => Connection::open(address, "/mcp").await,
    };
    asking(clients(CLIENTS, &servers, Work::SmallCall, open).await?)
}

pub async fn to_servers(scene: &mut Scene) -> Result<Job> {
    let servers = wordy_servers(scene);
    let mut settings = settings(scene, &servers, json!({}));
    if scene.is_on {
        tls::certify(scene.folder())?;
        let (process, backend) = tls::start(scene.cores, scene.folder()).await?;
        scene.others.push(process);
        for server in &servers {
            settings["mcpServers"][server] = tls::entry(backend, Era::Legacy, server);
        }
    }
    let address = scene.serve(settings).await?;
    asking(clients_at(address, CLIENTS, &servers, Work::SmallCall).await?)
}

async fn connect(
    address: SocketAddr,
    trusted: CertificateDer<'static>,
    version: Version,
) -> Result<Connection> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted)?;
    let mut config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = match version {
        Version::Http1 => vec![b"http/1.1".into()],
        Version::Http2 => vec![b"h2".into()],
    };
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let secured = TlsConnector::from(Arc::new(config)).connect(address.ip().into(), socket);
    let socket = TokioIo::new(secured.await?);
    match version {
        Version::Http1 => {
            let (sender, driver) = http1::handshake(socket).await?;
            tokio::spawn(driver);
            Connection::over(Sender::Http1(sender), address, "/mcp")
        }
        Version::Http2 => {
            let (sender, driver) = http2::handshake(TokioExecutor::new(), socket).await?;
            tokio::spawn(driver);
            Connection::over(
                Sender::Http2(sender),
                address,
                &format!("https://{address}/mcp"),
            )
        }
    }
}
