//! The `sandbox` of a server that is a child process.

use std::path::{Path, PathBuf};

use super::ServerEntry;
use crate::config::diagnostic::quoted;
use crate::config::model::{Config, TransportConfig};
use crate::config::parse::values::{count, flag, size};
use crate::config::parse::{ConfigSection, Field, keys};
use crate::sandbox::{SandboxConfig, resolve_links};

keys! {
    pub mod key {
        /// Further files and folders that it may read and run.
        READ = "read": List(&Text);
        /// Further files and folders that it may change, and Unix sockets that it may use.
        WRITE = "write": List(&Text);
        /// The only hosts that it may reach, such as `api.example.com` or `*.example.com:8443`. By
        /// default it may reach any, and with `[]` none.
        NETWORK = "network": List(&Text);
        /// The memory of one instance, with all that it starts.
        MEMORY = "memory": Size = "4GiB";
        /// The processes of one instance.
        PROCESSES = "processes": Count = 256;
        /// The room that one user's files may take in the server's own folders.
        DISK = "disk": Size = "10GiB";
    }
}

/// The least `memory` and `disk`. A smaller number has probably lost its unit.
const MIN_SIZE: u64 = 1 << 20;

/// Programs that need namespaces or a container engine's socket.
const CONTAINER_PROGRAMS: [&str; 7] = [
    "docker", "podman", "nerdctl", "bwrap", "firejail", "nsjail", "sudo",
];

/// Reads `sandbox`. It is `None` for `false`.
pub fn read(field: Field) -> Option<SandboxConfig> {
    let mut sandbox = SandboxConfig::default();
    if field.as_written().is_some() {
        return flag(field)?.then_some(sandbox);
    }
    let mut section = ConfigSection::of(field)?;
    sandbox.read = section.list(key::READ, Field::path);
    sandbox.write = section.list(key::WRITE, Field::path);
    sandbox.network = section.read(key::NETWORK, |hosts| {
        Some(hosts.list(|host| host.parse(str::parse)))
    });
    let limits = &mut sandbox.limits;
    section.set(&mut limits.memory, key::MEMORY, size(MIN_SIZE));
    section.set(&mut limits.disk, key::DISK, size(MIN_SIZE));
    section.set(&mut limits.processes, key::PROCESSES, count(1));
    section.finish();
    Some(sandbox)
}

/// Gives each process without a `sandbox` its default, and reports the sandboxes that cannot work.
/// `entries` are those of `config.servers`.
pub fn complete(entries: &[ServerEntry], config: &mut Config) {
    let private: Vec<_> = config
        .private_paths
        .iter()
        .map(|it| resolve_links(it))
        .collect();
    for ((entry, _), server) in entries.iter().zip(&mut config.servers) {
        let TransportConfig::Process(process) = &mut server.transport else {
            continue;
        };
        let written = entry.member("sandbox");
        if written.is_none() && config.auth.is_some() {
            process.sandbox = Some(SandboxConfig::default());
        }
        let starts = !server.disabled && server.blocked.is_none();
        let Some(sandbox) = process.sandbox.as_ref().filter(|_| starts) else {
            continue;
        };
        let (field, name) = (written.unwrap_or(*entry), quoted(&server.name));
        let program = Path::new(&process.command).file_name().unwrap_or_default();
        if let Some(program) = CONTAINER_PROGRAMS.iter().find(|known| program == **known) {
            field.report_key(format!(
                "the server {name} runs `{program}`, which cannot work in the sandbox; \
                 set `sandbox: false`"
            ));
        }
        let is_private = |path: &&PathBuf| {
            let path = resolve_links(path);
            private.iter().any(|private| path.starts_with(private))
        };
        if let Some(path) = sandbox.read.iter().chain(&sandbox.write).find(is_private) {
            field.report_key(format!(
                "the sandbox of the server {name} names {}, which is the gateway's own and is \
                 never granted",
                path.display()
            ));
        }
    }
}
