//! One run of npm or uv, and the ways in which an install fails.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use itertools::Itertools;

/// A process to run in a sandbox. It has no `Debug`, since `env` may hold a registry's token.
#[derive(Clone, Default)]
pub struct InstallStep {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// The whole environment, but for `HOME` and `TMPDIR`. Of two entries with one name, the later
    /// counts.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    /// Files and folders, all of which exist, that it may read and run.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

pub struct StepOutput {
    pub status: ExitStatus,
    pub stdout: String,
    /// The end of it, with secrets masked: errors and the log quote it.
    pub stderr: String,
}

#[async_trait]
pub trait StepRunner: Send + Sync {
    /// Runs a step to its end. None of its processes may outlast the future, even a dropped one.
    async fn run(&self, step: InstallStep) -> io::Result<StepOutput>;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum InstallError {
    #[error("`{0}` was not found")]
    NotFound(PathBuf),
    #[error("`{program}` could not be started: {cause}")]
    NotStarted {
        program: PathBuf,
        cause: Arc<io::Error>,
    },
    #[error("`{command}` failed ({status}): {stderr}")]
    Failed {
        command: String,
        status: ExitStatus,
        stderr: String,
    },
    #[error("installing {package} took more than {}", humantime::format_duration(*limit))]
    TimedOut { package: String, limit: Duration },
    #[error("{package} has no program `{program}`; {advice}")]
    NoProgram {
        package: String,
        program: String,
        advice: &'static str,
    },
    #[error("the package's files could not be stored or read: {0}")]
    Files(Arc<io::Error>),
}

impl From<io::Error> for InstallError {
    fn from(error: io::Error) -> InstallError {
        InstallError::Files(Arc::new(error))
    }
}

impl InstallStep {
    pub(super) fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> InstallStep {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env
            .retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.env.push((name.into(), value.into()));
    }

    /// Lets the step read those of `paths` that exist.
    pub(super) fn allow(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.read
            .extend(paths.into_iter().filter(|path| path.exists()));
    }

    /// Returns its stdout, if it succeeds.
    pub(super) async fn run(self, runner: &dyn StepRunner) -> Result<String, InstallError> {
        let program = self.program.clone();
        let command = std::iter::once(program.file_name().unwrap_or_default())
            .chain(self.args.iter().map(OsString::as_os_str))
            .map(|word| word.to_string_lossy())
            .take_while(|word| !word.starts_with('-'))
            .join(" ");
        let output = runner
            .run(self)
            .await
            .map_err(|cause| InstallError::NotStarted {
                program,
                cause: Arc::new(cause),
            })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(InstallError::Failed {
            command,
            status: output.status,
            stderr: output.stderr.split_whitespace().join(" "),
        })
    }
}
