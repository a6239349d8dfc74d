//! The limit on a listener's open connections.

use tokio::net::TcpStream;

use crate::overload::{Budget, MAX_CONNECTIONS, Reservation, descriptors};

/// The memory that one permit stands for. A connection takes one permit, and so does an HTTP/2
/// stream.
pub const BYTES_PER_PERMIT: usize = 16 << 10;

static CLIENT_PERMITS: Budget = Budget::new(MAX_CONNECTIONS);
static ADMIN_PERMITS: Budget = Budget::new(1024);

/// The pool of permits that a listener draws on.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ConnectionLimit {
    #[default]
    Clients,
    /// A separate pool, so that clients cannot lock out a health check.
    Admin,
}

impl ConnectionLimit {
    pub(super) fn acquire(self, permits: usize) -> Option<Reservation> {
        let budget = match self {
            ConnectionLimit::Clients => &CLIENT_PERMITS,
            ConnectionLimit::Admin => &ADMIN_PERMITS,
        };
        budget.try_reserve(None, permits as u64)
    }

    /// Takes the permit for a new connection, unless permits or file descriptors have run out.
    pub(super) fn acquire_for(self, socket: &TcpStream) -> Option<Reservation> {
        self.acquire(1)
            .filter(|_| self == ConnectionLimit::Admin || descriptors::can_keep(socket))
    }
}
