//! Tells the store which servers the configuration has, so that removed ones' records are deleted.

use std::path::PathBuf;
use std::sync::Weak;

use tokio::sync::watch;
use tokio::time::timeout;

use super::DISK_SWEEP_INTERVAL;
use crate::catalog::{Retention, WantedRecords};
use crate::gateway::Gateway;
use crate::state::{self, Store, StoreResult};

/// Sweeps at the start, after each reload and periodically, for as long as there is a gateway.
pub async fn sweep_removed_servers(
    files: Vec<PathBuf>,
    mut latest: watch::Receiver<Weak<Gateway>>,
) {
    loop {
        let Some(gateway) = latest.borrow_and_update().upgrade() else {
            return;
        };
        let (store, wanted) = (gateway.shared.store.clone(), wanted_records(&gateway));
        drop(gateway);
        if let Err(error) = sweep(store, &files, &wanted).await {
            error.log("removed servers' pins and listings could not be deleted");
        }
        if let Ok(Err(_)) = timeout(DISK_SWEEP_INTERVAL, latest.changed()).await {
            return;
        }
    }
}

async fn sweep(store: Store, files: &[PathBuf], wanted: &WantedRecords) -> StoreResult<()> {
    let retention = Retention::new(store, files)?;
    retention.sweep(wanted, state::now()).await
}

fn wanted_records(gateway: &Gateway) -> WantedRecords {
    let servers = gateway.servers().all_versions();
    let keys = servers.map(|server| (server.name().to_string(), server.listing_key()));
    let (pins, listings) = keys.unzip();
    WantedRecords { pins, listings }
}
