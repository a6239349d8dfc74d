//! Messages on their way from servers to clients: a channel for each call, and a listener for each
//! long-lived stream. Posting to either never waits, so a slow reader blocks no server.

mod activity;
mod channel;
mod hub;
mod mailbox;

pub use activity::{CallActivity, InputWait};
pub use channel::{CallChannel, ChannelEvent, ClientPreferences, InputRequest, TaskProgressTarget};
pub use hub::{Audience, Hub, Listener, ListenerGuard, Notification};
