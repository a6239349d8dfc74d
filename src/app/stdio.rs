//! The gateway for one client on standard input and output.

use super::{App, Role, Signals, StartError, because};
use crate::catalog::{EndpointId, Layout};
use crate::config::Config;
use crate::inbound;

pub async fn stdio(mut config: Config) -> Result<(), StartError> {
    // Whoever started this process is its one user.
    config.auth = None;
    run(&config, Role::Stdio, Layout::MERGED).await
}

/// A bridge is a gateway with one server, served under its own names and with nothing added. So
/// it reconnects, and crosses eras, like any other.
pub async fn bridge(mut config: Config) -> Result<(), StartError> {
    let folder = tempfile::tempdir().map_err(because("cannot make a temporary folder"))?;
    config.data_dir = folder.path().join("trunkline");
    run(&config, Role::Bridge, Layout::FIRST_SERVER).await
}

async fn run(config: &Config, role: Role, endpoint: EndpointId) -> Result<(), StartError> {
    let mut signals = Signals::new()?;
    let app = App::start(config, role).await?;
    tokio::select! {
        () = inbound::stdio::serve(app.edge.clone(), endpoint, &app.running) => {}
        () = signals.next() => {}
    }
    app.shut_down(&mut signals).await;
    Ok(())
}
