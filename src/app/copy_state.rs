//! `copy-state`: copies a data folder's store to the configuration's Redis.

use std::path::Path;

use secrecy::ExposeSecret;

use super::{StartError, services, start_error};
use crate::config::Config;
use crate::state::{CopiedSpace, Vault};

pub struct CopyReport {
    pub counts: Vec<CopiedSpace>,
    /// Whether the folder has a generated secret that `secret` does not list.
    pub leaves_secret: bool,
}

/// Copies the state. Returns `None` if an earlier copy finished, unless `again` is set.
pub async fn copy_state(
    config: &Config,
    from: &Path,
    again: bool,
) -> Result<Option<CopyReport>, StartError> {
    let generated = services::existing_secret(from);
    let generated = generated.map_err(start_error("cannot read the folder's secret"))?;
    let leaves_secret = generated.as_ref().is_some_and(|generated| {
        let mut listed = config.secrets.iter();
        listed.all(|listed| listed.expose_secret() != generated.expose_secret())
    });
    let store = services::open_store(config).await?;
    let vault = Vault::new(store, services::sealer_with(config, generated)?);
    let failed = || start_error("the copy is unfinished, and can be made again");
    if !again && vault.has_copy().await.map_err(failed())? {
        return Ok(None);
    }
    let counts = vault.copy_from(&from.join(services::DATABASE)).await;
    Ok(Some(CopyReport {
        counts: counts.map_err(failed())?,
        leaves_secret,
    }))
}
