//! A bound on the requests that wait for one server. A stuck server would otherwise pile up those
//! of clients that time out and try again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::identity::User;
use crate::outbound::error::UpstreamError;
use crate::outbound::request::UpstreamRequest;
use crate::overload::{Budget, MEMORY, OverloadCause, PER_CALL, Reservation};

const MAX_LARGE_BYTES: u64 = 128 << 20;
/// Requests of up to this size are bounded by their number alone.
const SMALL: u64 = 32 << 10;

/// Counts a server's waiting requests, and the bytes of the large ones.
pub struct Backlog {
    requests: AtomicU64,
    large_bytes: Budget,
    /// Without `auth` there is only one user, who may have all of it.
    has_users: bool,
}

impl Backlog {
    pub fn new(has_users: bool) -> Backlog {
        Backlog {
            requests: AtomicU64::new(0),
            large_bytes: Budget::new(MAX_LARGE_BYTES),
            has_users,
        }
    }

    /// Counts the request until the returned guard is dropped, or refuses it if the backlog, or the
    /// user's share of it, is full.
    pub fn join(
        &self,
        user: &User,
        request: UpstreamRequest,
    ) -> Result<impl Send + use<'_>, UpstreamError> {
        let size = request.params.size() + request.meta.size();
        let others = self.requests.fetch_add(1, Relaxed);
        // A slow server must leave as much memory free as it holds.
        let mut is_full = others * PER_CALL > MEMORY.free();
        let large = (size > SMALL).then(|| {
            // A request is in memory twice, as received and as serialized for the server.
            let limit = (self.large_bytes.held() + size + MEMORY.free() / 2) / 2;
            self.large_bytes.set_limit(limit.min(MAX_LARGE_BYTES));
            let holder = self.has_users.then_some(user);
            let (reservation, fits) = Reservation::force(&self.large_bytes, holder, size);
            is_full |= !fits;
            Box::new(reservation)
        });
        let guard = scopeguard::guard(large, |_| _ = self.requests.fetch_sub(1, Relaxed));
        // Refusing a continuation would waste what the server, or a person, has already done.
        let is_continuation =
            || request.method.is_about_task() || request.params.get("inputResponses").is_some();
        if is_full && !is_continuation() {
            Err(UpstreamError::not_sent(OverloadCause::Server.shed()))
        } else {
            Ok(guard)
        }
    }
}
