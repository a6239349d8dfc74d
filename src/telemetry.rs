//! What the operator sees: logs, metrics and the audit, with secrets masked.

mod audit;
pub mod logs;
mod mask;
mod metrics;

pub use audit::{Audit, Sink};
pub use mask::Mask;
pub use metrics::{CallMeters, Metrics, Verdict};
