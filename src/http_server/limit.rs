//! The limit on a listener's open connections.

use std::time::Duration;

use tokio::net::TcpStream;

use super::anonymous::AnonymousShare;
use super::refusals::Refusals;
use crate::overload::{Budget, MAX_CONNECTIONS, Reservation, descriptors};

/// The memory that one permit stands for. A connection takes one permit, and so does an HTTP/2
/// stream.
pub const BYTES_PER_PERMIT: usize = 16 << 10;

static CLIENT_PERMITS: Budget = Budget::new(MAX_CONNECTIONS);
static ADMIN_PERMITS: Budget = Budget::new(1024);
static ANONYMOUS_CLIENTS: AnonymousShare = AnonymousShare::new(2048, Duration::from_secs(2));
static ANONYMOUS_ADMINS: AnonymousShare = AnonymousShare::new(256, Duration::from_millis(250));
static CLIENT_REFUSALS: Refusals = Refusals::new();

/// Whether every new connection of a client has been refused for some time.
pub fn is_refusing_clients() -> bool {
    CLIENT_REFUSALS.are_lasting()
}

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
        let permit = self.acquire(1);
        if self == ConnectionLimit::Admin {
            return permit;
        }
        let permit = permit.filter(|_| descriptors::can_keep(socket));
        CLIENT_REFUSALS.record(permit.is_none());
        permit
    }

    /// The part of the pool that connections may hold before they have shown a credential.
    pub(super) fn anonymous_share(self) -> &'static AnonymousShare {
        match self {
            ConnectionLimit::Clients => &ANONYMOUS_CLIENTS,
            ConnectionLimit::Admin => &ANONYMOUS_ADMINS,
        }
    }
}
