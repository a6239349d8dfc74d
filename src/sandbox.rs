//! The confinement of a server's process, with Landlock and seccomp and without any privilege.
//!
//! The gateway describes what a process may do in a `Sandbox`. It then starts its own executable as
//! the `supervisor`, which starts the process confined and stays beside it. Hosts are reached
//! through the `Proxy`, which runs in the gateway.

mod arguments;
mod denials;
mod files;
mod hosts;
mod kernel;
mod proxy;
mod runtime;
#[cfg(target_os = "linux")]
pub mod supervisor;
mod temp_dir;

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::arguments::{NamedPaths, absolute_variable, link_relative_paths};
pub use self::denials::Denials;
pub use self::files::{Access, FileAccess, GuardedPaths, resolve_links};
pub use self::hosts::HostPattern;
pub use self::kernel::LandlockAbi;
use self::proxy::Proxy;
use self::temp_dir::TempDir;
pub use self::temp_dir::remove_stale_temp_dirs;
use crate::state::create_private_dir;

/// The name under which the gateway's executable runs as the supervisor. It is not the gateway's
/// name, so that a signal sent by that name does not reach it.
pub const SUPERVISOR_NAME: &str = "mcp-sandbox";
/// The variable in which the supervisor gets its `Confinement`.
const CONFINEMENT_VARIABLE: &str = "TRUNKLINE_SANDBOX";
/// The prefix under which the supervisor gets the process's variables. Under their own names, one
/// such as `LD_PRELOAD` would act on the supervisor, which is not confined.
const VARIABLE_PREFIX: &str = "TRUNKLINE_SANDBOX_";

/// The `sandbox` of a server's entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SandboxConfig {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The hosts that it may reach, or `None` for any.
    pub network: Option<Vec<HostPattern>>,
    pub limits: ResourceLimits,
}

/// What one process may use, together with all that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceLimits {
    pub memory: u64,
    pub processes: usize,
    /// The bytes in its own folders.
    pub disk: u64,
}

impl Default for ResourceLimits {
    fn default() -> ResourceLimits {
        ResourceLimits {
            memory: 4 << 30,
            processes: 256,
            disk: 10 << 30,
        }
    }
}

/// All that the supervisor is told, apart from the process's variables.
#[derive(Serialize, Deserialize)]
struct Confinement {
    /// The gateway's process id.
    gateway: u32,
    note_prefix: String,
    program: PathBuf,
    args: Vec<String>,
    abi: LandlockAbi,
    files: FileAccess,
    network: Option<NetworkAccess>,
    limits: ResourceLimits,
    temp_dir: TempDir,
}

/// Where a process with `network` may connect.
#[derive(Clone, Serialize, Deserialize)]
struct NetworkAccess {
    proxy: SocketAddr,
    hosts: Vec<HostPattern>,
}

/// The sandbox of one process, before that is started.
pub struct Sandbox {
    pub files: FileAccess,
    /// The programs that its arguments name.
    scripts: Vec<PathBuf>,
    config: SandboxConfig,
    abi: LandlockAbi,
    folder: PathBuf,
    temp_dir: TempDir,
}

/// What the gateway keeps of a sandbox while its process runs.
pub struct RunningSandbox {
    pub denials: Arc<Denials>,
    _proxy: Option<Proxy>,
}

impl Sandbox {
    /// Prepares a sandbox whose home and working folder are in `folder`. Fails if
    /// the kernel cannot confine a process.
    pub fn new(
        config: &SandboxConfig,
        data_dir: &Path,
        folder: PathBuf,
        guarded: GuardedPaths,
    ) -> io::Result<Sandbox> {
        let mut sandbox = Sandbox {
            abi: LandlockAbi::detect().map_err(io::Error::other)?,
            files: FileAccess::new(guarded),
            scripts: Vec::new(),
            config: config.clone(),
            temp_dir: TempDir::new(data_dir),
            folder,
        };
        for own in [sandbox.home(), sandbox.working_folder()] {
            create_private_dir(&own)?;
            sandbox.files.allow_own(&own, Access::Full);
        }
        (sandbox.files).allow_own(&sandbox.temp_dir.folder, Access::Full);
        if let Some(base) = python_user_base() {
            sandbox.files.allow(&base.join("lib"), Access::Read);
        }
        for (paths, access) in [(&config.write, Access::Full), (&config.read, Access::Read)] {
            for path in paths {
                let refuse = |cause| {
                    io::Error::other(format!("`sandbox` names {}: {cause}", path.display()))
                };
                path.metadata().map_err(|error| refuse(error.to_string()))?;
                let planted = "it leads through a link in a folder that users can write";
                let path = sandbox.files.resolve_trusted(path);
                sandbox
                    .files
                    .allow(&path.ok_or_else(|| refuse(planted.into()))?, access);
            }
        }
        Ok(sandbox)
    }

    fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// The folder in which a process runs unless its entry has a `cwd`.
    pub fn working_folder(&self) -> PathBuf {
        self.folder.join("work")
    }

    /// The variables that lead the process to its own folders. An entry's `env` may override them.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        let temp = ["TMPDIR", "TMP", "TEMP"].map(|name| (name, self.temp_dir.path().to_owned()));
        let python = python_user_base().map(|base| ("PYTHONUSERBASE", base));
        (temp
            .into_iter()
            .chain([("HOME", self.home())])
            .chain(python))
        .map(|(name, path)| (name.into(), path.into()))
        .collect()
    }

    /// Grants what the arguments name: code for reading, and all else for writing too.
    pub fn allow_arguments(&mut self, named: &NamedPaths) {
        named.allow_data(&mut self.files);
        self.scripts.clone_from(&named.code);
    }

    /// Grants the system, and `program` with its runtime. Returns the command that starts the
    /// supervisor for it.
    pub fn command(
        mut self,
        server: &str,
        program: &str,
        args: &[String],
        env: &[(OsString, OsString)],
    ) -> io::Result<(Command, RunningSandbox)> {
        let scripts = self.scripts.iter().map(PathBuf::as_path);
        let program = runtime::allow(&mut self.files, program, scripts, env)?;
        let denials = Arc::new(Denials::new(
            server,
            self.files.clone(),
            self.config.network.is_some(),
        ));
        let hosts = self.config.network;
        let proxy = hosts.clone().map(|hosts| Proxy::start(hosts, &denials));
        let proxy = proxy.transpose()?;
        let confinement = Confinement {
            gateway: std::process::id(),
            note_prefix: denials.note_prefix.clone(),
            program,
            args: args.to_vec(),
            abi: self.abi,
            files: self.files,
            network: hosts.zip(proxy.as_ref()).map(|(hosts, proxy)| {
                let proxy = proxy.address;
                NetworkAccess { proxy, hosts }
            }),
            limits: self.config.limits,
            temp_dir: self.temp_dir,
        };
        // This link still leads to the running version after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        std::os::unix::process::CommandExt::arg0(&mut command, SUPERVISOR_NAME);
        command.arg(server).env_clear();
        command.env(CONFINEMENT_VARIABLE, serde_json::to_string(&confinement)?);
        for (name, value) in (env.iter().cloned()).chain(proxy.iter().flat_map(Proxy::variables)) {
            let mut prefixed = OsString::from(VARIABLE_PREFIX);
            prefixed.push(name);
            command.env(prefixed, value);
        }
        let running = RunningSandbox {
            denials,
            _proxy: proxy,
        };
        Ok((command, running))
    }
}

/// Where `pip install --user` has installed packages, if it has. Python would look in its own `HOME`.
fn python_user_base() -> Option<PathBuf> {
    Some(dirs::home_dir()?.join(".local")).filter(|base| base.join("lib").is_dir())
}
