//! Tracks the activity on a connection, to close it when it has stalled or been idle too long.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use http::{Request, Version};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::anonymous::AnonymousPermit;
use super::limit::{BYTES_PER_PERMIT, ConnectionLimit};
use crate::overload::{OverloadCause, Reservation};

const TICK: Duration = Duration::from_secs(5);
/// How long a client has to send a request's head. hyper's own timeout is not used, since it also
/// closes idle connections just as clients and load balancers reuse them.
pub const HEAD_TICKS: u32 = 2;
pub const IDLE_TICKS: u32 = 15 * 60 / 5;
/// The idle timeout while other clients are being rejected for lack of what this connection holds.
const OVERLOADED_IDLE_TICKS: u32 = 2;
/// How long an anonymous connection may have responses unread, whatever else it does meanwhile.
const ANONYMOUS_UNREAD_TICKS: u32 = 3;
/// The size limit of a connection's buffer. For HTTP/1.1 it is also the longest request head.
pub const MAX_BUFFER: usize = 128 << 10;
/// The shortest write that counts as progress. A shorter one may be a ping.
const MIN_PROGRESS_BYTES: usize = 1024;

/// The counters of one connection, shared by its socket, its requests and its watchdog.
pub struct ConnectionActivity {
    state: Mutex<State>,
    /// The responses that have more to send than their client has taken.
    unread: AtomicUsize,
}

#[derive(Default)]
struct State {
    limit: ConnectionLimit,
    /// The number of requests begun and of writes that made progress.
    events: u64,
    in_flight: usize,
    /// Whether the connection is new, or has received an incomplete request head.
    awaits_head: bool,
    head_bytes: usize,
    /// Reads are not counted on HTTP/2, whose control frames never become requests.
    is_http2: bool,
    /// The connection's permit. It is `None` on a connection that is only being rejected.
    permit: Option<Reservation>,
    /// Extra permits, taken once the buffer has grown. The buffer never shrinks.
    buffer: Option<Reservation>,
    /// Its place among the anonymous connections, until one of its requests is authenticated.
    anonymous: Option<AnonymousPermit>,
    /// What the grown buffer takes of their share.
    anonymous_buffer: Option<Reservation>,
}

/// The extension by which a request on an anonymous connection leads back to that connection.
#[derive(Clone)]
struct AnonymousConnection(Arc<ConnectionActivity>);

/// Takes the request's connection out of the anonymous share, for as long as it stays open.
pub fn mark_authenticated(head: &Parts) {
    if let Some(AnonymousConnection(activity)) = head.extensions.get() {
        let mut state = activity.state.lock();
        (state.anonymous, state.anonymous_buffer) = (None, None);
    }
}

impl ConnectionActivity {
    pub fn new(
        limit: ConnectionLimit,
        permit: Option<Reservation>,
        anonymous: Option<AnonymousPermit>,
    ) -> Arc<Self> {
        let state = State {
            limit,
            awaits_head: true,
            permit,
            anonymous,
            ..State::default()
        };
        Arc::new(ConnectionActivity {
            state: Mutex::new(state),
            unread: AtomicUsize::new(0),
        })
    }
}

impl State {
    fn record_read(&mut self, bytes: usize) -> io::Result<()> {
        if self.is_http2 {
            return Ok(());
        } else if self.in_flight == 0 {
            self.awaits_head = true;
            self.head_bytes += bytes;
        }
        if bytes.max(self.head_bytes) > BYTES_PER_PERMIT
            && self.buffer.is_none()
            && self.permit.is_some()
        {
            // An HTTP/1.1 request that is still being read has not begun to run.
            let full = || io::Error::other(OverloadCause::Connections.shed());
            let permits = MAX_BUFFER / BYTES_PER_PERMIT;
            if let Some(anonymous) = &self.anonymous {
                let extra = anonymous.reserve_extra(permits);
                self.anonymous_buffer = Some(extra.map_err(io::Error::other)?);
            }
            self.buffer = Some(self.limit.acquire(permits).ok_or_else(full)?);
        }
        Ok(())
    }
}

/// Waits until the connection should close. Returns true if a request head or a reader has stalled,
/// and false after `idle_ticks` without a request.
pub async fn until_stalled_or_idle(activity: &ConnectionActivity, idle_ticks: u32) -> bool {
    let (mut idle, mut awaiting, mut seen, mut shed) = (0, 0, 0, 0);
    let mut anonymous_unread = 0;
    loop {
        tokio::time::sleep(TICK).await;
        let (state, unread) = (activity.state.lock(), activity.unread.load(Relaxed));
        anonymous_unread =
            (anonymous_unread + 1) * u32::from(state.anonymous.is_some() && unread > 0);
        if anonymous_unread >= ANONYMOUS_UNREAD_TICKS {
            return true;
        }
        let was_busy =
            std::mem::replace(&mut seen, state.events) != state.events || state.in_flight > unread;
        if was_busy {
            (idle, awaiting) = (0, 0);
            continue;
        }
        let has_unread = unread > 0;
        (idle, awaiting) = (idle + 1, (awaiting + 1) * u32::from(state.awaits_head));
        let shed_now = OverloadCause::Connections.count()
            + OverloadCause::Memory.count() * u64::from(has_unread);
        let is_overloaded =
            std::mem::replace(&mut shed, shed_now) != shed_now && idle >= OVERLOADED_IDLE_TICKS;
        if awaiting >= HEAD_TICKS || idle >= idle_ticks || is_overloaded {
            return awaiting >= HEAD_TICKS || has_unread;
        }
    }
}

/// Counts a request as running, from its head to the end of its response.
pub struct InFlightRequest {
    activity: Arc<ConnectionActivity>,
    is_unread: bool,
    /// Whether it is an HTTP/2 stream that began on an anonymous connection.
    is_anonymous_stream: bool,
    /// Whether `charge_if_anonymous` has yet to look at it.
    is_uncharged: bool,
    stream: Option<Box<StreamPermits>>,
}

/// What an HTTP/2 stream holds of its listener's permits, and of the anonymous share.
struct StreamPermits {
    _permit: Reservation,
    anonymous: Option<Reservation>,
}

impl InFlightRequest {
    /// Starts counting a request. Also returns whether it has a permit to be served.
    pub fn begin<B>(activity: &Arc<ConnectionActivity>, request: &mut Request<B>) -> (Self, bool) {
        let mut state = activity.state.lock();
        state.events += 1;
        state.in_flight += 1;
        (state.awaits_head, state.head_bytes) = (false, 0);
        state.is_http2 = request.version() == Version::HTTP_2;
        let stream = state.is_http2.then(|| {
            Some(Box::new(StreamPermits {
                _permit: state.limit.acquire(1)?,
                anonymous: None,
            }))
        });
        let has_permit = state.permit.is_some() && !matches!(stream, Some(None));
        if state.anonymous.is_some() {
            let connection = AnonymousConnection(activity.clone());
            request.extensions_mut().insert(connection);
        }
        let is_anonymous_stream = state.is_http2 && state.anonymous.is_some();
        let in_flight = InFlightRequest {
            activity: activity.clone(),
            is_unread: false,
            is_anonymous_stream,
            // The connection's own place covers one stream, so that a newcomer is always heard.
            is_uncharged: is_anonymous_stream && state.in_flight > 1,
            stream: stream.flatten(),
        };
        (in_flight, has_permit)
    }

    /// Charges a stream to the anonymous share, once, if its connection is still anonymous. Returns
    /// false if there is no room.
    #[inline]
    pub fn charge_if_anonymous(&mut self) -> bool {
        if std::mem::take(&mut self.is_uncharged)
            && let Some(stream) = &mut self.stream
            && let Some(anonymous) = &self.activity.state.lock().anonymous
        {
            stream.anonymous = anonymous.reserve_extra(1).ok();
            return stream.anonymous.is_some();
        }
        true
    }

    pub fn is_anonymous_stream(&self) -> bool {
        self.is_anonymous_stream
    }

    /// Records whether the response now waits for its client to read, rather than for its source.
    pub fn set_unread(&mut self, is_unread: bool) {
        if std::mem::replace(&mut self.is_unread, is_unread) != is_unread {
            if is_unread {
                self.activity.unread.fetch_add(1, Relaxed);
            } else {
                self.activity.unread.fetch_sub(1, Relaxed);
            }
        }
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        self.set_unread(false);
        self.activity.state.lock().in_flight -= 1;
    }
}

/// A socket that records its reads and writes in a `ConnectionActivity`.
pub struct MonitoredSocket<S> {
    pub socket: S,
    pub activity: Arc<ConnectionActivity>,
}

impl<S> MonitoredSocket<S> {
    fn record_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(MIN_PROGRESS_BYTES..)) = written {
            self.activity.state.lock().events += 1;
        }
        written
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for MonitoredSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        std::task::ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        let bytes = buffer.filled().len() - before;
        Poll::Ready(self.activity.state.lock().record_read(bytes))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for MonitoredSocket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, bytes);
        self.record_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(cx, slices);
        self.record_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::AbortHandle;
    use tokio::time::Instant;

    use super::*;
    use crate::http_server::ResponseBody;
    use crate::http_server::anonymous::AnonymousShare;

    /// Keeps the tests apart: one sheds connections, which the other would take for overload.
    static SHED_COUNT: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

    fn request(version: Version) -> Request<()> {
        Request::builder().version(version).body(()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn unread_responses_close_a_busy_connection_only_while_it_is_anonymous() {
        static SHARE: AnonymousShare = AnonymousShare::new(1, Duration::ZERO);
        for is_authenticated in [false, true] {
            let anonymous = SHARE.admit(AbortHandle::new_pair().0).await;
            let activity = ConnectionActivity::new(ConnectionLimit::Admin, None, Some(anonymous));
            let mut first = request(Version::HTTP_11);
            let _running = InFlightRequest::begin(&activity, &mut first);
            let (unread, _) = InFlightRequest::begin(&activity, &mut request(Version::HTTP_11));
            let mut body = ResponseBody::from(bytes::Bytes::from("refused"));
            body.track(unread);
            if is_authenticated {
                mark_authenticated(&first.into_parts().0);
            }
            let closing = until_stalled_or_idle(&activity, IDLE_TICKS);
            let is_stalled = tokio::time::timeout(4 * TICK, closing).await.ok();
            assert_eq!(is_stalled, (!is_authenticated).then_some(true));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_is_idle_or_unread_closes_after_15_minutes() {
        let _alone = SHED_COUNT.lock().await;
        for is_unread in [false, true] {
            let activity = ConnectionActivity::new(ConnectionLimit::Admin, None, None);
            let (mut request, _) =
                InFlightRequest::begin(&activity, &mut request(Version::HTTP_11));
            let hour = Duration::from_secs(3600);
            let while_running =
                tokio::time::timeout(hour, until_stalled_or_idle(&activity, IDLE_TICKS));
            assert!(while_running.await.is_err());
            request.set_unread(true);
            let (_kept, start) = (is_unread.then_some(request), Instant::now());
            assert_eq!(
                until_stalled_or_idle(&activity, IDLE_TICKS).await,
                is_unread
            );
            assert_eq!(start.elapsed(), Duration::from_secs(15 * 60) + TICK);
        }
    }

    #[test]
    fn connections_streams_and_grown_buffers_share_the_permits() {
        let _alone = SHED_COUNT.blocking_lock();
        let limit = ConnectionLimit::Clients;
        let _others = limit.acquire(49_990).unwrap();
        let [plain, shared] =
            [(); 2].map(|()| ConnectionActivity::new(limit, limit.acquire(1), None));
        plain
            .state
            .lock()
            .record_read(BYTES_PER_PERMIT + 1)
            .unwrap();
        assert!(
            shared
                .state
                .lock()
                .record_read(BYTES_PER_PERMIT + 1)
                .is_err()
        );
        assert!(!InFlightRequest::begin(&shared, &mut request(Version::HTTP_2)).1);
        drop(plain);
        let streams =
            [(); 10].map(|()| InFlightRequest::begin(&shared, &mut request(Version::HTTP_2)));
        assert_eq!(
            streams.iter().filter(|(_, has_permit)| *has_permit).count(),
            9
        );
        let admins = std::iter::from_fn(|| ConnectionLimit::Admin.acquire(1));
        assert_eq!(Vec::from_iter(admins).len(), 1024);
    }
}
