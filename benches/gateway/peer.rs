//! The other gateway in the comparison: mcp-proxy, with its metrics on and its logs off.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::era::Era;
use crate::process::{Cores, Process};
use crate::rows::{Row, Transport};
use crate::shape::Shape;
use crate::work::Work;
use crate::{Result, token, work};

const RELEASE: &str = "mcp-proxy@0.6.0";
/// Fixed, since the peer takes only tokens that name it as their audience.
pub const ADDRESS: &str = "127.0.0.1:18787";
const CONFIGURATION: &str = "peer.yaml";

/// Builds it once, into the target folder.
pub fn install() -> Result<PathBuf> {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(RELEASE);
    let program = root.join("bin/mcp-proxy");
    if !program.exists() {
        let status = Command::new(env!("CARGO"))
            .args(["install", RELEASE, "--locked"])
            .args(["--features", "protocol-2026-07-28", "--root"])
            .arg(&root)
            .status()?;
        if !status.success() {
            return Err(format!("{RELEASE} could not be installed; try --no-peer").into());
        }
    }
    Ok(program)
}

/// It opens every server with `initialize`, and does not start if they all refuse that. And it
/// changes Chinese text on the way.
pub fn can_do(row: &Row) -> bool {
    row.server == Era::Legacy && row.work != Work::Shaped(Shape::Chinese)
}

/// `settings` are Trunkline's for the row.
pub async fn start(
    program: &Path,
    row: &Row,
    settings: &Value,
    backend: SocketAddr,
    cores: Cores,
    folder: &Path,
) -> Result<(Process, SocketAddr)> {
    let (address, mut backends) = (TcpListener::bind(ADDRESS)?.local_addr()?, Vec::new());
    for server in (0..row.servers).map(work::server_name) {
        let mut entry = row.transport.entry(backend, cores, row.server, &server)?;
        entry["name"] = json!(server);
        entry["transport"] = json!(match row.transport {
            Transport::Http => "http",
            Transport::Stdio => "stdio",
        });
        backends.push(entry);
    }
    let listen = json!({ "host": address.ip(), "port": address.port() });
    let mut configuration = json!({
        "proxy": { "name": "peer", "separator": "__", "listen": listen },
        "backends": backends,
        "observability": { "log_level": "error", "metrics": { "enabled": true } },
    });
    // It has no conditions, so it only checks the token.
    if let Some(trusted) = settings.pointer("/auth/jwt/0") {
        configuration["auth"] = json!({
            "type": "jwt",
            "issuer": trusted["issuer"],
            "audience": trusted["audience"],
            "jwks_uri": format!("http://{backend}/{}", token::KEY_SET),
        });
        configuration["security"] = json!({ "admin_token": "unused" });
    }
    std::fs::write(folder.join(CONFIGURATION), format!("{configuration:#}"))?;
    let arguments = ["--config", CONFIGURATION];
    let mut process = Process::start("mcp-proxy", cores.proxy, program, &arguments, folder)?;
    process.wait_until_listening(address).await?;
    Ok((process, address))
}
