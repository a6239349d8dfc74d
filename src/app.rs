//! Wiring: from a configuration to a running gateway, and down again.

mod serve;
mod signals;
mod stdio;

pub use serve::serve;
pub use stdio::{bridge, stdio};

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{interval, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::{Catalog, Layout};
use crate::config::Config;
use crate::gateway::Gateway;
use crate::inbound::Edge;
use crate::notices::Hub;
use crate::outbound::Services;
use crate::output::Output;
use crate::spool::Spool;
use crate::state::{Sealer, Store, create_private_dir, generated_secret};
use crate::telemetry::{Mask, Metrics};
use signals::Signals;

/// With the ending of processes, this fits the 30 seconds that Kubernetes allows by default.
const DRAIN: Duration = Duration::from_secs(25);
const CLEANUP: Duration = Duration::from_secs(4);
const SWEEP_EVERY: Duration = Duration::from_secs(30);
const SWEEP_DISK_EVERY: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
#[error("{what}: {cause}")]
pub struct StartError {
    what: String,
    cause: String,
}

fn because<E: ToString>(what: impl Into<String>) -> impl FnOnce(E) -> StartError {
    |cause| StartError {
        what: what.into(),
        cause: cause.to_string(),
    }
}

struct App {
    edge: Arc<Edge>,
    /// Clients' connections and calls.
    running: TaskTracker,
}

impl App {
    async fn start(config: &Config, spills: bool) -> Result<App, StartError> {
        let data_dir = &config.data_dir;
        let unusable = || format!("cannot use the data folder {}", data_dir.display());
        let spool_dir = data_dir.join("spool");
        create_private_dir(&spool_dir).map_err(because(unusable()))?;
        let secrets = match &config.secrets[..] {
            [] => vec![generated_secret(data_dir).map_err(because(unusable()))?],
            configured => configured.to_vec(),
        };
        let sealer =
            Sealer::new(&secrets).map_err(because("cannot derive keys from the secret"))?;
        let database = data_dir.join("state.db");
        let store = Store::open(&database)
            .map_err(because(format!("cannot open {}", database.display())))?;
        let output = spills
            .then(|| Output::open(&config.output, data_dir))
            .transpose()
            .map_err(because(unusable()))?;
        let metrics = Metrics::new().map_err(because("cannot set up the metrics"))?;
        let services = Arc::new(Services {
            catalog: Catalog::new(Layout::new(config, spills)),
            hub: Hub::new(metrics.dropped_messages.clone()),
            metrics,
            store,
            spool: Spool::new(spool_dir),
            mask: Mask::new(&config.sensitive),
            data_dir: data_dir.clone(),
            has_users: config.auth.is_some(),
            stop: CancellationToken::new(),
            cleanup: TaskTracker::new(),
        });
        let edge = Edge::new(Gateway::start(config, services, sealer, output).await).await;
        tokio::spawn(keep_house(edge.clone()));
        Ok(App {
            edge,
            running: TaskTracker::new(),
        })
    }

    /// Lets running calls finish, unless another signal comes, and then ends every server.
    async fn shut_down(self, signals: &mut Signals) {
        let (gateway, services) = (&self.edge.gateway, &self.edge.gateway.services);
        tracing::info!(running = services.metrics.in_flight.get(), "draining");
        gateway.draining.cancel();
        self.edge.drop_open_questions();
        self.running.close();
        tokio::select! {
            _ = timeout(DRAIN, self.running.wait()) => {}
            () = signals.next() => {}
        }
        // Calls that are still running fail now, and say so to their clients.
        services.stop.cancel();
        services.cleanup.close();
        let ended = async {
            let _ = timeout(CLEANUP / 4, self.running.wait()).await;
            services.cleanup.wait().await;
        };
        let _ = timeout(CLEANUP, ended).await;
        tracing::info!("stopped");
    }
}

async fn keep_house(edge: Arc<Edge>) {
    let (mut memory, mut disk) = (interval(SWEEP_EVERY), interval(SWEEP_DISK_EVERY));
    loop {
        tokio::select! {
            _ = memory.tick() => edge.sweep(),
            _ = disk.tick() => {
                if let Err(error) = edge.gateway.services.store.remove_expired().await {
                    tracing::warn!(cause = error.to_string(), "expired state could not be removed");
                }
                if let Some(output) = edge.gateway.output() {
                    output.sweep().await;
                }
            }
        }
    }
}
