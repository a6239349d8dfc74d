//! What the process shares, and what each configuration adds to that.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::auth::Provider;
use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::credentials::Credentials;
use crate::notifications::Hub;
use crate::outbound::memory::ProcessMemory;
use crate::outbound::process::Sandboxes;
use crate::spool::Spool;
use crate::state::{Store, Vault};
use crate::telemetry::{Mask, Metrics};

/// The services that last as long as the process, through every reload.
pub struct ProcessServices {
    pub hub: Arc<Hub>,
    pub metrics: Arc<Metrics>,
    pub store: Store,
    /// Set on a replica, before its first request.
    pub cluster: OnceLock<Arc<Cluster>>,
    pub vault: Vault,
    /// The provider of `auth.login` in the configuration that is in force now.
    pub provider: Arc<ArcSwapOption<Provider>>,
    pub credentials: Arc<Credentials>,
    pub spool: Spool,
    pub sandboxes: Arc<Sandboxes>,
    pub process_memory: Option<Arc<ProcessMemory>>,
    /// Cancelled at shutdown, which ends every instance.
    pub stop: CancellationToken,
    /// The work that must finish before the gateway exits, such as ending processes.
    pub cleanup: TaskTracker,
}

impl ProcessServices {
    pub fn new(config: &Config, vault: Vault, spool: Spool, metrics: Metrics) -> ProcessServices {
        let (provider, cleanup) = (Arc::default(), TaskTracker::new());
        ProcessServices {
            credentials: Credentials::new(vault.clone(), Arc::clone(&provider), cleanup.clone()),
            cluster: OnceLock::new(),
            hub: Hub::new(metrics.dropped_messages.clone()),
            metrics: Arc::new(metrics),
            store: vault.store.clone(),
            vault,
            provider,
            spool,
            sandboxes: Sandboxes::new(config),
            process_memory: ProcessMemory::new(Path::new("/")).map(Arc::new),
            stop: CancellationToken::new(),
            cleanup,
        }
    }
}

/// The services of one configuration. A server keeps those with which it was started.
pub struct ConfigServices {
    pub shared: Arc<ProcessServices>,
    pub catalog: Arc<Catalog>,
    pub mask: Arc<Mask>,
    /// Whether there is `auth`, and so more than one user.
    pub has_users: bool,
}

impl ConfigServices {
    pub fn new(
        config: &Config,
        shared: Arc<ProcessServices>,
        catalog: Catalog,
    ) -> Arc<ConfigServices> {
        Arc::new(ConfigServices {
            shared,
            catalog: Arc::new(catalog),
            mask: Arc::new(Mask::new(&config.sensitive)),
            has_users: config.auth.is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Layout;
    use crate::state::Sealer;

    impl ConfigServices {
        /// Services whose store is in `folder`.
        pub fn in_folder(config: &Config, folder: &tempfile::TempDir) -> Arc<ConfigServices> {
            let store = Store::open(&folder.path().join("state.db")).unwrap();
            let vault = Vault::new(store, Sealer::new(&["secret".into()]).unwrap());
            let (spool, metrics) = (Spool::new(folder.path().into()), Metrics::new().unwrap());
            let shared = Arc::new(ProcessServices::new(config, vault, spool, metrics));
            ConfigServices::new(config, shared, Catalog::new(Layout::new(config, true)))
        }
    }
}
