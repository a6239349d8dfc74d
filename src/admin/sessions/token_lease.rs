//! Telling the other replicas which admin token this one has.
//!
//! Each replica has a token of its own, while the sessions that it begins are good on all. They
//! last only while some replica holds a lease on their token, and so end when it is replaced.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::state::{Space, StoreResult, Vault, random};

const PREFIX: &str = "token/";
const LIFETIME: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);

/// Holds a lease on the token with this digest, and gives it up at `stop`.
pub async fn hold(vault: Vault, digest: [u8; 32], stop: CancellationToken) {
    let key = format!("{PREFIX}{}", hex::encode(random::<16>()));
    while !stop.is_cancelled() {
        if let Err(error) = vault.put(Space::Passes, &key, &digest, LIFETIME).await {
            error.log("other replicas cannot be told of this one's admin token");
        }
        // The lease may run out during an outage, so the outage's end renews it at once.
        let recovery = async {
            vault.store.wait_for_availability(false).await;
            vault.store.wait_for_availability(true).await;
        };
        let pause = tokio::time::timeout(RENEW_EVERY, recovery);
        stop.run_until_cancelled(pause).await;
    }
    if let Err(error) = vault.store.remove(Space::Passes, vec![key]).await {
        error.log("the lease on the admin token is left to run out");
    }
}

/// Whether a running replica has the token with this digest.
pub async fn is_held(vault: &Vault, digest: &[u8; 32]) -> StoreResult<bool> {
    let leases = vault.all::<[u8; 32]>(Space::Passes, PREFIX, usize::MAX);
    Ok(leases.await?.iter().any(|lease| lease.value == *digest))
}
