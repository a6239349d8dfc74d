//! What a client's era means for the middle of the gateway.

use crate::gateway::call::Caller;
use crate::protocol::Era;

/// What a client can handle by itself, and the form in which it takes lists and errors.
pub struct ClientProfile {
    /// The era whose format its lists, capabilities and error codes have.
    pub format: Era,
    /// Whether it takes `input_required` results and the tasks extension. If not, the gateway runs
    /// rounds and polls tasks for it.
    pub relays_rounds_and_tasks: bool,
    /// Whether it asks for a task with the `task` parameter.
    pub has_task_param: bool,
    /// Whether its lists carry `ttlMs`.
    pub has_list_ttl: bool,
    /// Whether its URL elicitations carry an `elicitationId`.
    pub has_elicitation_ids: bool,
}

impl ClientProfile {
    pub fn of(caller: &Caller) -> ClientProfile {
        let is_modern = caller.era == Era::Modern;
        ClientProfile {
            format: caller.era,
            relays_rounds_and_tasks: is_modern,
            has_task_param: !is_modern,
            has_list_ttl: is_modern,
            has_elicitation_ids: !is_modern,
        }
    }
}
