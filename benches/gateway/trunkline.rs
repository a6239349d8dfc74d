//! Configures and starts the gateway for a row.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::{Value, json};

use crate::process::{Cores, Process};
use crate::rows::Row;
use crate::{Result, work};

const CONFIGURATION: &str = "trunkline.json";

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
    mut settings: Value,
    cores: Cores,
    folder: &Path,
) -> Result<(Process, SocketAddr)> {
    settings["listen"] = json!("127.0.0.1:0");
    settings["admin"]["listen"] = json!("127.0.0.1:0");
    configure(settings, folder)?;
    let mut process = launch(program, cores, folder)?;
    let address = process
        .wait_until(|log| log.lines().find_map(listening_address))
        .await?;
    Ok((process, address))
}

pub fn configure(mut settings: Value, folder: &Path) -> Result<()> {
    settings["dataDir"] = json!("data");
    Ok(std::fs::write(
        folder.join(CONFIGURATION),
        format!("{settings:#}"),
    )?)
}

/// Returns at once.
pub fn launch(program: &Path, cores: Cores, folder: &Path) -> Result<Process> {
    let arguments = ["serve", "-c", CONFIGURATION];
    Process::start("trunkline", cores.of_gateway(), program, &arguments, folder)
}

fn listening_address(log_line: &str) -> Option<SocketAddr> {
    let entry: Value = serde_json::from_str(log_line).ok()?;
    let url = entry["url"]
        .as_str()
        .filter(|_| entry["message"] == "listening")?;
    url.strip_prefix("http://")?
        .strip_suffix("/mcp")?
        .parse()
        .ok()
}
