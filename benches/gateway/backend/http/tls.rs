//! The backend behind TLS, in whichever version of HTTP its client prefers.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::{ARGUMENT, path, respond};
use crate::Result;
use crate::era::Era;
use crate::process::{Cores, Process};

/// The backend's second argument.
pub const SECURE: &str = "tls";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

/// Writes a self-signed certificate for loopback, and its key.
pub fn certify(folder: &Path) -> Result<CertificateDer<'static>> {
    let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
    std::fs::write(folder.join(CERTIFICATE), made.cert.pem())?;
    std::fs::write(folder.join(KEY), made.signing_key.serialize_pem())?;
    Ok(made.cert.der().clone())
}

pub async fn start(cores: Cores, folder: &Path) -> Result<(Process, SocketAddr)> {
    super::start_as("secure-backend", &[ARGUMENT, SECURE], cores, folder).await
}

pub fn entry(backend: SocketAddr, era: Era, server: &str) -> Value {
    json!({ "url": format!("https://{backend}{}", path(era, server)), "caFile": CERTIFICATE })
}

pub async fn serve() -> Result<()> {
    let chain = vec![CertificateDer::from_pem_file(CERTIFICATE)?];
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let mut config = config.with_single_cert(chain, PrivateKeyDer::from_pem_file(KEY)?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    eprintln!("{}", listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let secured = acceptor.accept(socket);
        tokio::spawn(async move {
            let socket = TokioIo::new(secured.await?);
            let server = auto::Builder::new(TokioExecutor::new());
            server.serve_connection(socket, service_fn(respond)).await
        });
    }
}
