//! Tracks how much may be added to a quota's scope before its objects must be listed again.
//! Replicas share one allowance, so together they overrun a quota no more than one would.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::OwnerHash;
use super::backend::ObjectBackend;
use crate::state::{Space, Store};

/// How long a shared allowance lasts. It is about the interval of sweeps, which reset local ones.
const LIFETIME: Duration = Duration::from_secs(300);

/// One user's objects, or with `None` everyone's.
pub type QuotaScope = Option<OwnerHash>;

#[derive(Default)]
pub struct Allowances {
    /// The local allowances, used when the state store is not shared or is unavailable.
    own: Mutex<HashMap<QuotaScope, u64>>,
    /// The state store, and the backend whose runtime waits for it.
    pub shared: OnceLock<(Store, Arc<ObjectBackend>)>,
}

impl Allowances {
    /// Subtracts `bytes` from the allowance, and returns whether it covered them.
    pub fn spend(&self, scope: QuotaScope, bytes: u64) -> bool {
        self.change(scope, |left| left.saturating_sub(bytes)) >= bytes
    }

    pub fn grant(&self, scope: QuotaScope, bytes: u64) {
        self.change(scope, |_| bytes);
    }

    pub fn forget_users(&self) {
        self.own.lock().retain(|scope, _| scope.is_none());
    }

    /// Updates the allowance, and returns its previous value.
    fn change(&self, scope: QuotaScope, change: impl Fn(u64) -> u64) -> u64 {
        let in_store = self.shared.get().and_then(|(store, backend)| {
            let key = scope.map_or("total".into(), hex::encode);
            let update = store.update(Space::Allowances, &key, LIFETIME, |stored| {
                let bytes = stored.and_then(|stored| stored.try_into().ok());
                let left = bytes.map_or(0, u64::from_be_bytes);
                let new = change(left);
                Ok(((new != left).then(|| new.to_be_bytes().into()), left))
            });
            backend.run(async { Ok(update.await.ok()) }).ok()?
        });
        in_store.unwrap_or_else(|| {
            let mut own = self.own.lock();
            let left = own.entry(scope).or_default();
            std::mem::replace(left, change(*left))
        })
    }
}
