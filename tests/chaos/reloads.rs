//! The gateway's configuration, and the ways in which it changes under load.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::process::Signal;
use serde_json::{Map, Value, json};

use crate::gateway::{CONFIG, Gateway, eventually};
use crate::script::Plan;
use crate::server::{ServerArgs, Supervisor};
use crate::topology::{Reliability, SERVERS, SHORT_TIMEOUT, Server, Transport, key_of};

pub const RELOADS: &str = "trunkline_config_reloads_total";

pub struct Configuration {
    folder: PathBuf,
    entries: Vec<Value>,
    rng: fastrand::Rng,
    users: u32,
    version: u32,
    has_removable: bool,
}

impl Configuration {
    pub fn write(
        folder: &Path,
        journal: &Path,
        supervisors: &[Supervisor],
        plan: &Plan,
    ) -> io::Result<Configuration> {
        let program = env::current_exe()?;
        let entry = |server: &Server| {
            let mut entry = match supervisors
                .iter()
                .find(|supervisor| supervisor.server.name == server.name)
            {
                Some(supervisor) => {
                    json!({"url": format!("http://127.0.0.1:{}/mcp", supervisor.port)})
                }
                None => {
                    // Not every machine has Landlock, and `cargo test` must pass on all.
                    let args = ServerArgs::arguments(server, journal, 0);
                    json!({"command": program, "args": args, "sandbox": false})
                }
            };
            let (isolation, instances) = match server.transport {
                Transport::Http | Transport::Stdio => ("user", 64),
                Transport::SharedStdio => ("shared", 64),
                Transport::SessionStdio => ("session", 3),
            };
            let timeout = match server.reliability {
                Reliability::Faulty => SHORT_TIMEOUT.as_millis(),
                _ => 100_000,
            };
            entry["isolation"] = json!(isolation);
            entry["maxInstances"] = json!(instances);
            entry["timeout"] = json!(timeout);
            // This is what ends a call whose input request was abandoned.
            entry["maxDuration"] = json!(timeout * 3);
            entry["idleTimeout"] = json!(plan.idle_timeout());
            entry
        };
        let configuration = Configuration {
            folder: folder.to_owned(),
            entries: SERVERS.iter().map(entry).collect(),
            rng: fastrand::Rng::with_seed(plan.seed),
            users: plan.users(),
            version: 0,
            has_removable: true,
        };
        configuration.save(&configuration.text())?;
        Ok(configuration)
    }

    /// Every version has its own rules and keys. In turn it also restarts two servers, removes or
    /// restores one, or is broken.
    pub fn change(&mut self, gateway: &Gateway) -> io::Result<()> {
        self.version += 1;
        match self.version % 4 {
            1 => self.has_removable ^= true,
            2 => {
                return self.reload(
                    gateway,
                    &self.text().replace("\"deny\"", "\"denny\""),
                    "failed",
                );
            }
            _ => {
                for _ in 0..2 {
                    let entry = &mut self.entries[self.rng.usize(..SERVERS.len())];
                    let member = if entry["url"].is_null() {
                        "env"
                    } else {
                        "headers"
                    };
                    entry[member] = json!({"EDITION": self.version.to_string()});
                }
            }
        }
        self.reload(gateway, &self.text(), "ok")
    }

    /// Goes back to the servers with which the gateway began.
    pub fn restore(&mut self, gateway: &Gateway) -> io::Result<()> {
        self.has_removable = true;
        self.reload(gateway, &self.text(), "ok")
    }

    fn reload(&self, gateway: &Gateway, text: &str, outcome: &str) -> io::Result<()> {
        let count = || io::Result::Ok(gateway.metrics()?.sum(RELOADS, outcome));
        let before = count()?;
        self.save(text)?;
        gateway.signal(Signal::HUP)?;
        eventually("a reload", || Ok((count()? > before).then_some(())))
    }

    fn text(&self) -> String {
        let servers: Map<_, _> = (SERVERS.iter().zip(&self.entries))
            .filter(|(server, _)| {
                self.has_removable || server.reliability != Reliability::Removable
            })
            .map(|(server, entry)| (server.name.to_owned(), entry.clone()))
            .collect();
        // Keys and their order change, and one user more comes and goes.
        let mut users: Vec<_> = (0..self.users).chain([self.users + self.version]).collect();
        users.rotate_left((self.version % self.users) as usize);
        let key = |user| json!({"user": format!("user-{user}"), "key": key_of(user)});
        json!({
            "listen": "127.0.0.1:0",
            "admin": {"listen": "127.0.0.1:0"},
            "dataDir": "data",
            "mcpServers": servers,
            "auth": {"keys": users.into_iter().map(key).collect::<Value>()},
            "policy": {"rules": [{"deny": "*__forbidden", "reason": format!("Version {}", self.version)}]},
            "output": {"maxBytes": 1 << 20},
        })
        .to_string()
    }

    fn save(&self, text: &str) -> io::Result<()> {
        fs::write(self.folder.join("draft"), text)?;
        fs::rename(self.folder.join("draft"), self.folder.join(CONFIG))
    }
}
