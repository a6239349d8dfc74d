//! JSON-RPC over one transport: sending requests, and routing what the server sends.

mod abandoned;
mod attribution;
mod connection;
mod dialer;
mod incoming;
mod input_requests;
mod input_tasks;
mod liveness;
mod pending;
#[cfg(test)]
mod tests;
mod trace;

pub use self::connection::Connection;
pub use self::dialer::Dialer;
pub use self::liveness::PROBE_TIMEOUT;
