//! What the operator sees: logs and metrics, with secrets masked.

pub mod logs;
mod mask;
mod metrics;

pub use mask::Mask;
pub use metrics::{CallMeters, Metrics, Verdict};
