//! Translating between the protocol's eras: rounds, tasks, input requests and error codes. The rest
//! of the gateway's middle reads a [`ClientProfile`], and never tests an era.

mod errors;
mod exchange;
mod input_requests;
mod profile;
mod rounds;
mod task_ids;
mod tasks;

pub use input_requests::{EmbeddedRequest, as_request, input_requests_of};
pub use profile::ClientProfile;
pub use rounds::call_server;
pub use task_ids::TaskIds;
pub use tasks::list_tasks;
