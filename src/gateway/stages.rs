//! The stages of the pipeline. Each is a type that owns its state, and none knows the `Gateway`.

pub mod approve;
pub mod authorize;
pub mod cap;
pub mod discover;
pub mod inspect;
pub mod limit;
pub mod memory;
pub mod resolve;
pub mod rewrite;
