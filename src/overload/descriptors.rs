//! Keeping the last file descriptors for health checks and the store. A new descriptor gets the
//! lowest free number, so its number tells how many are in use.

use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{Resource::Nofile, getrlimit};

use super::{MAX_CONNECTIONS, OverloadCause, STREAMS};

/// Limits streams to the descriptors that clients may use. Each takes one, unless it shares an
/// HTTP/2 connection.
pub fn limit_streams() {
    STREAMS.set_limit(MAX_CONNECTIONS.min(for_clients()));
}

/// How many descriptors are kept back for the gateway's own use. As many again are kept for
/// answering clients that are turned away.
pub fn reserve() -> u64 {
    limit() / 32
}

/// How many descriptors may go to a listener's connections that have not shown a credential.
pub fn for_anonymous() -> u64 {
    for_clients() / 2
}

/// Whether a client's connection leaves enough for those toward servers.
pub fn can_keep(socket: &impl AsFd) -> bool {
    number(socket) < for_clients()
}

/// The error when too few descriptors are left to connect to a server.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DescriptorsExhaustedError(&'static str);

/// Fails if another connection toward a server would use a descriptor that is kept back.
pub fn check_for_server() -> Result<(), DescriptorsExhaustedError> {
    let has_room = match rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 0) {
        Ok(next) => number(&next) < limit() - 2 * reserve(),
        Err(error) => error != rustix::io::Errno::MFILE,
    };
    if has_room {
        return Ok(());
    }
    Err(DescriptorsExhaustedError(OverloadCause::Connections.shed()))
}

fn for_clients() -> u64 {
    limit() / 8 * 7
}

fn limit() -> u64 {
    getrlimit(Nofile).current.unwrap_or(u64::MAX)
}

fn number(descriptor: &impl AsFd) -> u64 {
    descriptor.as_fd().as_raw_fd().unsigned_abs().into()
}
