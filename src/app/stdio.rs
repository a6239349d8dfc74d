//! The gateway for one client on standard input and output.

use std::path::PathBuf;

use super::{App, ConfigFiles, RunMode, Signals, StartError, sign_in, start_error};
use crate::catalog::{EndpointId, Layout};
use crate::config::{Config, ServerAuth, TransportConfig};
use crate::inbound;
use crate::state::{create_private_dir, digest};

pub async fn stdio(config: Config, files: ConfigFiles) -> Result<(), StartError> {
    run(config, Some(files), RunMode::Stdio, Layout::MERGED).await
}

/// Runs a bridge: a gateway with one server, served under its own names and with nothing added. It
/// reconnects and translates between eras like any other gateway.
pub async fn bridge(mut config: Config) -> Result<(), StartError> {
    let folder = tempfile::tempdir().map_err(start_error("cannot make a temporary folder"))?;
    let persistent = persistent_dir(&config).filter(|persistent| {
        let made = create_private_dir(persistent);
        if let Err(error) = &made {
            tracing::warn!(cause = error.to_string(), "a sign-in cannot be kept");
        }
        made.is_ok()
    });
    config.data_dir = persistent.unwrap_or_else(|| folder.path().join("trunkline"));
    run(config, None, RunMode::Bridge, Layout::FIRST_SERVER).await
}

/// The folder where a bridge without a key keeps its sign-in. There is one for each URL.
fn persistent_dir(config: &Config) -> Option<PathBuf> {
    let server = config.servers.first()?;
    let (ServerAuth::Detect, TransportConfig::Remote(remote)) = (&server.auth, &server.transport)
    else {
        return None;
    };
    let name = hex::encode(&digest([remote.url.as_str()])[..8]);
    Some(config.data_dir.join("bridges").join(name))
}

async fn run(
    config: Config,
    files: Option<ConfigFiles>,
    mode: RunMode,
    endpoint: EndpointId,
) -> Result<(), StartError> {
    let mut signals = Signals::new()?;
    let mut app = App::start(config, mode).await?;
    sign_in::serve(&app.edge.gateway);
    if mode == RunMode::Bridge {
        tokio::spawn(sign_in::open_if_needed(app.edge.gateway.clone()));
    }
    let running = app.running.clone();
    let serving = inbound::stdio::serve(app.edge.clone(), endpoint, &running);
    app.run(files, &mut signals, serving, &mut |_| {}).await;
    app.shut_down(&mut signals).await;
    Ok(())
}
