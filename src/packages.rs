//! The packages of `npx` and `uvx` servers: installed once, and then started directly.
//!
//! `command` recognises such a server's command, and `Packages` gives each start its installed copy.
//! `installer` decides when to install, `npm` and `uv` know how, and `store` keeps the copies. No
//! process is started here: each is an `InstallStep`, which the caller's `StepRunner` confines.

mod command;
mod environment;
mod installer;
mod npm;
mod step;
mod store;
#[cfg(test)]
mod tests;
mod uv;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::command::PackageCommand;
use self::environment::Environment;
use self::installer::Installer;
pub use self::step::{InstallError, InstallStep, StepOutput, StepRunner};
use self::store::Store;
pub use self::store::{InstalledPackage, remove_unconfigured};

/// How long a failure is the answer, so that each start does not repeat the install.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// One server's package. All its starts get the same copy, until `invalidate`.
pub struct Packages {
    store: Store,
    attempt: Mutex<Option<Attempt>>,
}

/// An install that is under way or has ended, with the time of its end.
struct Attempt {
    key: String,
    outcome: Shared<BoxFuture<'static, (Outcome, Instant)>>,
    is_invalidated: bool,
}

type Outcome = Result<Arc<InstalledPackage>, InstallError>;

impl Packages {
    /// `folder` is absolute. Other versions of the server and other processes may use it too.
    pub fn new(folder: PathBuf) -> Packages {
        Packages {
            store: Store::new(folder),
            attempt: Mutex::default(),
        }
    }

    /// Returns the copy to start, installing it if need be. The install goes on if the caller gives
    /// up. Every user runs the result, so no user may have a say in `env` or in the files of `cwd`.
    pub async fn install(
        &self,
        command: &PackageCommand,
        env: &[(OsString, OsString)],
        cwd: &Path,
        runner: Arc<dyn StepRunner>,
    ) -> Outcome {
        let key = self.store.key(command);
        let outcome = {
            let mut attempt = self.attempt.lock();
            let previous = attempt.take_if(|attempt| {
                attempt.key != key || attempt.is_invalidated || attempt.is_due_for_retry()
            });
            let begin = || {
                let installer = Installer {
                    command: command.clone(),
                    key,
                    env: Environment::new(std::env::vars_os(), env, cwd),
                    store: self.store.clone(),
                    runner,
                };
                Attempt::begin(installer, previous)
            };
            attempt.get_or_insert_with(begin).outcome.clone()
        };
        outcome.await.0
    }

    /// Has the next start resolve an unpinned version again, or retry a failed install.
    pub fn invalidate(&self) {
        if let Some(attempt) = &mut *self.attempt.lock() {
            attempt.is_invalidated = true;
        }
    }
}

impl Attempt {
    /// Keeps the `previous` copy meanwhile, since it may be the one to start again.
    fn begin(installer: Installer, previous: Option<Attempt>) -> Attempt {
        let key = installer.key.clone();
        let task = tokio::spawn(async {
            let outcome = installer.choose_copy().await;
            drop(previous);
            (outcome, Instant::now())
        });
        let outcome = task.map(|ended| {
            ended.unwrap_or_else(|error| (Err(std::io::Error::from(error).into()), Instant::now()))
        });
        Attempt {
            key,
            outcome: outcome.boxed().shared(),
            is_invalidated: false,
        }
    }

    fn is_due_for_retry(&self) -> bool {
        let outcome = self.outcome.clone().now_or_never();
        matches!(outcome, Some((Err(_), ended)) if ended.elapsed() >= RETRY_AFTER)
    }
}
