//! Keeps results within their size cap. A result that does not fit is *spilled*: it is stored, and
//! replaced by a notice with a preview and links by which it can be read back.

mod block;
mod download;
mod escape;
mod id;
mod notice;
mod outline;
mod page;
mod pattern;
mod plan;
mod pointer;
mod preview;
mod resource;
mod schema;
mod search;
mod spill;
mod store;
#[cfg(test)]
mod tests;
mod tools;

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use download::{Download, DownloadError};
pub use id::is_spill_uri;
pub use schema::widen_output_schema;
pub use tools::tools;

use crate::config::OutputConfig;
use crate::overload::{BlockingPool, SEARCHES};
use crate::protocol::{Object, Raw, content};
use crate::spool::unblock;
use block::ResultKind;
use notice::Notice;
use plan::Plan;
use spill::Spill;
use store::{Batch, SpillStore};

/// Left free under a cap for the members that the gateway adds to a result on its way out.
const HEADROOM: u64 = 512;

/// The threads that write and read spills, which mostly wait for a disk or a bucket.
static STORE_THREADS: BlockingPool = BlockingPool::new(64);

/// Caps results, and serves what was spilled.
#[derive(Clone)]
pub struct Output {
    store: Arc<SpillStore>,
}

/// The size limits for one result.
#[derive(Clone, Copy, Debug)]
pub struct Cap {
    pub max_bytes: u64,
    /// The limit on the decoded size of a result's images, audio and blobs together.
    pub max_binary_bytes: u64,
    pub has_output_schema: bool,
}

/// A result that fits its cap.
#[derive(Debug, derive_more::Constructor)]
pub struct Capped {
    pub result: Object,
    /// How much was written to the store.
    pub spilled_bytes: u64,
}

impl Output {
    pub fn open(config: &OutputConfig, data_dir: &Path) -> io::Result<Output> {
        let store = Arc::new(SpillStore::open(data_dir.join("output"), config)?);
        Ok(Output { store })
    }

    /// Shares the quota accounting with the other replicas that use `state`.
    pub fn share_quotas(&self, state: &crate::state::Store) {
        self.store.share_quotas(state);
    }

    /// Fits the result of a tool call to its cap. Images, audio and blobs only count toward
    /// `max_binary_bytes`.
    pub async fn cap(&self, user: &str, result: Object, cap: Cap) -> Capped {
        self.fit(user, result, ResultKind::Tool, cap).await
    }

    /// Like [`Output::cap`], for the result of `resources/read`. A notice comes without cache hints.
    pub async fn cap_resource(&self, user: &str, result: Object, cap: Cap) -> Capped {
        self.fit(user, result, ResultKind::Resource, cap).await
    }

    async fn fit(&self, user: &str, result: Object, kind: ResultKind, cap: Cap) -> Capped {
        let notice = Notice::about(&result, kind, cap);
        let capped = self.with_store(user, move |store, user| {
            let Some(plan) = Plan::of(&result, kind, notice.spare_budget(), cap)? else {
                return Ok(Capped::new(result, 0));
            };
            let spill = Spill::write(&plan, Batch::new(store, user))?;
            let result = notice.result(&spill, &plan.kept, store)?;
            Ok(Capped::new(result, spill.stored_bytes()))
        });
        capped.await.unwrap_or_else(|error| {
            tracing::error!(%error, "a large result could not be read back from the spool");
            Capped::new(notice.unreadable_result(), 0)
        })
    }

    /// Runs one of [`tools()`], whose result stays within `max_bytes`. A search stops when this
    /// future is dropped.
    pub async fn call_tool(
        &self,
        user: &str,
        name: &str,
        arguments: Option<&Raw>,
        max_bytes: u64,
    ) -> Object {
        let pool = match name {
            page::SEARCH_OUTPUT => &SEARCHES,
            _ => &STORE_THREADS,
        };
        let (name, arguments) = (name.to_owned(), arguments.cloned());
        let budget = max_bytes.saturating_sub(HEADROOM);
        let cancellation = CancellationToken::new();
        let _cancel_on_drop = cancellation.clone().drop_guard();
        let result = self.with_store_on(pool, user, move |store, user| {
            tools::call(
                store,
                user,
                &name,
                arguments.as_ref(),
                budget,
                &cancellation,
            )
        });
        result.await.unwrap_or_else(|error| {
            let cause = format!("Not read: {error}");
            content::tool_error(escape::head(&cause, 300))
        })
    }

    /// The `resources/read` result for a spill: the whole if it fits its cap, and otherwise a page.
    pub async fn read_resource(
        &self,
        user: &str,
        uri: &str,
        max_bytes: u64,
        max_binary_bytes: u64,
    ) -> Result<Object, String> {
        let uri = uri.to_owned();
        let result = self.with_store(user, move |store, user| {
            let budget = max_bytes.saturating_sub(HEADROOM);
            resource::read(store, user, &uri, budget, base64_size(max_binary_bytes))
        });
        result.await.map_err(|error| format!("Not read: {error}"))
    }

    /// Removes what has expired or is over a quota, and what a crash left unfinished.
    pub async fn sweep(&self) {
        let store = self.store.clone();
        if let Err(error) = unblock(move || store.sweep()).await {
            tracing::warn!(%error, "spilled output could not be cleaned up");
        }
    }

    async fn with_store<T: Send + 'static>(
        &self,
        user: &str,
        work: impl FnOnce(&SpillStore, &str) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.with_store_on(&STORE_THREADS, user, work).await
    }

    async fn with_store_on<T: Send + 'static>(
        &self,
        pool: &'static BlockingPool,
        user: &str,
        work: impl FnOnce(&SpillStore, &str) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (store, owner) = (self.store.clone(), user.to_owned());
        pool.run(user, move || work(&store, &owner)).await?
    }
}

/// The size of `bytes` bytes once they are encoded as base64.
fn base64_size(bytes: u64) -> u64 {
    bytes.div_ceil(3).saturating_mul(4)
}
