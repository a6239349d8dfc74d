//! JSON kept as the text that its sender wrote, and opened one level at a time.

pub mod canonical;
mod error;
mod object;
mod open;
mod raw;
mod rope;
mod scanner;
pub mod skip;
mod width;

pub(super) use error::ScanError;
pub use object::{Key, Object};
pub use raw::{FileSpan, Raw};
pub use rope::Rope;
pub(super) use scanner::Scanner;
pub use width::TooManyMembersError;
