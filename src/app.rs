//! Builds a running gateway from a configuration, reloads it, and shuts it down.

mod admin_runtime;
mod copy_state;
mod descriptors;
mod doctor;
mod files;
mod generation;
mod reload;
mod replica;
mod retention;
mod serve;
mod services;
mod sign_in;
mod signals;
mod stdio;
mod why;

pub use copy_state::copy_state;
pub use descriptors::raise_descriptor_limit;
pub use doctor::{DoctorRun, doctor};
pub use files::ConfigFiles;
pub use serve::serve;
pub use services::{DATABASE, open_store};
pub use stdio::{bridge, stdio};
pub use why::why;

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{OptionFuture, TryFutureExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::config::{Config, ServerConfig, TransportConfig};
use crate::gateway::Gateway;
use crate::inbound::Edge;
use crate::net;
use crate::output::Output;
use crate::telemetry::traces;
use replica::Replica;
use signals::Signals;

/// How long running calls may take to finish. With the clean-up and the audit's last lines, this
/// fits the 30 seconds that Kubernetes allows by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(4);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(29_500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const DISK_SWEEP_INTERVAL: Duration = Duration::from_secs(300);

/// A failure to start or reload: what could not be done, and why.
#[derive(Debug, thiserror::Error)]
#[error("{what}: {cause}")]
pub struct StartError {
    what: String,
    cause: String,
}

/// Returns a function for `map_err` that makes its error the cause of a `StartError`.
fn start_error<E: ToString>(what: impl Into<String>) -> impl FnOnce(E) -> StartError {
    |cause| StartError {
        what: what.into(),
        cause: cause.to_string(),
    }
}

/// How the process serves clients: over HTTP, on stdio, or as a stdio bridge to one remote server.
#[derive(Clone, Copy, PartialEq)]
enum RunMode {
    Listener,
    Stdio,
    Bridge,
}

impl RunMode {
    fn adapt(self, config: &mut Config) {
        if self != RunMode::Listener {
            // Whoever started this process is its one user.
            config.auth = None;
        }
    }
}

/// The running process's state.
struct App {
    mode: RunMode,
    /// The edge of the active configuration.
    edge: Arc<Edge>,
    /// Tracks clients' connections and calls, which shutdown waits for.
    running: TaskTracker,
    replica: Option<Replica>,
}

/// Marks the process as not dumpable. Otherwise, processes of the same user could read its
/// environment and memory.
fn protect_process() -> Result<(), StartError> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
        .map_err(start_error("cannot protect the process"))?;
    Ok(())
}

impl App {
    async fn start(mut config: Config, mode: RunMode) -> Result<App, StartError> {
        protect_process()?;
        mode.adapt(&mut config);
        if config.servers.iter().any(is_reached_over_tls) {
            // Load the root certificates while the store is being opened.
            tokio::spawn(net::prepare_tls());
        }
        let gateway = generation::start(config, mode, None).await?;
        gateway.make_latest();
        let edge = Edge::new(gateway.clone()).await;
        if gateway.shared.store.is_shared() {
            tokio::spawn(gateway.clone().follow_store());
        }
        tokio::spawn(sweep_disk(gateway.watch_latest()));
        Ok(App {
            mode,
            edge,
            running: TaskTracker::new(),
            replica: None,
        })
    }

    /// Lets running calls finish, unless another signal comes, and then ends every server.
    async fn shut_down(self, signals: &mut Signals) {
        let (gateway, shared) = (&self.edge.gateway, &self.edge.gateway.shared);
        tracing::info!(running = shared.metrics.in_flight.get(), "draining");
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        self.running.close();
        let stop_accepting = || {
            gateway.draining.cancel();
            self.edge.fail_pending_inputs();
        };
        let drained = async {
            if let Some(replica) = &self.replica {
                replica.drain(&self.edge, &self.running).await;
            }
            stop_accepting();
            self.running.wait().await;
        };
        tokio::select! {
            _ = timeout(DRAIN_TIMEOUT, drained) => {}
            () = signals.until_stop() => {}
        }
        stop_accepting();
        // Calls that are still running fail now, and say so to their clients.
        shared.stop.cancel();
        shared.cleanup.close();
        let ended = async {
            let _ = timeout(CLEANUP_TIMEOUT / 4, self.running.wait()).await;
            let closed = OptionFuture::from(self.replica.as_ref().map(Replica::close));
            tokio::join!(closed, shared.cleanup.wait(), traces::finish());
        };
        let _ = timeout(CLEANUP_TIMEOUT, ended).await;
        if let Some(audit) = &gateway.audit {
            audit.flush((deadline - Instant::now()).min(CLEANUP_TIMEOUT / 4));
        }
        tracing::info!("stopped");
    }
}

fn is_reached_over_tls(server: &ServerConfig) -> bool {
    matches!(&server.transport, TransportConfig::Remote(remote) if matches!(remote.url.scheme(), "https" | "wss"))
}

/// Periodically removes expired state and spills. It has its own task, since a bucket that hangs
/// can block it.
async fn sweep_disk(latest: watch::Receiver<Weak<Gateway>>) -> Option<()> {
    loop {
        let gateway = latest.borrow().upgrade()?;
        let (store, output) = (gateway.shared.store.clone(), gateway.output().cloned());
        drop(gateway);
        let spills = OptionFuture::from(output.as_ref().map(Output::sweep));
        let state = (store.remove_expired())
            .map_err(|error| error.log("expired state could not be removed"));
        let _ = tokio::join!(state, spills);
        drop(output);
        sleep(DISK_SWEEP_INTERVAL).await;
    }
}
