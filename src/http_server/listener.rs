//! Accepting connections, serving HTTP/1.1 or HTTP/2 on them, and closing those that stall.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable};
use http::header::{CONNECTION, RETRY_AFTER};
use http::{Request, Response, StatusCode, Version};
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
use super::response::{empty, overloaded, with_header};
use super::response_body::ResponseBody;
use crate::overload::{MAX_CONNECTIONS, OverloadCause, descriptors};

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
    let anonymous_share = limit.anonymous_share();
    anonymous_share.limit_connections(descriptors::for_anonymous());
    let admit = async || {
        let (close, closed) = AbortHandle::new_pair();
        (anonymous_share.admit(close).await, closed)
    };
    let start =
        move |socket: TcpStream, rejection_permit, admitted, closing: &CancellationToken| {
            let _ = socket.set_nodelay(true);
            let (anonymous, closed) = admitted;
            let (builder, handle) = (builder.clone(), handle.clone());
            let (permit, draining) = (limit.acquire_for(&socket), closing.child_token());
            let has_permit = permit.is_some();
            let activity = ConnectionActivity::new(limit, permit, Some(anonymous));
            // A plain connection gets a smaller task, without the TLS state.
            if has_permit && tls.is_none() {
                let served = serve(socket, builder, handle, activity, draining);
                return drop(running.spawn(Abortable::new(served, closed)));
            }
            let tls = tls.clone();
            let served = async move {
                let Some(tls) = tls else {
                    return Box::pin(serve(socket, builder, handle, activity, draining)).await;
                };
                if let Some(socket) = Box::pin(tls_handshake(socket, tls, &draining)).await {
                    serve(socket, builder, handle, activity, draining).await;
                }
            };
            let served = Abortable::new(served, closed);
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
            Ok((socket, _)) => {
                let admitted = admit().await;
                start(socket, rejection_permit.ok(), admitted, &closing);
            }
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
            let admitted = admit().await;
            start(socket, None, admitted, &closing);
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
    activity: Arc<ConnectionActivity>,
    draining: CancellationToken,
) {
    let request_activity = activity.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        let (mut in_flight, has_permit) = InFlightRequest::begin(&request_activity, &mut request);
        let mut serving = if has_permit {
            Ok(Box::pin(handle(request)))
        } else {
            Err(Box::new(reject(request)))
        };
        async move {
            let mut response = poll_fn(|cx| {
                let polled = match &mut serving {
                    Ok(serving) => serving.as_mut().poll(cx),
                    Err(error_response) => Poll::Ready(std::mem::take(&mut **error_response)),
                };
                // Only now, since a handler's first poll recognises most credentials.
                if in_flight.charge_if_anonymous() {
                    polled
                } else {
                    Poll::Ready(reject_anonymous())
                }
            })
            .await;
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

/// The 503 response to a stream beyond the anonymous share. It has no body, since the client could
/// leave one unread.
fn reject_anonymous() -> Response<ResponseBody> {
    with_header(empty(StatusCode::SERVICE_UNAVAILABLE), RETRY_AFTER, "1")
}
