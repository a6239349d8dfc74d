//! Reading a request's body, within limits of size and time.

use std::fmt::Display;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http::StatusCode;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout, timeout_at};

use crate::identity::User;
use crate::overload::{LARGE, MEMORY, OverloadCause, Reservation};
use crate::protocol::RpcError;

/// The largest message that a client may send, on any transport.
pub const MAX_MESSAGE: usize = 32 << 20;
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(120);
/// The most that is allocated on the strength of a declared length, before the bytes arrive.
const MAX_PREALLOCATED: usize = 1 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A request's body. If it is dropped unread, the rest is read and discarded: closing while the
/// client is still sending would reset the connection, and the client would lose the error
/// response.
pub struct RequestBody(Option<Incoming>);

impl RequestBody {
    pub fn new(body: Incoming) -> RequestBody {
        RequestBody(Some(body))
    }

    /// Whether the body has a declared length of at most `bytes`.
    pub fn is_within(&self, bytes: u64) -> bool {
        let length = self
            .0
            .as_ref()
            .map_or(Some(0), |body| body.size_hint().upper());
        length.is_some_and(|length| length <= bytes)
    }

    pub async fn read(&mut self) -> Result<Bytes, (StatusCode, RpcError)> {
        self.read_for(None).await
    }

    /// Reads the whole body. A large one counts toward `user`'s share of memory for as long as any
    /// of it is kept.
    pub async fn read_for(&mut self, user: Option<&User>) -> Result<Bytes, (StatusCode, RpcError)> {
        let mut reservation = None;
        let Some(body) = &mut self.0 else {
            return Ok(Bytes::new());
        };
        let (mut first, mut joined, mut deadline) = (Bytes::new(), BytesMut::new(), None);
        while !body.is_end_stream() {
            let (received, expected) = (first.len() + joined.len(), body.size_hint().lower());
            if (received as u64).saturating_add(expected) > MAX_MESSAGE as u64 {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, too_large()));
            }
            reserve_memory(&mut reservation, user, received as u64 + expected)?;
            let Some(frame) = next_frame(body, &mut deadline).await else {
                self.0 = None;
                return Err((StatusCode::REQUEST_TIMEOUT, invalid("the body stalled")));
            };
            let broken = |error| (StatusCode::BAD_REQUEST, invalid(error));
            let Some(frame) = frame.transpose().map_err(broken)? else {
                break;
            };
            let chunk = frame.into_data().unwrap_or_default();
            if received + chunk.len() > MAX_MESSAGE {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, too_large()));
            } else if received == 0 {
                first = chunk;
            } else {
                joined.reserve(first.len() + (expected as usize).min(MAX_PREALLOCATED));
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&chunk);
            }
        }
        self.0 = None;
        let message = if joined.is_empty() {
            first
        } else {
            joined.freeze()
        };
        Ok(match reservation {
            Some(reservation) => reservation.attach_to_bytes(message),
            None => message,
        })
    }
}

/// Returns the next frame, or `None` if the body stalls. Most bodies arrive with their head, so the
/// clock is read only after a first poll has found nothing.
async fn next_frame(
    body: &mut Incoming,
    deadline: &mut Option<Instant>,
) -> Option<Option<hyper::Result<Frame<Bytes>>>> {
    if let Some(frame) = body.frame().now_or_never() {
        return Some(frame);
    }
    let now = Instant::now();
    let until = deadline.get_or_insert(now + TOTAL_TIMEOUT);
    let stalled = (now + STALL_TIMEOUT).min(*until);
    timeout_at(stalled, body.frame()).await.ok()
}

/// Reserves twice the body's size, to cover the copy that goes to a server. A declared length is
/// reserved before any of it is read, so that bodies do not starve each other half-way.
#[inline]
fn reserve_memory(
    reservation: &mut Option<Reservation>,
    user: Option<&User>,
    size: u64,
) -> Result<(), (StatusCode, RpcError)> {
    // Under a small budget, a body that took all would leave none for its own call.
    let charge = (2 * size).min(MEMORY.limit() / 2);
    if charge > reservation.as_ref().map_or(2 * LARGE, Reservation::amount) {
        *reservation = None;
        let full = || RpcError::not_run(OverloadCause::Memory.shed());
        let taken = MEMORY.try_reserve(user, charge);
        *reservation = Some(taken.ok_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, full()))?);
    }
    Ok(())
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(timeout(DISCARD_TIMEOUT, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}

/// The error for a message over `MAX_MESSAGE`.
pub fn too_large() -> RpcError {
    let limit = MAX_MESSAGE >> 20;
    invalid(format!("the message is over the limit of {limit} MiB"))
}

fn invalid(why: impl Display) -> RpcError {
    RpcError::invalid_request(format!("Invalid request: {why}"))
}
