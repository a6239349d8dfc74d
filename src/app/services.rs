//! Opening the data folder and what is kept in it, for a gateway or for a command that looks in.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{StartError, because};
use crate::catalog::{Catalog, Layout};
use crate::config::Config;
use crate::notices::Hub;
use crate::outbound::Services;
use crate::spool::Spool;
use crate::state::{Store, create_private_dir};
use crate::telemetry::{Mask, Metrics};

pub fn unusable_data_dir(config: &Config) -> String {
    format!("cannot use the data folder {}", config.data_dir.display())
}

pub fn open_store(config: &Config) -> Result<Store, StartError> {
    create_private_dir(&config.data_dir).map_err(because(unusable_data_dir(config)))?;
    let database = config.data_dir.join("state.db");
    Store::open(&database).map_err(because(format!("cannot open {}", database.display())))
}

pub async fn open(config: &Config, spills: bool) -> Result<Arc<Services>, StartError> {
    let store = open_store(config)?;
    let spool_dir = config.data_dir.join("spool");
    create_private_dir(&spool_dir).map_err(because(unusable_data_dir(config)))?;
    let catalog = Catalog::new(Layout::new(config, spills));
    for (id, server) in config.servers.iter().enumerate() {
        // Going on without them would trust whatever the server lists now.
        catalog
            .pins
            .load(&store, id, &server.name)
            .await
            .map_err(because(format!("cannot read the pins of {}", server.name)))?;
    }
    let metrics = Metrics::new().map_err(because("cannot set up the metrics"))?;
    Ok(Arc::new(Services {
        catalog,
        hub: Hub::new(metrics.dropped_messages.clone()),
        metrics,
        store,
        spool: Spool::new(spool_dir),
        mask: Mask::new(&config.sensitive),
        data_dir: config.data_dir.clone(),
        has_users: config.auth.is_some(),
        stop: CancellationToken::new(),
        cleanup: TaskTracker::new(),
    }))
}
