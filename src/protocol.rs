//! JSON-RPC and MCP over raw bytes. Nothing here does I/O or reads a clock.

mod object;
mod raw;
mod rope;

pub use object::{Key, Object};
pub use raw::{Raw, Span};
pub use rope::{Piece, Pieces, Rope};
