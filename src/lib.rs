//! Trunkline: one MCP endpoint in front of many MCP servers. `docs/architecture.md` has the map.

pub mod config;
pub mod output;
pub mod policy;
pub mod protocol;
pub mod spool;
