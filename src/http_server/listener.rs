//! Accepting connections, serving HTTP/1.1 or HTTP/2 on them, and closing those that stall.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONNECTION;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::coop::unconstrained;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::activity::{
    ConnectionActivity, HEAD_TICKS, IDLE_TICKS, InFlightRequest, MAX_BUFFER, MonitoredSocket,
    until_stalled_or_idle,
};
use super::limit::ConnectionLimit;
use super::request_body::RequestBody;
use super::response::{overloaded, with_header};
use super::response_body::ResponseBody;
use crate::overload::{MAX_CONNECTIONS, OverloadCause, Reservation, descriptors};

/// How many connections without a permit are being sent a 503 response at a time.
const MAX_REJECTING: u64 = 256;
const REJECTION_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// A function that answers a listener's requests.
pub trait Handler:
    Fn(Request<Incoming>) -> <Self as Handler>::Future + Clone + Send + 'static
{
    type Future: Future<Output = Response<ResponseBody>> + Send + 'static;
}

impl<H, F> Handler for H
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = Response<ResponseBody>> + Send + 'static,
{
    type Future = F;
}

/// How a listener stops. By default it never does.
#[derive(Default)]
pub struct GracefulShutdown {
    pub draining: CancellationToken,
    /// How long after draining begins an open connection may still start a request.
    pub linger: Duration,
    /// Tracks the connections, so that shutdown can wait for their requests.
    pub running: TaskTracker,
}

/// Serves clients with `handle` until draining begins.
pub async fn listen(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    handle: impl Handler,
    end: GracefulShutdown,
) {
    accept_loop(listener, tls, handle, ConnectionLimit::Clients, end).await;
}

/// Serves the admin listener, which never stops and has its own connection limit.
pub async fn listen_for_admin(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    handle: impl Handler,
) {
    let never = GracefulShutdown::default();
    accept_loop(listener, tls, handle, ConnectionLimit::Admin, never).await;
}

async fn accept_loop(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    handle: impl Handler,
    limit: ConnectionLimit,
    end: GracefulShutdown,
) {
    let (draining, linger, running) = (end.draining, end.linger, end.running);
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .header_read_timeout(None)
        .max_buf_size(MAX_BUFFER);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_send_buf_size(MAX_BUFFER)
        .keep_alive_interval(Duration::from_secs(60));
    let builder = Arc::new(builder);
    let rejections = descriptors::reserve().clamp(1, MAX_REJECTING);
    let rejections = Arc::new(Semaphore::new(rejections as usize));
    // Accept without yielding. Otherwise, under load, connections would queue in the kernel, where
    // nothing sheds them.
    let accept = async || {
        let rejection_permit = unconstrained(rejections.clone().acquire_owned()).await;
        (rejection_permit, unconstrained(listener.accept()).await)
    };
    let closing = CancellationToken::new();
    let start = move |socket: TcpStream, rejection_permit, closing: &CancellationToken| {
        let _ = socket.set_nodelay(true);
        let (builder, handle) = (builder.clone(), handle.clone());
        let (permit, draining) = (limit.acquire_for(&socket), closing.child_token());
        let has_permit = permit.is_some();
        // A plain connection gets a smaller task, without the TLS state.
        if has_permit && tls.is_none() {
            return drop(running.spawn(serve(socket, builder, handle, limit, permit, draining)));
        }
        let tls = tls.clone();
        let served = async move {
            let Some(tls) = tls else {
                return Box::pin(serve(socket, builder, handle, limit, permit, draining)).await;
            };
            if let Some(socket) = Box::pin(tls_handshake(socket, tls, &draining)).await {
                serve(socket, builder, handle, limit, permit, draining).await;
            }
        };
        if has_permit {
            running.spawn(served);
        } else {
            running.spawn(async move {
                let _ = tokio::time::timeout(REJECTION_TIMEOUT, served).await;
                drop(rejection_permit);
            });
        }
    };
    while let Some((rejection_permit, accepted)) = draining.run_until_cancelled(accept()).await {
        match accepted {
            Ok((socket, _)) => start(socket, rejection_permit.ok(), &closing),
            Err(error) => {
                let cause = error.to_string();
                tracing::warn!(cause, "a connection could not be accepted");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
    if !linger.is_zero() {
        // Closing the listener would reset these connections, which their clients see as
        // established.
        for socket in backlog(listener) {
            start(socket, None, &closing);
        }
        tokio::time::sleep(linger).await;
    }
    closing.cancel();
}

/// Accepts the connections that wait in the kernel's backlog, and then closes the listener.
fn backlog(listener: TcpListener) -> Vec<TcpStream> {
    let Ok(listener) = listener.into_std() else {
        return Vec::new();
    };
    let adopt = |socket: std::net::TcpStream| {
        socket.set_nonblocking(true).ok()?;
        TcpStream::from_std(socket).ok()
    };
    let waiting = listener.incoming().map_while(Result::ok);
    let waiting = waiting.take(MAX_CONNECTIONS as usize);
    waiting.filter_map(adopt).collect()
}

async fn tls_handshake(
    socket: TcpStream,
    tls: TlsAcceptor,
    draining: &CancellationToken,
) -> Option<Box<TlsStream<TcpStream>>> {
    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(socket));
    let result = draining.run_until_cancelled(handshake).await?;
    result
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .inspect_err(|error| tracing::debug!(cause = error.to_string(), "a TLS handshake failed"))
        .map(Box::new)
        .ok()
}

async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    builder: Arc<Builder<TokioExecutor>>,
    handle: impl Handler,
    limit: ConnectionLimit,
    permit: Option<Reservation>,
    draining: CancellationToken,
) {
    let activity = ConnectionActivity::new(limit, permit);
    let request_activity = activity.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let (in_flight, has_permit) = InFlightRequest::begin(&request_activity, request.version());
        let response = if has_permit {
            Ok(Box::pin(handle(request)))
        } else {
            Err(Box::new(reject(request)))
        };
        async {
            let mut response = match response {
                Ok(serving) => serving.await,
                Err(error_response) => *error_response,
            };
            response.body_mut().track(in_flight);
            Ok::<_, Infallible>(response)
        }
    });
    let socket = TokioIo::new(MonitoredSocket {
        socket,
        activity: activity.clone(),
    });
    let mut connection = pin!(builder.serve_connection(socket, service));
    // A task of its own, so that the connection's many wake-ups do not poll a timer and a token.
    let watched = activity.clone();
    let mut watchdog = AbortOnDropHandle::new(tokio::spawn(async move {
        let watching = until_stalled_or_idle(&watched, IDLE_TICKS);
        draining.run_until_cancelled(watching).await == Some(true)
    }));
    let is_stalled = tokio::select! {
        biased;
        _ = &mut connection => return,
        is_stalled = &mut watchdog => is_stalled.unwrap_or(true),
    };
    if !is_stalled {
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            _ = until_stalled_or_idle(&activity, HEAD_TICKS) => {}
        }
    }
}

/// The 503 response to a request for which there is no permit.
fn reject(request: Request<Incoming>) -> Response<ResponseBody> {
    let response = overloaded(OverloadCause::Connections.shed());
    if request.version() == Version::HTTP_2 {
        return response;
    }
    drop(RequestBody::new(request.into_body()));
    with_header(response, CONNECTION, "close")
}
