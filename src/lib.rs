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
mod notifications;
mod oauth;
mod outbound;
mod output;
mod overload;
mod policy;
mod protocol;
mod spool;
mod state;
mod telemetry;
