//! Running npm and uv in a sandbox, since a package's install scripts are its own code.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::AsyncReadExt;

use super::child::ChildProcess;
use super::sandboxes::{SandboxOwner, Sandboxes};
use super::stderr::StderrTail;
use crate::packages::{InstallStep, StepOutput, StepRunner};
use crate::sandbox::{Access, SandboxConfig};
use crate::telemetry::Mask;

const MAX_STDOUT: u64 = 1 << 20;

/// Runs the steps of one server's install. They may reach any host, since the entry's `network`
/// does not list the registry.
pub struct ConfinedInstaller {
    pub server: Arc<str>,
    pub sandboxes: Arc<Sandboxes>,
    pub mask: Arc<Mask>,
}

#[async_trait]
impl StepRunner for ConfinedInstaller {
    async fn run(&self, mut step: InstallStep) -> io::Result<StepOutput> {
        let (server, defaults) = (&*self.server, SandboxConfig::default());
        let mut sandbox = self
            .sandboxes
            .create(&defaults, SandboxOwner::Installer, server)?;
        let packages = self.sandboxes.packages_dir(server);
        for (paths, access) in [(&step.write, Access::Full), (&step.read, Access::Read)] {
            for path in paths {
                if path.starts_with(&packages) {
                    sandbox.files.allow_own(path, access);
                } else {
                    sandbox.files.allow(path, access);
                }
            }
        }
        step.env.splice(..0, sandbox.variables());
        let args: Vec<_> = step
            .args
            .iter()
            .map(|arg| arg.display().to_string())
            .collect();
        let program = step.program.to_string_lossy();
        let (mut command, running) = sandbox.command(server, &program, &args, &step.env)?;
        command.current_dir(&step.cwd);
        let (mut process, (_, stdout, stderr)) = ChildProcess::spawn(command, Some(running))?;
        let (tail, mut output) = (StderrTail::of(&process), Vec::new());
        let read = async { stdout.take(MAX_STDOUT).read_to_end(&mut output).await };
        let drain = tail.drain(stderr, server, &self.mask);
        let (status, read, ()) = tokio::join!(process.exited(), read, drain);
        read?;
        Ok(StepOutput {
            status: status?,
            stdout: String::from_utf8_lossy(&output).into_owned(),
            stderr: tail.as_clause(&self.mask).trim_start_matches("; ").into(),
        })
    }
}
