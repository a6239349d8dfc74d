//! The state of a server and of an instance that connections, links and listings share. It outlasts
//! reconnects, and refers to none of them.

mod drain;
mod instance;
mod roots;
mod server;
mod services;
mod tasks;
mod time_limits;
mod topics;

pub use self::instance::InstanceContext;
pub use self::roots::ClientRoots;
pub use self::server::ServerContext;
pub use self::services::{ConfigServices, ProcessServices};
pub use self::tasks::created_task;
pub use self::time_limits::TimeLimits;
pub use self::topics::{Topic, TopicState};
