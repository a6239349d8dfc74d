//! Tests servers layer by layer, with the same code that the gateway uses to connect to them.
//!
//! A finding is a failure if it costs the gateway's users tools or calls. It is a warning if the
//! gateway copes, or if only some clients are affected.

mod alternatives;
mod causes;
mod compatibility;
mod credentials;
mod errors;
mod probe;
mod report;
mod target;
mod tools;
mod transcript;

pub use probe::Doctor;
pub use report::{Health, Report, Severity};
pub use target::{ClientPath, DoctorTarget, TargetStatus};
