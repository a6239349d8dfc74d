//! Opens the data folder, the store and the shared services, for a gateway or for a command.

use std::io;
use std::path::Path;
use std::sync::Arc;

use secrecy::SecretString;

use super::{StartError, start_error};
use crate::catalog::{Catalog, Layout, ServerId};
use crate::config::Config;
use crate::gateway::Gateway;
use crate::outbound::{ConfigServices, ProcessServices};
use crate::spool::Spool;
use crate::state::{Sealer, Store, Vault, create_private_dir, generated_secret};
use crate::telemetry::Metrics;

pub const DATABASE: &str = "state.db";
const SECRET_FILE: &str = "secret";

pub fn unusable_data_dir(config: &Config) -> String {
    format!("cannot use the data folder {}", config.data_dir.display())
}

/// Opens the store for a command. Unlike a gateway, a command fails if Redis is unreachable.
pub async fn open_store(config: &Config) -> Result<Store, StartError> {
    let store = store(config).await?;
    check_available(config, &store)?;
    Ok(store)
}

pub fn check_available(config: &Config, store: &Store) -> Result<(), StartError> {
    (store.check_available()).map_err(start_error(unusable_store(config)))
}

fn unusable_store(config: &Config) -> String {
    match &config.state {
        Some(redis) => format!("cannot use {redis}"),
        None => format!("cannot open {}", config.data_dir.join(DATABASE).display()),
    }
}

async fn store(config: &Config) -> Result<Store, StartError> {
    let opened = match &config.state {
        Some(redis) => Store::connect(redis).await,
        None => {
            create_private_dir(&config.data_dir).map_err(start_error(unusable_data_dir(config)))?;
            Store::open(&config.data_dir.join(DATABASE))
        }
    };
    opened.map_err(start_error(unusable_store(config)))
}

/// Reads the secret that a gateway has generated in the folder, if there is one.
pub fn existing_secret(data_dir: &Path) -> io::Result<Option<SecretString>> {
    let exists = data_dir.join(SECRET_FILE).exists();
    (exists.then(|| generated_secret(data_dir, SECRET_FILE))).transpose()
}

/// A sealer for the configured secrets, with `generated` as the oldest.
pub fn sealer_with(config: &Config, generated: Option<SecretString>) -> Result<Sealer, StartError> {
    let all: Vec<_> = config.secrets.iter().cloned().chain(generated).collect();
    Sealer::new(&all).map_err(start_error("cannot derive keys from the secret"))
}

pub fn sealer(config: &Config) -> Result<Sealer, StartError> {
    let generate = || generated_secret(&config.data_dir, SECRET_FILE);
    let generated = config.secrets.is_empty().then(generate).transpose();
    let generated = generated.map_err(start_error(unusable_data_dir(config)))?;
    sealer_with(config, generated)
}

/// Seals everything in the vault again with the newest secret. A generated secret counts as an
/// older one, since whoever sets `secret` for the first time does not list it.
pub async fn rotate_secret(config: &Config, vault: &Vault, sealer: Sealer) {
    const FAILED: &str =
        "stored credentials could not be sealed with the newest secret; keep the older ones";
    let generated = existing_secret(&config.data_dir).unwrap_or_default();
    if let Ok(all) = sealer_with(config, generated) {
        vault.rotate(all);
    }
    let sealed = vault.reseal_all().await;
    vault.rotate(sealer);
    match sealed {
        Err(error) if error.is_unavailable() => {
            let vault = vault.clone();
            tokio::spawn(async move {
                vault.store.wait_for_availability(true).await;
                if let Err(error) = vault.store.retry_during_outage(|| vault.reseal_all()).await {
                    tracing::error!(cause = error.to_string(), "{FAILED}");
                }
            });
        }
        Err(error) => error.log(FAILED),
        Ok(()) => {}
    }
}

pub async fn open(config: &Config, spills: bool) -> Result<Arc<ConfigServices>, StartError> {
    let store = store(config).await?;
    let spool_dir = config.data_dir.join("spool");
    create_private_dir(&spool_dir).map_err(start_error(unusable_data_dir(config)))?;
    let catalog = Catalog::new(Layout::new(config, spills));
    load_pins(&catalog, &store, |_| true).await?;
    let metrics = Metrics::new().map_err(start_error("cannot set up the metrics"))?;
    let vault = Vault::new(store, sealer(config)?);
    let shared = ProcessServices::new(config, vault, Spool::new(spool_dir), metrics);
    Ok(ConfigServices::new(config, Arc::new(shared), catalog))
}

/// The services for a reloaded configuration.
pub async fn renew(config: &Config, previous: &Gateway) -> Result<Arc<ConfigServices>, StartError> {
    let (last, ids) = (previous.layout(), previous.ids_for(config));
    let layout = Layout::with_ids(config, last.spills, ids, last.built_in());
    let catalog = previous.catalog.reloaded(layout);
    let is_new = |id| previous.servers().any_version(id).is_none();
    load_pins(&catalog, &previous.shared.store, is_new).await?;
    Ok(ConfigServices::new(
        config,
        previous.shared.clone(),
        catalog,
    ))
}

/// Loads the pins of new servers. A failure is fatal, since going on would trust whatever a server
/// lists now. If Redis is only unreachable, pinned tools are withheld instead.
async fn load_pins(
    catalog: &Catalog,
    store: &Store,
    is_new: impl Fn(ServerId) -> bool,
) -> Result<(), StartError> {
    let layout = catalog.layout();
    let new = layout.server_ids().iter().filter(|id| is_new(**id));
    let new: Vec<_> = new.map(|&id| (id, layout.server_name(id))).collect();
    for ((_, name), loaded) in new.iter().zip(catalog.pins.load(store, &new).await) {
        let loaded = loaded.or_else(|error| error.is_unavailable().then_some(false).ok_or(error));
        loaded.map_err(start_error(format!("cannot read the pins of {name}")))?;
    }
    Ok(())
}
