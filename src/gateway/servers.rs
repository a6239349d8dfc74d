//! The servers of one configuration: those that it takes over from the last, and those that it starts.

mod candidate;

pub use candidate::Candidate;

use std::ops::Index;
use std::sync::{Arc, Weak};
use std::time::Duration;

use derive_more::Deref;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::call::Caller;
use crate::catalog::{Catalog, EndpointId, Layout, ServerId, View};
use crate::cluster::ReplicaId;
use crate::config::{Config, ServerConfig};
use crate::outbound::{ConfigServices, Server, ServerContext, ServerState};
use crate::telemetry::Mask;

/// How long after start-up a list waits for servers that have yet to answer.
const STARTUP_WAIT: Duration = Duration::from_secs(4);

/// The running servers. It dereferences to a slice in the order of the configuration; after a
/// reload, a server's id is not its index in that slice.
#[derive(Deref)]
pub struct Servers {
    services: Arc<ConfigServices>,
    #[deref(forward)]
    in_order: Vec<Arc<Server>>,
    /// Each server's index in `in_order`, by id.
    indexes: Vec<Option<usize>>,
    /// The new versions of the servers that still run an earlier entry.
    candidates: Vec<Arc<Candidate>>,
    /// When lists stop waiting for servers that are still starting.
    startup_deadline: Instant,
    /// Replaced and removed servers, whose ids stay reserved until their last call has ended. The
    /// `Servers` of all configurations share this and `candidate_changed`.
    retired: Arc<Mutex<Vec<RetiredServer>>>,
    pub(super) candidate_changed: Arc<Notify>,
}

type RetiredServer = (ServerId, Weak<ServerContext>);

impl Servers {
    /// Starts the configured servers, except those that can be taken over from `earlier`.
    pub async fn start(
        config: &Config,
        services: &Arc<ConfigServices>,
        earlier: Option<&Servers>,
    ) -> Servers {
        let layout = services.catalog.layout();
        let ids = layout.server_ids();
        let start = async |(&id, entry): (&ServerId, &ServerConfig)| {
            let Some(kept) = earlier.and_then(|earlier| earlier.any_version(id)) else {
                return start_server(id, entry, services, earlier).await;
            };
            kept.extend_mask(&services.mask);
            if earlier.is_some_and(|earlier| earlier.get(id).is_none()) {
                // Tools may have been approved while it was a candidate.
                kept.sync_pins().await;
            }
            kept.clone()
        };
        let mut indexes = vec![None; layout.server_count()];
        for (position, id) in ids.iter().enumerate() {
            indexes[*id] = Some(position);
        }
        let first_deadline = Instant::now() + STARTUP_WAIT;
        let mut servers = Servers {
            services: services.clone(),
            startup_deadline: earlier.map_or(first_deadline, |last| last.startup_deadline),
            retired: earlier.map_or_else(Arc::default, |last| last.retired.clone()),
            candidate_changed: earlier
                .map_or_else(Arc::default, |last| last.candidate_changed.clone()),
            in_order: join_all(ids.iter().zip(&config.servers).map(start)).await,
            indexes,
            candidates: Vec::new(),
        };
        if let Some(earlier) = earlier {
            servers.start_candidates(config, earlier).await;
            servers.retire_others(earlier);
        }
        servers
    }

    async fn start_candidates(&mut self, config: &Config, earlier: &Servers) {
        let services = &self.services;
        let ids = services.catalog.layout().server_ids();
        let free = earlier.free_ids().filter(|id| !ids.contains(id));
        let outdated = (self.in_order.iter().zip(&config.servers))
            .filter(|(server, entry)| !server.config().can_reuse_instances_for(entry));
        let start = async |((old, entry), id): ((&Arc<Server>, &ServerConfig), ServerId)| {
            if let Some(waiting) = earlier.candidate_like(entry) {
                waiting.server.extend_mask(&services.mask);
                return waiting.clone();
            }
            let catalog = &services.catalog;
            catalog.reserve_servers(id.0 + 1);
            // Pins that cannot be read hold every tool, and are read again when it takes over.
            let named = [(id, &*entry.name)];
            catalog.pins.load(&services.shared.store, &named).await;
            let server = start_server(id, entry, services, Some(earlier)).await;
            let changed = earlier.candidate_changed.clone();
            Candidate::start(server, old.clone(), changed, &services.shared.stop)
        };
        self.candidates = join_all(outdated.zip(free).map(start)).await;
    }

    fn retire_others(&self, earlier: &Servers) {
        for candidate in &earlier.candidates {
            let mut waiting = self.candidates.iter();
            if !waiting.any(|other| Arc::ptr_eq(other, candidate)) {
                candidate.stop_checks();
            }
        }
        for old in earlier.iter() {
            let new = self.named(old.name());
            if let Some(new) = new.filter(|new| new.id() != old.id()) {
                new.succeed(old);
            }
        }
        for server in earlier.all_versions() {
            if self.any_version(server.id()).is_none() {
                self.retired.lock().push((server.id(), server.retire()));
            }
        }
    }

    /// Ends the tasks of each retired server that may not run at all under `next`, or whose users are
    /// known in another way. After any other change they go on, as running calls do.
    pub fn abandon_revoked_tasks(&self, current: &Config, next: &Config) {
        let retired = self.retired.lock();
        for old in retired.iter().filter_map(|(_, old)| old.upgrade()) {
            let entry = next.servers.iter().find(|entry| *entry.name == *old.name);
            let is_wanted =
                |entry: &ServerConfig| entry.may_start() && entry.auth == old.config.auth;
            if !(entry.is_some_and(is_wanted) && has_same_rules(current, next)) {
                old.drain.tasks_abandoned.cancel();
            }
        }
    }

    /// This replica's id, if it is one of several.
    pub fn replica(&self) -> Option<ReplicaId> {
        Some(self.services.shared.cluster.get()?.id())
    }

    pub fn catalog(&self) -> &Catalog {
        &self.services.catalog
    }

    pub fn mask(&self) -> &Mask {
        &self.services.mask
    }

    pub fn layout(&self) -> &Layout {
        self.catalog().layout()
    }

    /// What the caller sees of these servers.
    pub fn view(&self, caller: &Caller) -> Arc<View> {
        self.catalog()
            .view(caller.endpoint, &caller.principal, &caller.identity)
    }

    /// The servers that an endpoint offers.
    pub fn at(&self, endpoint: EndpointId) -> impl Iterator<Item = &Arc<Server>> {
        let ids = self.layout().endpoint(endpoint).servers.iter();
        ids.map(|server| &self[*server])
    }

    pub fn startup_deadline(&self) -> Instant {
        self.startup_deadline
    }

    /// Waits, only just after start-up, for the servers that have no listing for the caller yet.
    pub async fn wait_for_listings(&self, caller: &Caller) {
        if Instant::now() < self.startup_deadline {
            let is_unlisted =
                |server: &&Arc<Server>| self.catalog().baseline(server.id()).is_none();
            let unlisted = self.at(caller.endpoint).filter(is_unlisted);
            let settled = join_all(unlisted.map(|server| server.until_settled()));
            let _ = timeout_at(self.startup_deadline, settled).await;
        }
        self.load_user_listings(caller).await;
    }

    /// Loads the listings of the servers to which the caller has connected.
    pub async fn load_user_listings(&self, caller: &Caller) {
        let (policy, principal) = (self.layout().policy(), &caller.principal);
        let uncached = self.at(caller.endpoint).filter(|server| {
            server.is_user_uncached(&principal.user)
                && policy.may_see(Some(&caller.identity), server.name())
        });
        join_all(uncached.map(|server| server.load_user_listing(principal))).await;
    }

    /// The ids for the servers of the next configuration. One that can go on running keeps its
    /// own, and any other gets one that nothing refers to any more.
    pub fn ids_for(&self, current: &Config, next: &Config) -> Vec<ServerId> {
        let mut free = self.free_ids();
        let id = |entry: &ServerConfig| {
            let kept = self.version_for(entry, current, next);
            kept.map(|server| server.id()).or_else(|| free.next())
        };
        next.servers.iter().filter_map(id).collect()
    }

    /// The running version that is to serve an entry of `next`, if any can.
    fn version_for(
        &self,
        entry: &ServerConfig,
        current: &Config,
        next: &Config,
    ) -> Option<&Arc<Server>> {
        // An instance that has served `local` is no user's to inherit, nor the other way round.
        let has_same_users = self.services.has_users == next.auth.is_some();
        let old = self.named(&entry.name).filter(|_| has_same_users)?;
        if old.config().can_reuse_instances_for(entry) {
            return Some(old);
        }
        let candidate = self.candidate_like(entry);
        let goes_on = old.state() == ServerState::Connected
            && may_keep_serving(old.config(), entry, current, next)
            && !candidate.is_some_and(|candidate| candidate.is_accepted());
        if goes_on {
            return Some(old);
        }
        candidate.map(|candidate| &candidate.server)
    }

    fn free_ids(&self) -> impl Iterator<Item = ServerId> {
        let retired = self.sweep_retired();
        (0..).map(ServerId).filter(move |id| {
            *id != self.layout().built_in()
                && self.any_version(*id).is_none()
                && !retired.contains(id)
        })
    }

    /// Forgets the retired servers that have ended, and gives the ids of the others.
    pub fn sweep_retired(&self) -> Vec<ServerId> {
        let mut retired = self.retired.lock();
        for (id, _) in retired.extract_if(.., |(_, entry)| entry.strong_count() == 0) {
            self.services.catalog.remove_server(id);
        }
        retired.iter().map(|(id, _)| *id).collect()
    }

    pub fn candidates(&self) -> &[Arc<Candidate>] {
        &self.candidates
    }

    pub fn candidate(&self, name: &str) -> Option<&Arc<Candidate>> {
        let mut candidates = self.candidates.iter();
        candidates.find(|candidate| **candidate.server.name() == *name)
    }

    fn candidate_like(&self, entry: &ServerConfig) -> Option<&Arc<Candidate>> {
        let candidate = self.candidate(&entry.name);
        candidate.filter(|candidate| candidate.server.config().can_reuse_instances_for(entry))
    }

    /// The servers in force, and then the candidates.
    pub fn all_versions(&self) -> impl Iterator<Item = &Arc<Server>> {
        let candidates = self.candidates.iter();
        self.iter().chain(candidates.map(|one| &one.server))
    }

    /// The server with this id, whether it is in force or a candidate.
    pub fn any_version(&self, id: ServerId) -> Option<&Arc<Server>> {
        let mut candidates = self.candidates.iter().map(|one| &one.server);
        self.get(id)
            .or_else(|| candidates.find(|one| one.id() == id))
    }

    /// The server with this id. This is `None` for another kind of backend, and for a server of
    /// another configuration.
    pub fn get(&self, server: ServerId) -> Option<&Arc<Server>> {
        self.in_order.get(self.position(server)?)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Server>> {
        self.iter().find(|server| **server.name() == *name)
    }

    /// A server's index in the configuration.
    pub fn position(&self, server: ServerId) -> Option<usize> {
        *self.indexes.get(server.0)?
    }
}

/// Whether a server's `old` entry may still be used now that `next` has the `new` one.
fn may_keep_serving(
    old: &ServerConfig,
    new: &ServerConfig,
    current: &Config,
    next: &Config,
) -> bool {
    has_same_rules(current, next) && !current.revokes_access(old, new)
}

fn has_same_rules(current: &Config, next: &Config) -> bool {
    current.auth.is_some() == next.auth.is_some()
        // A new `serverPolicy` may forbid the old entry, which was not checked against it.
        && current.server_policy == next.server_policy
}

async fn start_server(
    id: ServerId,
    entry: &ServerConfig,
    services: &Arc<ConfigServices>,
    earlier: Option<&Servers>,
) -> Arc<Server> {
    // As through an outage, the tools stay listed until the new server answers.
    let predecessor = earlier.and_then(|earlier| earlier.named(&entry.name));
    let with_same_auth = predecessor.filter(|server| server.config().auth == entry.auth);
    let last_known = with_same_auth.and_then(|server| services.catalog.baseline(server.id()));
    if let Some(listing) = last_known.filter(|_| entry.may_start()) {
        services.catalog.set_baseline(id, listing);
    }
    let predecessor = predecessor.map(Arc::as_ref);
    Server::start(id, entry.clone(), services.clone(), predecessor).await
}

impl Index<ServerId> for Servers {
    type Output = Arc<Server>;

    fn index(&self, server: ServerId) -> &Arc<Server> {
        &self.in_order[self.position(server).unwrap_or(usize::MAX)]
    }
}
