//! Returns freed memory to the operating system.
//!
//! mimalloc only does that during later allocations, so a gateway that goes idle after a burst
//! would stay near its peak size.

use std::convert::Infallible;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;

const TRIM_INTERVAL: Duration = Duration::from_secs(2);
/// How long an idle blocking thread lives, and keeps its pages. Polls of the configuration files go
/// to each such thread in turn, so with tokio's default of ten seconds, twenty would never exit.
pub const THREAD_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Releases unused pages at intervals, unless the runtime is busy.
pub async fn trim_when_idle() -> Infallible {
    let metrics = Handle::current().metrics();
    let workers = metrics.num_workers();
    let busy_time = |worker| metrics.worker_total_busy_duration(worker);
    let busy = || (0..workers).map(busy_time).sum::<Duration>();
    loop {
        let before = busy();
        tokio::time::sleep(TRIM_INTERVAL).await;
        if busy() - before > TRIM_INTERVAL / 10 {
            // The pages would be needed again at once.
            continue;
        }
        // A thread can only release its own pages. A worker that these tasks miss gets a later
        // turn.
        let mut trims: JoinSet<()> = (0..workers)
            .map(|_| async { mimalloc::collect(true) })
            .collect();
        trims.spawn_blocking(|| mimalloc::collect(true));
        trims.join_all().await;
        mimalloc::collect(true);
    }
}
