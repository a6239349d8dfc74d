//! Configures and starts the gateway for a row.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::process::{Cores, Process};
use crate::rows::Row;
use crate::{Result, work};

pub const CONFIGURATION: &str = "trunkline.json";

pub async fn start(
    program: &Path,
    row: &Row,
    mut settings: Value,
    backend: SocketAddr,
    cores: Cores,
    folder: &Path,
) -> Result<(Process, SocketAddr)> {
    for server in (0..row.servers).map(work::server_name) {
        settings["mcpServers"][&server] =
            row.transport.entry(backend, cores, row.server, &server)?;
    }
    start_with(program, settings, cores, folder).await
}

/// Returns once the gateway listens. From then on it holds requests until their server is up.
pub async fn start_with(
    program: &Path,
    settings: Value,
    cores: Cores,
    folder: &Path,
) -> Result<(Process, SocketAddr)> {
    start_adapted(program, settings, cores, folder, |_| {}).await
}

pub async fn start_adapted(
    program: &Path,
    settings: Value,
    cores: Cores,
    folder: &Path,
    adapt: impl FnOnce(&mut Command),
) -> Result<(Process, SocketAddr)> {
    configure(on_any_ports(settings), folder)?;
    let mut process = launch_adapted(program, cores, folder, adapt)?;
    let address = process.wait_until(|log| announced(log, "url")).await?;
    Ok((process, address))
}

pub async fn admin_address(gateway: &mut Process) -> Result<SocketAddr> {
    gateway.wait_until(|log| announced(log, "admin")).await
}

pub fn on_any_ports(mut settings: Value) -> Value {
    settings["listen"] = json!("127.0.0.1:0");
    settings["admin"]["listen"] = json!("127.0.0.1:0");
    settings
}

pub fn configure(mut settings: Value, folder: &Path) -> Result<()> {
    settings["dataDir"] = json!("data");
    Ok(std::fs::write(
        folder.join(CONFIGURATION),
        settings.to_string(),
    )?)
}

/// Returns at once.
pub fn launch(program: &Path, cores: Cores, folder: &Path) -> Result<Process> {
    launch_adapted(program, cores, folder, |_| {})
}

fn launch_adapted(
    program: &Path,
    cores: Cores,
    folder: &Path,
    adapt: impl FnOnce(&mut Command),
) -> Result<Process> {
    let arguments = ["serve", "-c", CONFIGURATION];
    Process::start_adapted(
        "trunkline",
        cores.of_gateway(),
        program,
        &arguments,
        folder,
        adapt,
    )
}

/// The address in a member of the log's line on listening.
fn announced(log: &str, member: &str) -> Option<SocketAddr> {
    let line = log.lines().find(|line| line.contains(r#""listening""#))?;
    let entry: Value = serde_json::from_str(line).ok()?;
    entry[member].as_str()?.split('/').nth(2)?.parse().ok()
}
