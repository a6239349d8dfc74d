//! Child processes of stdio servers. A `SpawnSpec` describes one, and the server's `Launcher` starts it.

mod child;
mod install;
mod launcher;
mod sandboxes;
mod spec;
mod stderr;

pub use self::child::{ChildProcess, Pipes};
pub use self::launcher::{LaunchError, Launcher};
pub use self::sandboxes::Sandboxes;
pub use self::stderr::StderrTail;
