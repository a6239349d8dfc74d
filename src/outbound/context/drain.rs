//! Whether a reload has retired a server, and what still needs it.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The drain state of a server. Once draining has begun, each instance ends when no call or task
/// needs it.
#[derive(Default)]
pub struct Drain {
    pub begun: CancellationToken,
    /// Cancelled once tasks no longer keep an instance, nor does any request about one reach it.
    pub tasks_abandoned: CancellationToken,
    /// The calls that are between two requests to the server, and so hold no lease.
    pub holds: TaskTracker,
}
