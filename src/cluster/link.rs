//! The HTTP/2 connections to other replicas: one to each, made when it is first needed.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tower::BoxError;

use super::wire::{CONNECTION_WINDOW, MAX_HEAD, REPLICA_HEADER, ReplicaRequest, STREAM_WINDOW};
use super::{ClusterKeys, HEARTBEAT, LEASE, Member, ReplicaId};
use crate::net::explain;

/// How long a failure to connect is reused, so that the requests queued behind it do not each try
/// again.
const FAILURE_CACHE_TIME: Duration = Duration::from_millis(250);

type RequestSender = SendRequest<Full<Bytes>>;

#[derive(Default)]
enum LinkState {
    #[default]
    Unused,
    Open(RequestSender),
    Failed(Instant, String),
}

/// What became of a request to another replica.
pub enum ForwardOutcome {
    /// The request was not sent, or the replica rejected it unread.
    NotSent,
    Answered(Response<Incoming>),
    /// The request may have been served. The string is the cause.
    MaybeRan(String),
}

/// This replica's connections to the others.
pub struct ReplicaLinks {
    keys: Arc<ClusterKeys>,
    links: Mutex<HashMap<ReplicaId, Arc<tokio::sync::Mutex<LinkState>>>>,
}

impl ReplicaLinks {
    pub fn new(keys: Arc<ClusterKeys>) -> ReplicaLinks {
        ReplicaLinks {
            keys,
            links: Mutex::default(),
        }
    }

    /// Drops the connections to replicas that are no longer members.
    pub fn retain(&self, is_member: impl Fn(ReplicaId) -> bool) {
        self.links.lock().retain(|id, _| is_member(*id));
    }

    /// Sends a request once, connecting first if need be.
    pub async fn send(&self, to: Member, mut request: ReplicaRequest) -> ForwardOutcome {
        let link = self.links.lock().entry(to.id).or_default().clone();
        let Some(mut sender) = link.lock().await.sender(to.address, &self.keys).await else {
            return ForwardOutcome::NotSent;
        };
        request.headers_mut().insert(REPLICA_HEADER, to.id.0.into());
        match sender.try_send_request(request).await {
            Ok(response) if response.status() == StatusCode::MISDIRECTED_REQUEST => {
                ForwardOutcome::NotSent
            }
            Ok(response) => ForwardOutcome::Answered(response),
            Err(error) if error.message().is_some() => ForwardOutcome::NotSent,
            Err(error) => ForwardOutcome::MaybeRan(explain(&error.into_error())),
        }
    }
}

impl LinkState {
    /// The open connection, or a new one. The lock is held meanwhile, so that only one is made.
    async fn sender(
        &mut self,
        address: SocketAddr,
        keys: &Arc<ClusterKeys>,
    ) -> Option<RequestSender> {
        match &*self {
            LinkState::Open(sender) if !sender.is_closed() => return Some(sender.clone()),
            LinkState::Failed(at, _) if at.elapsed() < FAILURE_CACHE_TIME => return None,
            _ => {}
        }
        let cause = match timeout(HEARTBEAT, Box::pin(connect(address, keys))).await {
            Ok(Ok(sender)) => {
                *self = LinkState::Open(sender.clone());
                return Some(sender);
            }
            Ok(Err(error)) => explain(&*error),
            Err(_) => "it did not answer in time".into(),
        };
        if !matches!(&*self, LinkState::Failed(_, known) if *known == cause) {
            tracing::warn!(%address, cause, "a replica cannot be reached");
        }
        *self = LinkState::Failed(Instant::now(), cause);
        None
    }
}

async fn connect(address: SocketAddr, keys: &Arc<ClusterKeys>) -> Result<RequestSender, BoxError> {
    let mut last_error = String::new();
    for (name, connector) in keys.connectors()? {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let socket = match connector.connect(name, socket).await {
            Ok(socket) => socket,
            Err(error) => {
                last_error = error.to_string();
                continue;
            }
        };
        // Pings end the requests to a replica that is frozen or cut off when its lease ends.
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(HEARTBEAT)
            .keep_alive_timeout(LEASE - HEARTBEAT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEAD)
            .max_local_error_reset_streams(None)
            .handshake(TokioIo::new(socket))
            .await?;
        tokio::spawn(connection);
        return Ok(sender);
    }
    let cause = "the handshake failed, as it does without a `secret` in common";
    Err(format!("{cause} ({last_error})").into())
}
