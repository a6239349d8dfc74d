//! Rotated tokens that could not be stored. They exist nowhere else, so they wait in memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::state::backend::ValueSwap;
use crate::state::{Space, Store, StoreResult};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The writes that are waiting. A credential has at most one, since none is renewed while any
/// waits.
#[derive(Clone, Default)]
pub struct UnsavedWrites(Arc<Mutex<Vec<(Space, ValueSwap)>>>);

impl UnsavedWrites {
    /// Queues a write, and retries it in the background until the store accepts it.
    pub async fn keep(&self, store: &Store, space: Space, swap: ValueSwap) {
        tracing::error!(
            "a renewed token is in memory alone; if the gateway stops before its store takes writes again, its user must sign in anew"
        );
        self.0.lock().await.push((space, swap));
        let (unsaved, store) = (self.clone(), store.clone());
        tokio::spawn(async move {
            while unsaved.save(&store).await.is_err() {
                tokio::time::sleep(RETRY_INTERVAL).await;
                store.wait_for_availability(true).await;
            }
            tracing::info!("a renewed token has been stored after all");
        });
    }

    pub async fn save(&self, store: &Store) -> StoreResult<()> {
        let mut waiting = self.0.lock().await;
        while let Some((space, swap)) = waiting.last() {
            store.swap_values(*space, vec![swap.clone()]).await?;
            waiting.pop();
        }
        Ok(())
    }
}
