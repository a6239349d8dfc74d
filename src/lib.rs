//! Trunkline: one MCP endpoint in front of many MCP servers. `docs/architecture.md` has the map.

mod account;
mod admin;
mod app;
mod approvals;
mod auth;
mod builtin;
mod catalog;
pub mod cli;
mod cluster;
mod config;
mod credentials;
mod doctor;
mod gateway;
mod http_server;
mod identity;
mod inbound;
mod net;
mod notices;
mod oauth;
mod outbound;
mod output;
mod overload;
#[allow(dead_code, unused_imports)]
mod packages;
mod policy;
mod protocol;
mod spool;
mod state;
mod telemetry;
