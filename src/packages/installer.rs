//! Choosing between the installed copy and a new one, so that a slow registry holds up no start for long.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::command::{Manager, PackageCommand};
use super::environment::Environment;
use super::step::{InstallError, StepRunner};
use super::store::{InstalledPackage, Store};
use super::{Outcome, npm, uv};

/// How long a start that has a copy waits for the registry to name its versions, and then for a newer
/// one to be installed. After that the update goes on, for the next restart or `reconnect`.
const RESOLVE_WAIT: Duration = Duration::from_secs(5);
const UPDATE_WAIT: Duration = Duration::from_secs(20);
const RESOLVE_LIMIT: Duration = Duration::from_secs(60);
/// Long enough to compile a native module.
const INSTALL_LIMIT: Duration = Duration::from_secs(15 * 60);
const LOCK_POLL: Duration = Duration::from_millis(100);

pub struct Installer {
    pub command: PackageCommand,
    pub key: String,
    pub env: Environment,
    pub store: Store,
    pub runner: Arc<dyn StepRunner>,
}

impl Installer {
    pub async fn choose_copy(self) -> Outcome {
        match self.newest().await? {
            None => self.limited(INSTALL_LIMIT, self.install(None)).await,
            Some(installed) if self.command.is_pinned() => Ok(installed),
            Some(installed) => Ok(self.updated(installed).await),
        }
    }

    /// Returns a newer copy if one can be had promptly, and otherwise the installed one.
    async fn updated(self, installed: Arc<InstalledPackage>) -> Arc<InstalledPackage> {
        let (resolved, has_resolved) = oneshot::channel();
        let old = installed.clone();
        let update = tokio::spawn(async move {
            let is_current = self.limited(RESOLVE_LIMIT, self.is_current(&old)).await?;
            let _ = resolved.send(());
            if is_current {
                return Ok(old);
            }
            self.limited(INSTALL_LIMIT, self.install(Some(&old))).await
        });
        let waited = async {
            let _ = timeout(RESOLVE_WAIT, has_resolved).await.ok()?;
            timeout(UPDATE_WAIT, update).await.ok()?.ok()
        };
        let cause = match waited.await {
            Some(Ok(copy)) => return copy,
            Some(Err(error)) => error.to_string(),
            None => "the registry or the install is slow".to_owned(),
        };
        tracing::warn!(
            package = installed.name,
            version = installed.version,
            cause,
            "could not update a package, so the installed version starts"
        );
        installed
    }

    async fn is_current(&self, copy: &InstalledPackage) -> Result<bool, InstallError> {
        let wanted = match self.command.manager {
            Manager::Npm => npm::resolve(self, copy).await?,
            Manager::Uv => uv::resolve(self, copy).await?,
        };
        Ok(!wanted.is_empty() && wanted.iter().all(|release| copy.releases.contains(release)))
    }

    async fn install(&self, old: Option<&InstalledPackage>) -> Outcome {
        let store = self.store.clone();
        let draft = blocking(move || store.draft()).await?;
        let _installing = loop {
            match self.store.try_lock_installs()? {
                Some(lock) => break lock,
                None => sleep(LOCK_POLL).await,
            }
        };
        // Whoever had the lock may have installed it.
        if let Some(copy) = self.newest().await?
            && old.is_none_or(|old| old.folder != copy.folder)
        {
            return Ok(copy);
        }
        tracing::info!(package = self.command.package.spec, "installing a package");
        let contents = match self.command.manager {
            Manager::Npm => npm::install(self, &draft).await?,
            Manager::Uv => uv::install(self, &draft).await?,
        };
        let key = self.key.clone();
        let copy = blocking(move || draft.finish(key, contents)).await?;
        tracing::info!(
            package = copy.name,
            version = copy.version,
            "installed a package"
        );
        Ok(Arc::new(copy))
    }

    async fn newest(&self) -> io::Result<Option<Arc<InstalledPackage>>> {
        let (store, key) = (self.store.clone(), self.key.clone());
        Ok(blocking(move || store.newest(&key)).await?.map(Arc::new))
    }

    async fn limited<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, InstallError>>,
    ) -> Result<T, InstallError> {
        timeout(limit, work)
            .await
            .map_err(|_| InstallError::TimedOut {
                package: self.command.package.spec.clone(),
                limit,
            })?
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
