//! What the edge does only in a cluster. `plan` decides where a client's message belongs, before
//! any of it is counted or authorized. `forward` sends a request to one replica, and `broadcast`
//! sends a response or a notification to all. The connections and leases are in `cluster`.

mod broadcast;
mod forward;
mod plan;

pub(super) use broadcast::broadcast;
pub use broadcast::{is_broadcast_path, serve_broadcast};
pub(super) use forward::{Forwarder, is_forwarded, serve_forwarded};
pub(super) use plan::{ForwardPlan, ForwardedRequest, Planner};
