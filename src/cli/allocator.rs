//! Handing freed memory back to the system.
//!
//! mimalloc does that only in the course of later allocations, so a gateway that falls quiet after
//! a burst would stay near its peak size.

use std::convert::Infallible;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;

const EVERY: Duration = Duration::from_secs(2);

pub async fn keep_trim() -> Infallible {
    let workers = Handle::current().metrics().num_workers();
    loop {
        tokio::time::sleep(EVERY).await;
        // Only a thread itself can give up its pages. Whichever these tasks miss has its turn later.
        let trims: JoinSet<()> = (0..workers)
            .map(|_| async { mimalloc::collect(true) })
            .collect();
        trims.join_all().await;
        mimalloc::collect(true);
    }
}
