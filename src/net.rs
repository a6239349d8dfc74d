//! Connections to other hosts: sockets for `outbound`, and a small HTTP client for everything else.

mod client;
mod connector;
mod error;
pub mod public;

pub use client::{HttpClient, PooledClient, pooled};
pub use connector::{
    Connector, ProxyRoute, Socket, is_loopback, is_proxied, prepare_tls, tls_config,
};
pub use error::{ConnectErrorKind, explain};
