//! The stages of the pipeline. Each owns what state it has, and none knows the `Gateway`.

pub mod approve;
pub mod authorize;
pub mod cap;
pub mod catalog;
pub mod inspect;
pub mod limit;
pub mod memory;
pub mod resolve;
pub mod rewrite;
