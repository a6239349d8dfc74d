//! The parts of MCP's messages that the gateway acts on, and how they differ between revisions.

mod capabilities;
mod client_name;
pub mod content;
pub mod header_param;
pub mod headers;
pub mod input_request;
mod level;
pub mod meta;
mod result;
mod revision;
pub mod strict;

pub use capabilities::{ClientCapabilities, ServerCapabilities};
pub use client_name::ClientName;
pub use level::Level;
pub use result::ResultType;
pub use revision::{Era, Revision};
