//! The address of Redis, and opening a socket to it.

use std::fmt;
use std::io;
use std::sync::Arc;

use redis::RedisConnectionInfo;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

/// Where Redis is, and how to sign in. It is shown without the user and password.
#[derive(Clone, PartialEq, derive_more::Debug)]
#[debug("{self}")]
pub struct RedisAddress {
    pub host: ServerName<'static>,
    pub port: u16,
    pub database: u16,
    pub user: Option<String>,
    pub password: Option<String>,
    /// With TLS: the certificates of `caFile`, trusted besides the system's.
    pub tls: Option<Vec<CertificateDer<'static>>>,
}

/// Opens sockets to one Redis, with TLS if its address says so.
pub(super) struct RedisConnector {
    address: RedisAddress,
    tls: Option<TlsConnector>,
    pub connection_info: RedisConnectionInfo,
}

impl RedisConnector {
    pub fn new(address: &RedisAddress) -> io::Result<RedisConnector> {
        let mut connection_info = RedisConnectionInfo::default()
            .set_db(address.database.into())
            .set_skip_set_lib_name();
        if let Some(user) = &address.user {
            connection_info = connection_info.set_username(user);
        }
        if let Some(password) = &address.password {
            connection_info = connection_info.set_password(password);
        }
        let roots = address.tls.as_ref();
        let tls = roots.map(|extra| crate::net::tls_config(true, extra));
        let tls = tls.transpose().map_err(io::Error::other)?;
        Ok(RedisConnector {
            address: address.clone(),
            tls: tls.map(|config| Arc::new(config).into()),
            connection_info,
        })
    }

    pub async fn connect(&self) -> io::Result<Either<TcpStream, TlsStream<TcpStream>>> {
        let RedisAddress { host, port, .. } = &self.address;
        let socket = TcpStream::connect((&*host.to_str(), *port)).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Either::Right(tls.connect(host.clone(), socket).await?),
            None => Either::Left(socket),
        })
    }
}

/// A URL without the user and password.
impl fmt::Display for RedisAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scheme = self.tls.as_ref().map_or("redis", |_| "rediss");
        let (host, port, database) = (self.host.to_str(), self.port, self.database);
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}/{database}")
        } else {
            write!(f, "{scheme}://{host}:{port}/{database}")
        }
    }
}
