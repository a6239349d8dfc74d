//! The `trunkline` binary, tested from outside: one module for each behaviour.
#![cfg(test)]

mod harness;

mod bad_clients;
mod bad_servers;
mod calls;
mod cancellation;
mod changes;
mod commands;
mod crowd;
mod downloads;
mod era_detection;
mod expiry;
mod fidelity;
mod http_edge;
mod identity;
mod isolation;
mod large_output;
mod legacy_clients;
mod listings;
mod modern_clients;
mod names;
mod notifications;
mod old_content;
mod operations;
mod outages;
mod parallel_questions;
mod param_headers;
mod peers;
mod policy;
mod processes;
mod profiles;
mod questions;
mod remote_servers;
mod request_state;
mod resources;
mod startup;
mod stdio;
mod tasks;
mod users;
