//! The side of the gateway that faces servers. Each layer imports only from those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `server` | a configured server: chooses the caller's instance, and retries |
//! | `probe` | one recorded connection, for `doctor` |
//! | `instance` | one process or session, kept connected by its supervisor |
//! | `listing` | fetching, refreshing, publishing and storing what a server offers |
//! | `session` | the handshake, and the link that results from it |
//! | `rpc` | JSON-RPC on one connection: pending requests, and routing what arrives |
//! | `context` | the state of a server and of an instance that the layers above share |
//! | `transport` | stdio, Streamable HTTP, HTTP+SSE and WebSocket |
//! | `process` | starting and ending child processes |
//! | `memory` | how many more processes the machine and the cgroup have memory for |
//! | `request`, `error`, `decode`, `backoff` | plain types and functions |

mod backoff;
mod context;
mod decode;
mod error;
mod instance;
mod listing;
mod memory;
mod probe;
mod process;
mod request;
mod rpc;
mod server;
mod session;
mod transport;

pub use self::context::{ConfigServices, ProcessServices, ServerContext, Topic};
pub use self::error::{Delivery, Symptom, UpstreamError, UpstreamErrorKind};
pub use self::instance::Subscription;
pub use self::listing::{LISTING_TOPIC, ListEnd, ListingMessage, restore_baseline};
pub use self::probe::{OPTIONAL_STEP_TIMEOUT, Probe, ProbeSession};
pub use self::request::UpstreamRequest;
pub use self::server::{Server, ServerState, TaskOrigin};
pub use self::transport::{Recording, TapEvent};
