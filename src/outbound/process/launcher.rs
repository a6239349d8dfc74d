//! The one place where a server's processes are started.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::child::{ChildProcess, Pipes};
use super::install::ConfinedInstaller;
use super::sandboxes::{SandboxOwner, Sandboxes};
use super::spec::SpawnSpec;
use crate::config::{ProcessConfig, USER_DIR};
use crate::packages::{InstallError, InstalledPackage, PackageCommand, Packages};
use crate::sandbox::{Access, LandlockAbi};
use crate::state::create_private_dir;
use crate::telemetry::Mask;

/// Why a process was not started.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("its working folder {0} does not exist")]
    NoFolder(String),
    #[error("its command `{0}` was not found")]
    NoCommand(String),
    #[error("its command `{0}` could not be started: {1}")]
    NotStartable(String, io::Error),
    #[error("it cannot be confined: {0}")]
    Sandbox(String),
    #[error("its package could not be installed: {0}")]
    Install(InstallError),
}

/// Starts one server's processes, from its installed package if it has one.
pub struct Launcher {
    server: Arc<str>,
    pub sandboxes: Arc<Sandboxes>,
    packages: Packages,
    /// The name and version of the package that was last started.
    package: Mutex<Option<String>>,
}

impl Launcher {
    pub fn new(server: &str, sandboxes: Arc<Sandboxes>) -> Launcher {
        Launcher {
            server: server.into(),
            packages: Packages::new(sandboxes.packages_dir(server)),
            sandboxes,
            package: Mutex::default(),
        }
    }

    pub fn package(&self) -> Option<String> {
        self.package.lock().clone()
    }

    /// Has the next start look for a newer version of an unpinned package.
    pub fn resolve_again(&self) {
        self.packages.invalidate();
    }

    /// Starts a process for `user`, with `token` as one more variable.
    pub async fn launch(
        &self,
        config: &ProcessConfig,
        user: Option<&str>,
        token: Option<(String, String)>,
        mask: &Arc<Mask>,
    ) -> Result<(ChildProcess, Pipes), LaunchError> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => LaunchError::NoCommand(config.command.clone()),
            _ => LaunchError::NotStartable(config.command.clone(), error),
        };
        let user_dir =
            (config.uses_user_dir()).then(|| self.sandboxes.user_dir(user, &self.server));
        if let Some(folder) = &user_dir {
            create_private_dir(folder).map_err(failed)?;
        }
        let mut spec = SpawnSpec::new(config, user_dir);
        if !spec.cwd.is_dir() {
            return Err(LaunchError::NoFolder(spec.cwd.display().to_string()));
        }
        spec.env.extend(token);
        let Some(settings) = &config.sandbox else {
            return ChildProcess::spawn(spec.command(), None).map_err(failed);
        };

        LandlockAbi::detect().map_err(LaunchError::Sandbox)?;
        let package = self.install(config, mask).await?;
        let owner = user.map_or(SandboxOwner::Shared, SandboxOwner::User);
        let sandbox = self.sandboxes.create(settings, owner, &self.server);
        let mut sandbox = sandbox.map_err(|error| LaunchError::Sandbox(error.to_string()))?;
        if let Some((package, own_args)) = &package {
            spec.use_package(package, *own_args);
            sandbox.files.allow_own(&package.folder, Access::Read);
            if let Some(runtime) = &package.runtime {
                sandbox.files.allow(runtime, Access::Read);
            }
            *self.package.lock() = Some(format!("{} {}", package.name, package.version));
        }
        let (command, running) = spec
            .confined_command(&self.server, sandbox)
            .map_err(failed)?;
        let (mut process, pipes) = ChildProcess::spawn(command, Some(running)).map_err(failed)?;
        process.package = package.map(|(package, _)| package);
        Ok((process, pipes))
    }

    /// Installs the package of an `npx` or `uvx` entry, and returns it with the number of arguments
    /// that are the server's own. All users run it, so nothing of one user's has a part in this.
    async fn install(
        &self,
        config: &ProcessConfig,
        mask: &Arc<Mask>,
    ) -> Result<Option<(Arc<InstalledPackage>, usize)>, LaunchError> {
        let is_users_cwd = config.cwd.to_string_lossy().contains(USER_DIR)
            || self.sandboxes.is_writable(&config.cwd);
        let cwd = if is_users_cwd {
            "/".as_ref()
        } else {
            &*config.cwd
        };
        let command = PackageCommand::parse(&config.command, &config.args);
        let Some(command) = command.filter(|command| !command.is_local(cwd)) else {
            return Ok(None);
        };
        let env = config
            .env
            .iter()
            .map(|(name, value)| (name, value.expose_secret()));
        let env = env.filter(|(_, value)| !value.contains(USER_DIR));
        let env: Vec<_> = env
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let runner = Arc::new(ConfinedInstaller {
            server: self.server.clone(),
            sandboxes: self.sandboxes.clone(),
            mask: mask.clone(),
        });
        match self.packages.install(&command, &env, cwd, runner).await {
            Ok(package) => Ok(Some((package, command.args().len()))),
            Err(InstallError::NotFound(name)) => {
                Err(LaunchError::NoCommand(name.display().to_string()))
            }
            Err(error) => Err(LaunchError::Install(error)),
        }
    }
}
