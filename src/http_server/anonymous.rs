//! The share of a listener that goes to connections which have not shown a credential.
//!
//! A user's new connection looks like a stranger's until its first request has been read. So when
//! the share is full, the oldest connection in it is closed, and the newest is never refused.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::AbortHandle;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::overload::{Budget, OverloadCause, Reservation};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// When a connection was admitted, and a number that tells apart those of the same instant.
type Key = (Instant, u64);

/// The anonymous connections of one listener.
pub struct AnonymousShare {
    connections: Budget,
    /// The permits for their grown buffers, and for each one's HTTP/2 streams beyond the first.
    extras: Budget,
    /// How long a connection is safe from being closed, so that a burst of users waits its turn.
    grace: Duration,
    open: Mutex<BTreeMap<Key, (AbortHandle, Reservation)>>,
}

/// A connection's place in the share, which it gives up when this is dropped.
pub struct AnonymousPermit {
    share: &'static AnonymousShare,
    key: Key,
}

impl AnonymousShare {
    pub const fn new(permits: u64, grace: Duration) -> AnonymousShare {
        AnonymousShare {
            connections: Budget::new(permits),
            extras: Budget::new(permits),
            grace,
            open: Mutex::new(BTreeMap::new()),
        }
    }

    /// Lowers the number of connections to `most`, if it is above that.
    pub fn limit_connections(&self, most: u64) {
        let limit = self.connections.limit().min(most.max(1));
        self.connections.set_limit(limit);
    }

    /// Makes room for a new connection, which `close` will close if its room is needed in turn.
    pub async fn admit(&'static self, close: AbortHandle) -> AnonymousPermit {
        loop {
            if let Some(reservation) = self.connections.try_reserve(None, 1) {
                let key = (Instant::now(), fastrand::u64(..));
                self.open.lock().insert(key, (close, reservation));
                return AnonymousPermit { share: self, key };
            } else if self.close_oldest() {
                // Let its task end, and so free its descriptor.
                tokio::task::yield_now().await;
            } else {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Closes the oldest connection, unless it is still within its grace period.
    fn close_oldest(&self) -> bool {
        let mut open = self.open.lock();
        let oldest = open.first_entry();
        let Some(oldest) = oldest.filter(|oldest| oldest.key().0.elapsed() >= self.grace) else {
            return false;
        };
        oldest.remove().0.abort();
        OverloadCause::Anonymous.shed();
        true
    }
}

impl AnonymousPermit {
    /// Takes permits for a further stream or a grown buffer, or says why they are refused.
    pub fn reserve_extra(&self, permits: usize) -> Result<Reservation, &'static str> {
        let reservation = self.share.extras.try_reserve(None, permits as u64);
        reservation.ok_or_else(|| OverloadCause::Anonymous.shed())
    }
}

impl Drop for AnonymousPermit {
    fn drop(&mut self) {
        self.share.open.lock().remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_oldest_connection_makes_room_once_its_grace_is_over() {
        const GRACE: Duration = Duration::from_secs(2);
        static SHARE: AnonymousShare = AnonymousShare::new(2, GRACE);
        let admit = async || {
            let (close, _) = AbortHandle::new_pair();
            (SHARE.admit(close.clone()).await, close)
        };
        let (start, (_oldest, oldest)) = (Instant::now(), admit().await);
        tokio::time::sleep(GRACE / 2).await;
        let (permit, authenticated) = admit().await;
        drop(permit);
        let (_younger, younger) = admit().await;
        assert_eq!(start.elapsed(), GRACE / 2);
        let _newest = admit().await;
        assert_eq!(start.elapsed(), GRACE);
        let closed = [oldest, authenticated, younger].map(|close| close.is_aborted());
        assert_eq!(closed, [true, false, false]);
    }
}
