//! Serving the other replicas.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::wire::{
    CONNECTION_WINDOW, HOME_OF_PATH, IN_SERVICE_PATH, MAX_HEAD, REPLICA_HEADER, STREAM_WINDOW,
    misdirected,
};
use super::{Cluster, HEARTBEAT, LEASE};
use crate::http_server::{Handler, ResponseBody};

const MAX_STREAMS: u32 = 100_000;
const MAX_HANDSHAKES: usize = 256;

/// The running listener for other replicas.
pub struct ReplicaListener {
    closing: CancellationToken,
    connections: TaskTracker,
}

impl ReplicaListener {
    /// Stops accepting connections at once. The returned future waits for the open ones to finish.
    pub fn close(&self) -> impl Future<Output = ()> {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait()
    }

    /// Starts serving with `handle`. Each request counts in `requests` until its response has ended.
    pub fn start(
        cluster: &Arc<Cluster>,
        listener: TcpListener,
        handle: impl Handler,
        requests: TaskTracker,
    ) -> Result<ReplicaListener, rustls::Error> {
        let (cluster, tls) = (cluster.clone(), cluster.keys.acceptor()?);
        let (closing, connections) = (CancellationToken::new(), TaskTracker::new());
        let started = ReplicaListener {
            closing: closing.clone(),
            connections: connections.clone(),
        };
        let service = service_fn(move |request: Request<Incoming>| {
            let answered = answer_locally(&cluster, &request).ok_or_else(|| handle(request));
            let unfinished = requests.token();
            async move {
                let response = match answered {
                    Ok(true) => Response::default(),
                    Ok(false) => misdirected(),
                    Err(serving) => serving.await,
                };
                let tracked =
                    |body: ResponseBody| body.map_err(move |error| (&unfinished, error).1);
                Ok::<_, Infallible>(response.map(tracked))
            }
        });
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        tokio::spawn(closing.clone().run_until_cancelled_owned(async move {
            loop {
                let permit = handshakes.clone().acquire_owned().await;
                let Ok((socket, from)) = listener.accept().await else {
                    sleep(HEARTBEAT / 8).await;
                    continue;
                };
                let _ = socket.set_nodelay(true);
                let (handshake, service, closing) =
                    (tls.accept(socket), service.clone(), closing.clone());
                connections.spawn(async move {
                    let Ok(Ok(socket)) = timeout(HEARTBEAT, handshake).await else {
                        return tracing::debug!(%from, "a connection was not from a replica");
                    };
                    drop(permit);
                    let mut connection =
                        pin!(builder().serve_connection(TokioIo::new(socket), service));
                    if closing.run_until_cancelled(&mut connection).await.is_none() {
                        connection.as_mut().graceful_shutdown();
                        let _ = connection.await;
                    }
                });
            }
        }));
        Ok(started)
    }
}

/// Answers, with yes or no, a request that is misaddressed or asks only about membership. Returns
/// `None` for any other.
fn answer_locally(cluster: &Cluster, request: &Request<Incoming>) -> Option<bool> {
    let path = request.uri().path();
    if request.headers().get(REPLICA_HEADER) != Some(&HeaderValue::from(cluster.me.id.0)) {
        return Some(false);
    } else if path == IN_SERVICE_PATH {
        return Some(!cluster.left.is_cancelled());
    }
    let user = hex::decode(path.strip_prefix(HOME_OF_PATH)?).unwrap_or_default();
    Some(cluster.is_home_of(&String::from_utf8_lossy(&user)))
}

/// The HTTP/2 settings. One connection carries all of a replica's clients, so many reset streams
/// are no sign of abuse.
fn builder() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(LEASE)
        .keep_alive_timeout(LEASE)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEAD)
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_local_error_reset_streams(None);
    builder
}
