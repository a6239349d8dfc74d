//! What the MCP, account and admin listeners share: accepting connections, TLS, request and
//! response bodies, and the Host and Origin checks.

mod activity;
mod anonymous;
pub mod guard;
mod limit;
mod listener;
mod refusals;
mod request_body;
pub mod response;
mod response_body;
pub mod tls;

pub use activity::mark_authenticated;
pub use guard::HostGuard;
pub use limit::is_refusing_clients;
pub use listener::{GracefulShutdown, Handler, listen, listen_for_admin};
pub use request_body::{MAX_MESSAGE, RequestBody, too_large};
pub use response_body::{ResponseBody, chunks};
