//! The middle of the gateway, where a call knows no transport. Start reading at `pipeline.rs`. This
//! file assembles the stages, and is the facade through which other modules reach them.

mod admission;
mod backend;
mod backends;
mod call;
mod call_stream;
mod enforcer;
mod failure;
mod observe;
mod pipeline;
mod reconcile;
mod reloads;
mod replicas;
mod request_info;
mod servers;
mod sign_in;
mod stages;
mod subscriptions;
mod target;
mod translate;

pub use admission::{Gates, admit};
pub use call::{Call, Caller};
pub use call_stream::{CallEvent, CallStream};
pub use failure::{CallResult, Failure};
pub use replicas::placement::Destination;
pub use request_info::RequestInfo;
pub use servers::{Candidate, Servers};
pub use stages::inspect::Hooks;
pub use subscriptions::Subscriptions;
pub use translate::as_request;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use itertools::Itertools;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::approvals::{Approval, Approvals, Approver, SettleError};
use crate::auth::Authenticator;
use crate::catalog::{Catalog, EndpointId, Layout, ServerId, built_in};
use crate::cluster::Cluster;
use crate::config::{Config, RESERVED_NAME, ServerConfig};
use crate::identity::Identity;
use crate::outbound::{ConfigServices, ProcessServices, ServerState, UpstreamError};
use crate::output::Output;
use crate::policy::{LimitError, PatternTarget};
use crate::protocol::{Method, Object};
use crate::state::{Sealer, StoreError};
use crate::telemetry::{Audit, Mask};
use backends::{AnyBackend, BuiltinBackend, McpBackend};
use observe::ObserverSinks;
use reconcile::ApprovalSync;
use reloads::ReloadTracker;
use replicas::placement::{Placement, ReplicaRouter};
use stages::approve::ApprovalGate;
use stages::cap::OutputCaps;
use stages::catalog::CatalogResponder;
use stages::inspect::Inspectors;
use stages::limit::Limiter;
use stages::resolve::Resolver;
use stages::rewrite::Rewriter;
use translate::TaskIds;

/// Serves one configuration, and never changes: a reload makes another, and a call ends in the one
/// where it began. Keep none beyond a request: `latest` gives the one in force.
pub struct Gateway {
    pub config: Config,
    /// `None` when there is no `auth`.
    pub authenticator: Option<Arc<Authenticator>>,
    pub shared: Arc<ProcessServices>,
    pub catalog: Arc<Catalog>,
    pub mask: Arc<Mask>,
    pub sealer: Sealer,
    pub approvals: Approvals,
    pub audit: Option<Arc<Audit>>,
    /// Cancelled when shutdown begins.
    pub draining: CancellationToken,
    servers: Arc<Servers>,

    // The pipeline's stages, in order.
    responder: CatalogResponder,
    resolver: Resolver,
    limiter: Limiter,
    inspectors: Inspectors,
    approval: ApprovalGate,
    builtin: BuiltinBackend,
    rewriter: Rewriter,
    caps: Arc<OutputCaps>,
    pub sinks: ObserverSinks,

    router: ReplicaRouter,
    approval_sync: ApprovalSync,
    reloads: Arc<ReloadTracker>,
    /// When this configuration was loaded.
    loaded: SystemTime,
    /// Shared by all gateways of the process.
    latest: watch::Sender<Weak<Gateway>>,
    is_replaced: AtomicBool,
}

/// The parts of a gateway whose setup can fail. They are made before any server is touched.
pub struct GatewayParts {
    pub sealer: Sealer,
    pub authenticator: Option<Arc<Authenticator>>,
    pub output: Option<Output>,
    pub hooks: Hooks,
    pub audit: Option<Audit>,
}

impl Gateway {
    /// Starts in the background every server that it cannot take over from `earlier`, and retires
    /// those that it leaves there. `make_latest` must follow.
    pub async fn start(
        config: Config,
        services: Arc<ConfigServices>,
        parts: GatewayParts,
        earlier: Option<&Gateway>,
    ) -> Arc<Gateway> {
        crate::overload::MEMORY.set_limit(config.memory_budget);
        let is_bridge = parts.output.is_none();
        if !is_bridge && earlier.is_none() {
            // The built-in tools stay in the catalog through every reload.
            let (catalog, listing) = (&services.catalog, Arc::new(built_in::listing()));
            catalog.set_baseline(catalog.layout().built_in(), listing);
        }
        let servers = Servers::start(&config, &services, earlier.map(|old| &*old.servers)).await;
        let (servers, sealer) = (Arc::new(servers), parts.sealer);
        let (shared, mask) = (&services.shared, &services.mask);
        let (audit, metrics) = (parts.audit.map(Arc::new), &shared.metrics);
        let caps = OutputCaps::new(&config, servers.clone(), metrics.clone(), parts.output);
        let caps = Arc::new(caps);
        let task_ids = Arc::new(TaskIds::new(servers.clone(), sealer.clone()));
        let gateway = Arc::new(Gateway {
            responder: CatalogResponder::new(servers.clone(), task_ids.clone(), is_bridge),
            resolver: Resolver::new(servers.clone(), task_ids.clone(), !is_bridge),
            limiter: Limiter::new(
                &config.limits,
                services.has_users,
                shared.store.clone(),
                earlier.map(|old| &old.limiter),
            ),
            inspectors: Inspectors::new(
                parts.hooks.0,
                mask.clone(),
                metrics.clone(),
                audit.clone(),
            ),
            approval: ApprovalGate::new(&services, &sealer, earlier.map(|old| &old.approval)),
            rewriter: Rewriter::new(servers.clone(), task_ids.clone(), caps.clone()),
            builtin: BuiltinBackend::new(servers.clone(), caps.clone()),
            caps,
            sinks: ObserverSinks::new(&services, audit.clone()),
            router: ReplicaRouter::new(servers.clone(), task_ids),
            approval_sync: ApprovalSync::new(
                shared,
                servers.clone(),
                audit.clone(),
                earlier.map(|old| &old.approval_sync),
            ),
            reloads: earlier.map(|old| old.reloads.clone()).unwrap_or_default(),
            loaded: SystemTime::now(),
            latest: earlier.map(|old| old.latest.clone()).unwrap_or_default(),
            is_replaced: AtomicBool::new(false),
            draining: earlier.map(|old| old.draining.clone()).unwrap_or_default(),
            approvals: Approvals(shared.store.clone()),
            authenticator: parts.authenticator,
            config,
            shared: shared.clone(),
            catalog: services.catalog.clone(),
            mask: mask.clone(),
            sealer,
            audit,
            servers,
        });
        // Approved servers start before any list can be asked for. A failure is met again, and reported, later.
        let _ = gateway.reconcile().await;
        gateway
    }

    /// Makes this the latest gateway. Call it once requests come here: open streams, and all else
    /// that outlasts a request, then follow.
    pub fn make_latest(self: &Arc<Self>) {
        let earlier = self.latest();
        // The earlier one is marked as replaced before any subscriber wakes.
        self.latest.send_modify(|latest| {
            *latest = Arc::downgrade(self);
            if let Some(earlier) = &earlier {
                earlier.is_replaced.store(true, Ordering::Release);
            }
        });
        self.shared.hub.assume_changed();
        if let Some(earlier) = earlier {
            earlier.approval_sync.stop();
            drop(earlier);
            self.sweep();
        }
        let gateway = self.clone();
        tokio::spawn(async move { gateway.approval_sync.run().await });
    }

    /// The backend for a route's server. Only the built-in id belongs to no configured server.
    fn backend(&self, id: ServerId) -> AnyBackend<'_> {
        let rewriter = &self.rewriter;
        match self.servers.get(id) {
            Some(server) => AnyBackend::Mcp(McpBackend { server, rewriter }),
            None => AnyBackend::Builtin(&self.builtin),
        }
    }

    /// The cause of a server's error as its users may see it, which is after the inspectors.
    pub async fn inspect_cause(&self, server: &str, error: &UpstreamError) -> String {
        self.inspectors.inspect_cause(server, error).await
    }

    /// The limit that would stop a call now. Nothing is counted.
    pub async fn exceeded_limit(
        &self,
        user: &Identity,
        target: PatternTarget<'_>,
    ) -> Result<Option<LimitError>, StoreError> {
        self.limiter.exceeded_limit(user, target).await
    }

    pub fn layout(&self) -> &Layout {
        self.catalog.layout()
    }

    pub fn endpoint_name(&self, endpoint: EndpointId) -> &str {
        &self.layout().endpoint(endpoint).name
    }

    pub fn servers(&self) -> &Servers {
        &self.servers
    }

    pub fn server_states(&self) -> impl Iterator<Item = ServerState> {
        self.servers.iter().map(|server| server.state())
    }

    /// Whether start-up's wait is over and shutdown has not begun. No failed server counts against
    /// it, since the others are still worth serving.
    pub fn is_ready(&self) -> bool {
        let is_starting = Instant::now() < self.servers.startup_deadline()
            && self.server_states().contains(&ServerState::Pending);
        !is_starting && !self.draining.is_cancelled() && !self.is_leaving()
    }

    /// `None` unless this is one of several replicas.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.shared.cluster.get()
    }

    /// Whether it is a replica that has begun to shut down.
    pub fn is_leaving(&self) -> bool {
        let cluster = self.cluster();
        cluster.is_some_and(|cluster| cluster.leaving.is_cancelled())
    }

    /// Removes the rate limits' expired counts, and what is kept of servers that are gone.
    pub fn sweep(&self) {
        self.servers.sweep_retired();
        for server in self.servers.iter() {
            server.forget_absent_users();
        }
        let exists = |name: &str| name == RESERVED_NAME || self.servers.named(name).is_some();
        self.shared.metrics.retain_servers(exists);
        self.limiter.sweep();
    }

    pub fn output(&self) -> Option<&Output> {
        self.caps.output.as_ref()
    }

    /// A server's entry in this configuration. `Server::config` is the one that it was started
    /// with, which may have other names and caps, or be that of an old version.
    pub fn server_config(&self, server: ServerId) -> Option<&ServerConfig> {
        self.config.servers.get(self.servers.position(server)?)
    }

    /// Requests approval for the servers and tools that need it, and enables those that have been
    /// approved. Returns whether any still waits.
    pub async fn reconcile(&self) -> Result<bool, StoreError> {
        self.approval_sync.reconcile().await
    }

    /// Stores, audits and applies a person's decision on an approval.
    pub async fn decide_approval(
        &self,
        id: &str,
        approver: Approver<'_>,
        is_approved: bool,
    ) -> Result<Approval, SettleError> {
        self.approval_sync.settle(id, approver, is_approved).await
    }

    /// Stops refusals from pointing to `/account`. A gateway on stdio serves only sign-in links.
    pub fn disable_account_url(&self) {
        self.approval.disable_account_url();
    }

    /// The gateway of the configuration that is in force.
    pub fn latest(&self) -> Option<Arc<Gateway>> {
        self.latest.borrow().upgrade()
    }

    /// The latest gateway for as long as the process runs, with a signal at each change.
    pub fn watch_latest(&self) -> watch::Receiver<Weak<Gateway>> {
        self.latest.subscribe()
    }

    /// The latest gateway, unless that is this one.
    pub fn successor(&self) -> Option<Arc<Gateway>> {
        let is_replaced = self.is_replaced.load(Ordering::Acquire);
        is_replaced.then(|| self.latest()).flatten()
    }

    /// The ids for the servers of the next configuration.
    pub fn ids_for(&self, next: &Config) -> Vec<ServerId> {
        self.servers.ids_for(&self.config, next)
    }

    /// Returns when a candidate has failed, or is ready to take over.
    pub async fn until_candidate_changes(&self) {
        self.servers.candidate_changed.notified().await;
    }

    pub fn record_reload(&self, refusal: Option<String>) {
        self.reloads.note(refusal);
        self.count_reload();
    }

    pub fn count_reload(&self) {
        self.reloads.count(&self.servers, &self.shared.metrics);
    }

    pub fn was_reload_refused(&self) -> bool {
        self.reloads.was_refused()
    }

    pub fn reload_status(&self) -> serde_json::Value {
        self.reloads.status(&self.servers, self.loaded)
    }

    /// The replica on which a request belongs.
    pub fn route_to_replica(
        &self,
        caller: &Caller,
        method: Method,
        params: &Object,
    ) -> Placement<'_> {
        self.router.place(caller, method, params)
    }

    /// Keeps this replica in step with the shared store, for the life of the process.
    pub async fn follow_store(self: Arc<Self>) {
        replicas::sync::run(self).await;
    }
}
