//! What all instances of a server have in common: its settings, and the gateway's services.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use itertools::chain;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio_util::task::TaskTracker;

use super::drain::Drain;
use super::services::ConfigServices;
use super::time_limits::TimeLimits;
use crate::catalog::{Catalog, Listing, ServerId};
use crate::cluster::Cluster;
use crate::config::{Isolation, ProcessConfig, ServerConfig, TransportConfig};
use crate::credentials::{CredentialError, ServerCredentials};
use crate::identity::Principal;
use crate::notifications::Hub;
use crate::outbound::error::UpstreamError;
use crate::outbound::memory::ProcessMemory;
use crate::outbound::process::Launcher;
use crate::outbound::transport::Tap;
use crate::protocol::ClientCapabilities;
use crate::state::{Vault, digest};
use crate::telemetry::{Mask, Metrics};

const RECENT_LISTINGS: usize = 16;

/// A server's settings and services, shared by all of its instances.
pub struct ServerContext {
    pub id: ServerId,
    pub name: Arc<str>,
    pub config: ServerConfig,
    /// The capabilities of clients that this server may learn of and use.
    pub features: ClientCapabilities,
    /// Whether each process has its user's folders, from `${userDir}` or its sandbox. No user can then
    /// take over the process that read the baseline, and no user's can serve as the baseline.
    pub has_user_folders: bool,
    pub launcher: Launcher,
    pub credentials: Arc<ServerCredentials>,
    /// The latest listings obtained with users' own credentials, so that users with equal listings
    /// share one.
    recent: Mutex<VecDeque<Weak<Listing>>>,
    /// Records all traffic. Only a `Probe` sets it.
    pub tap: Option<Arc<Tap>>,
    pub(super) services: Arc<ConfigServices>,
    pub drain: Drain,
}

impl ServerContext {
    pub fn new(id: ServerId, config: ServerConfig, services: Arc<ConfigServices>) -> ServerContext {
        let named = config.client_features;
        let features = ClientCapabilities::EXTENSIONS
            | ClientCapabilities::ELICITATION.only_if(named.elicitation)
            | ClientCapabilities::ALL_SAMPLING.only_if(named.sampling)
            | ClientCapabilities::ROOTS.only_if(named.roots);
        let has_user_folders = config.process().is_some_and(ProcessConfig::uses_user_dir)
            || config.is_sandboxed() && config.isolation != Isolation::Shared;
        ServerContext {
            credentials: Arc::new(ServerCredentials::new(
                &config,
                services.shared.credentials.clone(),
            )),
            recent: Mutex::default(),
            id,
            launcher: Launcher::new(&config.name, services.shared.sandboxes.clone()),
            name: config.name.as_str().into(),
            config,
            features,
            has_user_folders,
            tap: None,
            services,
            drain: Drain::default(),
        }
    }

    /// The same server with other settings, for `doctor` to try.
    pub fn with_config(&self, config: ServerConfig) -> ServerContext {
        ServerContext::new(self.id, config, self.services.clone())
    }

    pub fn mask(&self) -> &Arc<Mask> {
        &self.services.mask
    }

    pub fn catalog(&self) -> &Catalog {
        &self.services.catalog
    }

    pub fn baseline(&self) -> Option<Arc<Listing>> {
        self.catalog().baseline(self.id)
    }

    /// The listing that this user or session is shown.
    pub fn listing_for(&self, principal: &Principal) -> Option<Arc<Listing>> {
        self.catalog().listing(self.id, principal)
    }

    pub fn hub(&self) -> &Hub {
        &self.services.shared.hub
    }

    pub fn metrics(&self) -> &Metrics {
        &self.services.shared.metrics
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.services.shared.cluster.get()
    }

    pub fn vault(&self) -> &Vault {
        &self.services.shared.vault
    }

    pub fn process_memory(&self) -> Option<Arc<ProcessMemory>> {
        self.services.shared.process_memory.clone()
    }

    /// The work that must finish before the gateway exits.
    pub fn cleanup(&self) -> &TaskTracker {
        &self.services.shared.cleanup
    }

    pub fn is_shutting_down(&self) -> bool {
        self.services.shared.stop.is_cancelled()
    }

    pub fn has_users(&self) -> bool {
        self.services.has_users
    }

    /// Whether a reload has replaced or removed the server. If so, its name in metrics and in the
    /// store belongs to its successor.
    pub fn is_retired(&self) -> bool {
        self.drain.begun.is_cancelled()
    }

    pub fn time_limits(&self) -> TimeLimits {
        TimeLimits {
            inactivity: self.config.timeout,
            total: self.config.max_duration,
        }
    }

    pub fn is_process(&self) -> bool {
        matches!(self.config.transport, TransportConfig::Process(_))
    }

    /// The key of the stored baseline, which changes with anything that could change the listing.
    pub fn listing_key(&self) -> String {
        let settings = [self.config.name.clone(), self.features.0.to_string()];
        let transport = transport_settings(&self.config);
        hex::encode(digest(settings.iter().chain(&transport)))
    }

    pub fn recent_listings(&self) -> Vec<Arc<Listing>> {
        let recent = self.recent.lock();
        recent.iter().filter_map(Weak::upgrade).collect()
    }

    /// Adds a listing to the recent ones, and returns whether it is new.
    pub fn note_listing(&self, listing: &Arc<Listing>) -> bool {
        let (mut recent, listing) = (self.recent.lock(), Arc::downgrade(listing));
        let is_new = !recent.iter().any(|known| known.ptr_eq(&listing));
        if is_new {
            recent.truncate(RECENT_LISTINGS - 1);
            recent.push_front(listing);
        }
        is_new
    }

    /// Masks and shortens a server's text, for a log line or an error.
    pub fn masked_excerpt(&self, text: &str) -> String {
        self.mask().excerpt(text)
    }

    pub(in crate::outbound) fn credential_error(&self, error: CredentialError) -> UpstreamError {
        UpstreamError::from_credential(self.mask(), error)
    }
}

/// Every setting that says how the server is reached.
fn transport_settings(config: &ServerConfig) -> Vec<String> {
    match &config.transport {
        TransportConfig::Process(process) => {
            let start = [process.command.clone(), process.cwd.display().to_string()];
            let env = process.env.iter();
            let env = env.map(|(name, value)| format!("{name}={}", value.expose_secret()));
            chain!(start, process.args.clone(), env).collect()
        }
        TransportConfig::Remote(remote) => {
            let headers = remote.headers.iter();
            let headers =
                headers.map(|(name, value)| format!("{name}: {}", value.as_bytes().escape_ascii()));
            headers.chain([remote.url.to_string()]).collect()
        }
    }
}
