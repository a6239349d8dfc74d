//! Tracks the activity on a connection, to close it when it has stalled or been idle too long.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Version;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::limit::{BYTES_PER_PERMIT, ConnectionLimit};
use crate::overload::{OverloadCause, Reservation};

const TICK: Duration = Duration::from_secs(5);
/// How long a client has to send a request's head. hyper's own timeout is not used, since it also
/// closes idle connections just as clients and load balancers reuse them.
pub const HEAD_TICKS: u32 = 2;
pub const IDLE_TICKS: u32 = 15 * 60 / 5;
/// The idle timeout while other clients are being rejected for lack of what this connection holds.
const OVERLOADED_IDLE_TICKS: u32 = 2;
/// The size limit of a connection's buffer. For HTTP/1.1 it is also the longest request head.
pub const MAX_BUFFER: usize = 128 << 10;
/// The shortest write that counts as progress. A shorter one may be a ping.
const MIN_PROGRESS_BYTES: usize = 1024;

/// The counters of one connection, shared by its socket, its requests and its watchdog.
#[derive(Default)]
pub struct ConnectionActivity {
    limit: ConnectionLimit,
    /// The number of requests begun and of writes that made progress.
    events: u64,
    in_flight: usize,
    /// The responses that have more to send than their client has taken.
    unread: usize,
    /// Whether the connection is new, or has received an incomplete request head.
    awaits_head: bool,
    head_bytes: usize,
    /// Reads are not counted on HTTP/2, whose control frames never become requests.
    is_http2: bool,
    /// The connection's permit. It is `None` on a connection that is only being rejected.
    permit: Option<Reservation>,
    /// Extra permits, taken once the buffer has grown. The buffer never shrinks.
    buffer: Option<Reservation>,
}

impl ConnectionActivity {
    pub fn new(limit: ConnectionLimit, permit: Option<Reservation>) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(ConnectionActivity {
            limit,
            awaits_head: true,
            permit,
            ..ConnectionActivity::default()
        }))
    }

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
            let permits = self.limit.acquire(MAX_BUFFER / BYTES_PER_PERMIT);
            self.buffer = Some(permits.ok_or_else(full)?);
        }
        Ok(())
    }
}

/// Waits until the connection should close. Returns true if a request head or a reader has stalled,
/// and false after `idle_ticks` without a request.
pub async fn until_stalled_or_idle(activity: &Mutex<ConnectionActivity>, idle_ticks: u32) -> bool {
    let (mut idle, mut awaiting, mut seen, mut shed) = (0, 0, 0, 0);
    loop {
        tokio::time::sleep(TICK).await;
        let state = activity.lock();
        let was_busy = std::mem::replace(&mut seen, state.events) != state.events
            || state.in_flight > state.unread;
        if was_busy {
            (idle, awaiting) = (0, 0);
            continue;
        }
        let has_unread = state.unread > 0;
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
    activity: Arc<Mutex<ConnectionActivity>>,
    is_unread: bool,
    _stream: Option<Box<Reservation>>,
}

impl InFlightRequest {
    /// Starts counting a request. Also returns whether it has a permit to be served.
    pub fn begin(activity: &Arc<Mutex<ConnectionActivity>>, version: Version) -> (Self, bool) {
        let mut state = activity.lock();
        state.events += 1;
        state.in_flight += 1;
        (state.awaits_head, state.head_bytes) = (false, 0);
        state.is_http2 = version == Version::HTTP_2;
        let stream = state.is_http2.then(|| state.limit.acquire(1).map(Box::new));
        let has_permit = state.permit.is_some() && !matches!(stream, Some(None));
        let in_flight = InFlightRequest {
            activity: activity.clone(),
            is_unread: false,
            _stream: stream.flatten(),
        };
        (in_flight, has_permit)
    }

    /// Records whether the response now waits for its client to read, rather than for its source.
    pub fn set_unread(&mut self, is_unread: bool) {
        if std::mem::replace(&mut self.is_unread, is_unread) != is_unread {
            let unread = &mut self.activity.lock().unread;
            *unread = if is_unread { *unread + 1 } else { *unread - 1 };
        }
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        let mut state = self.activity.lock();
        state.in_flight -= 1;
        state.unread -= usize::from(self.is_unread);
    }
}

/// A socket that records its reads and writes in a `ConnectionActivity`.
pub struct MonitoredSocket<S> {
    pub socket: S,
    pub activity: Arc<Mutex<ConnectionActivity>>,
}

impl<S> MonitoredSocket<S> {
    fn record_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(MIN_PROGRESS_BYTES..)) = written {
            self.activity.lock().events += 1;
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
        Poll::Ready(self.activity.lock().record_read(bytes))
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
    use tokio::time::Instant;

    use super::*;

    /// Keeps the tests apart: one sheds connections, which the other would take for overload.
    static SHED_COUNT: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_is_idle_or_unread_closes_after_15_minutes() {
        let _alone = SHED_COUNT.lock().await;
        for is_unread in [false, true] {
            let activity = ConnectionActivity::new(ConnectionLimit::Admin, None);
            let (mut request, _) = InFlightRequest::begin(&activity, Version::HTTP_11);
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
        let [plain, shared] = [(); 2].map(|()| ConnectionActivity::new(limit, limit.acquire(1)));
        plain.lock().record_read(BYTES_PER_PERMIT + 1).unwrap();
        assert!(shared.lock().record_read(BYTES_PER_PERMIT + 1).is_err());
        assert!(!InFlightRequest::begin(&shared, Version::HTTP_2).1);
        drop(plain);
        let streams = [(); 10].map(|()| InFlightRequest::begin(&shared, Version::HTTP_2));
        assert_eq!(
            streams.iter().filter(|(_, has_permit)| *has_permit).count(),
            9
        );
        let admins = std::iter::from_fn(|| ConnectionLimit::Admin.acquire(1));
        assert_eq!(Vec::from_iter(admins).len(), 1024);
    }
}
