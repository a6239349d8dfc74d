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

pub use self::arguments::{absolute_argument, absolute_variable};
pub use self::denials::{Denials, NOTE_PREFIX};
pub use self::files::{Access, FileAccess, resolve_links};
pub use self::hosts::HostPattern;
pub use self::kernel::LandlockAbi;
use self::proxy::Proxy;
use self::temp_dir::TempDir;
pub use self::temp_dir::remove_stale_temp_dirs;
use crate::state::create_private_dir;

/// The first argument with which the gateway's executable becomes the supervisor.
pub const SUPERVISOR_COMMAND: &str = "sandbox-supervisor";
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
    /// Prepares a sandbox whose home and working folder are in `folder`. Nothing in `protected` is
    /// granted, whatever an entry names. Fails if the kernel cannot confine a process.
    pub fn new(
        config: &SandboxConfig,
        data_dir: &Path,
        folder: PathBuf,
        protected: &[PathBuf],
    ) -> io::Result<Sandbox> {
        let mut sandbox = Sandbox {
            abi: LandlockAbi::detect().map_err(io::Error::other)?,
            files: FileAccess::new(protected),
            scripts: Vec::new(),
            config: config.clone(),
            temp_dir: TempDir::new(data_dir)?,
            folder,
        };
        for own in [sandbox.home(), sandbox.working_folder()] {
            create_private_dir(&own)?;
            sandbox.files.allow_own(&own, Access::Full);
        }
        (sandbox.files).allow_own(&sandbox.temp_dir.folder, Access::Full);
        for (paths, access) in [(&config.write, Access::Full), (&config.read, Access::Read)] {
            for path in paths {
                if let Err(error) = path.metadata() {
                    let cause = format!("`sandbox` names {}: {error}", path.display());
                    return Err(io::Error::other(cause));
                }
                sandbox.files.allow(path, access);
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
        // Python finds what `pip install --user` installed by `HOME`.
        let python = dirs::home_dir().map(|home| ("PYTHONUSERBASE", home.join(".local")));
        let all = temp.into_iter().chain([("HOME", self.home())]);
        all.chain(python.filter(|(_, base)| base.join("lib").is_dir()))
            .map(|(name, path)| (name.into(), path.into()))
            .collect()
    }

    /// Grants the absolute paths that these arguments name: programs for reading, and all else for
    /// writing too.
    pub fn allow_arguments(&mut self, args: &[String]) {
        arguments::allow_data(&mut self.files, args);
        (self.scripts).extend(arguments::programs(args).map(Path::to_owned));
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
        let denials = Arc::new(Denials::new(server, self.files.clone()));
        let hosts = self.config.network;
        let proxy = hosts.clone().map(|hosts| Proxy::start(hosts, &denials));
        let proxy = proxy.transpose()?;
        let confinement = Confinement {
            gateway: std::process::id(),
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
        std::os::unix::process::CommandExt::arg0(&mut command, "trunkline");
        command.args([SUPERVISOR_COMMAND, server]).env_clear();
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
