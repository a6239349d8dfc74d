//! JSON, JSON-RPC, MCP and server-sent events over raw bytes. Nothing here does I/O or reads a clock.
//!
//! `mcp` builds on `jsonrpc`, which builds on `json`.

mod json;
mod jsonrpc;
mod mcp;
pub mod sse;

pub use json::{FileSpan, Key, Object, Raw, Rope, canonical, skip};
pub use jsonrpc::{
    Envelope, InvalidMessageError, Message, Method, Outcome, Request, RpcError, code, write,
};
pub use mcp::{
    ClientCapabilities, ClientName, Era, Level, ResultType, Revision, ServerCapabilities, content,
    header_param, headers, input_request, meta, strict,
};
