//! A configured server, which is the entry point for every request to it.

mod backlog;
mod capacity;
mod credentials;
mod lifecycle;
mod pool;
mod reload;
mod replica_sync;
mod report;
mod selector;
mod status;
mod task_owners;
mod tasks;
#[cfg(test)]
mod tests;

pub use self::status::ServerState;
pub use self::task_owners::TaskOrigin;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::Either;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::backlog::Backlog;
use self::credentials::UserCredentials;
use self::lifecycle::Lifecycle;
use self::pool::InstancePool;
use self::selector::{Acquired, InstanceSelector};
use self::status::ServerStatus;
use self::tasks::{ServerTasks, is_another};
use super::context::{ConfigServices, ServerContext, TimeLimits, Topic};
use super::error::{Delivery, UpstreamError, UpstreamErrorKind};
use super::instance::Subscription;
use super::listing::restore_baseline;
use super::request::UpstreamRequest;
use crate::catalog::ServerId;
use crate::config::ServerConfig;
use crate::credentials::ServerCredentials;
use crate::identity::{Principal, User};
use crate::notifications::{ClientPreferences, Listener};
use crate::protocol::{
    ClientCapabilities, Era, Method, Object, Outcome, Raw, ResultType, RpcError,
};

/// How long a user's first list waits for their instance. Codex goes on without the tools after 1.5
/// seconds.
const FIRST_LISTING_WAIT: Duration = Duration::from_secs(1);

/// A configured MCP server. This is a facade: each of its parts owns its own state.
pub struct Server {
    context: Arc<ServerContext>,
    status: Arc<ServerStatus>,
    pool: Arc<Mutex<InstancePool>>,
    user_credentials: Arc<UserCredentials>,
    lifecycle: Arc<Lifecycle>,
    selector: InstanceSelector,
    backlog: Backlog,
    pub tasks: ServerTasks,
}

/// A server's answer to a user's request.
pub struct UpstreamReply {
    pub outcome: Outcome,
    pub era: Era,
    /// Whether this is the first tool result since the caller's instance lost its state.
    pub lost_state: bool,
}

impl Server {
    /// Lists the server's stored baseline and starts it in the background, unless it is not to start.
    /// It knows the tasks of its `predecessor`, which is the version that it is to replace.
    pub async fn start(
        id: ServerId,
        config: ServerConfig,
        services: Arc<ConfigServices>,
        predecessor: Option<&Server>,
    ) -> Arc<Server> {
        let context = Arc::new(ServerContext::new(id, config, services));
        let status = Arc::new(ServerStatus::new(context.clone()));
        let pool = Arc::new(Mutex::default());
        let user_credentials = Arc::new(UserCredentials::new(context.clone(), pool.clone()));
        let lifecycle = Arc::new(Lifecycle::new(
            context.clone(),
            status.clone(),
            pool.clone(),
            user_credentials.clone(),
        ));
        let selector = InstanceSelector {
            context: context.clone(),
            status: status.clone(),
            pool: pool.clone(),
            user_credentials: user_credentials.clone(),
            lifecycle: lifecycle.clone(),
        };
        let tasks = ServerTasks {
            selector: selector.clone(),
            owners: predecessor.map_or_else(Arc::default, |old| old.tasks.owners.clone()),
        };
        let server = Arc::new(Server {
            backlog: Backlog::new(context.has_users()),
            context,
            status,
            pool,
            user_credentials,
            lifecycle,
            selector,
            tasks,
        });
        let metrics = server.context.metrics();
        metrics.init_server_series(server.name(), &UpstreamError::LABELS);
        let (config, status) = (server.config(), &server.status);
        if config.is_left_out {
            status.set(ServerState::Disabled, "it is left out by --only");
        } else if config.disabled {
            status.set(ServerState::Disabled, "it is disabled in the configuration");
        } else if let Some(cause) = &config.blocked {
            server.block(cause);
        } else if config.approval.is_none() {
            server.allow_and_start().await;
        }
        server
    }

    /// Lets the server be started, and starts it.
    pub async fn allow_and_start(&self) {
        self.status.set(ServerState::Pending, "it is starting");
        self.credentials().open().await;
        // `trunkline stdio --url`, the one mode without spills, restores no stored listing, so that
        // a failure shows in its first answer.
        if !self.credentials().is_required() && self.context.catalog().layout().spills {
            restore_baseline(&self.context).await;
        }
        self.status.allow_start();
        self.lifecycle.renew_baseline();
    }

    /// Has every instance connect afresh, without waiting out any backoff. Returns whether the
    /// server may be started at all.
    pub fn reconnect(&self) -> bool {
        if !self.status.may_start() {
            return false;
        }
        self.status.set(ServerState::Pending, "it is reconnecting");
        self.context.launcher.resolve_again();
        let instances = self.pool.lock().all();
        for instance in &instances {
            instance.restart.notify_one();
        }
        if self.credentials().clear_required()
            || instances.is_empty()
            || self.credentials().is_required()
        {
            self.pool.lock().spare_started_at = None;
            self.lifecycle.renew_baseline();
        }
        true
    }

    pub fn may_start(&self) -> bool {
        self.status.may_start()
    }

    pub fn block(&self, cause: &str) {
        self.status.set(ServerState::Blocked, cause);
    }

    pub fn awaits_approval(&self) -> bool {
        self.config().approval.is_some() && !self.status.may_start()
    }

    /// The name and version of the installed package that it runs, if it has one.
    pub fn package(&self) -> Option<String> {
        self.context.launcher.package()
    }

    pub fn cause(&self) -> String {
        self.status.cause()
    }

    pub fn id(&self) -> ServerId {
        self.context.id
    }

    pub fn name(&self) -> &Arc<str> {
        &self.context.name
    }

    /// The configuration with which it was started. A reload may since have changed its prefix,
    /// names and caps, which the gateway keeps.
    pub fn config(&self) -> &ServerConfig {
        &self.context.config
    }

    /// The key of its stored baseline.
    pub fn listing_key(&self) -> String {
        self.context.listing_key()
    }

    /// The capabilities of clients that this server may use.
    pub fn features(&self) -> ClientCapabilities {
        self.context.features
    }

    pub fn state(&self) -> ServerState {
        self.status.state()
    }

    /// Returns once the server is no longer pending.
    pub async fn until_settled(&self) {
        let is_settled = |state| state != ServerState::Pending;
        self.status.until(is_settled).await;
    }

    pub fn time_limits(&self) -> TimeLimits {
        self.context.time_limits()
    }

    /// Sends a user's request. If it fails in a way that proves it did not run, it is sent once
    /// more, to an instance that is chosen afresh: the server may have come back in another era.
    pub fn call(
        &self,
        caller: &Principal,
        request: UpstreamRequest<'_>,
    ) -> impl Future<Output = Result<UpstreamReply, UpstreamError>> {
        if request.method.is_about_task() {
            Either::Left(Box::pin(self.call_about_task(caller, request)))
        } else {
            Either::Right(self.send(caller, request))
        }
    }

    /// Sends a request about a task. The server may have given the id to a later task, which only
    /// `tasks/get` shows, so that is sent first.
    async fn call_about_task(
        &self,
        caller: &Principal,
        request: UpstreamRequest<'_>,
    ) -> Result<UpstreamReply, UpstreamError> {
        let id = request.params.string("taskId").unwrap_or_default();
        if let Some(known) = self.tasks.relayed(caller, &id)
            && known.origin.created_at.is_some()
        {
            let (mut poll, params) = (request, Object::new().with("taskId", Raw::of(&id)));
            let is_poll = request.method == Method::GetTask;
            if !is_poll {
                (poll.method, poll.params) = (Method::GetTask, &params);
            }
            let mut reply = self.send(caller, poll).await?;
            if (reply.outcome.as_ref()).is_ok_and(|task| is_another(&known, task)) {
                reply.outcome = Err(RpcError::invalid_params("Task not found"));
            }
            if is_poll || reply.outcome.is_err() {
                return Ok(reply);
            }
        }
        self.send(caller, request).await
    }

    /// Chooses the instance for a request that its task or its client's roots may tie to one.
    async fn acquire_for(
        &self,
        caller: &Principal,
        request: UpstreamRequest<'_>,
        needs_roots: bool,
    ) -> Result<Acquired, UpstreamError> {
        if request.method.is_about_task()
            && let Some(id) = request.params.string("taskId")
            && let Some(retired) = self.tasks.acquire_retired(caller, &id).await?
        {
            return Ok(retired);
        }
        match request.channel.filter(|_| needs_roots) {
            Some(channel) => self.selector.acquire_with_roots(caller, channel).await,
            None => self.selector.acquire(caller).await,
        }
    }

    async fn send(
        &self,
        caller: &Principal,
        request: UpstreamRequest<'_>,
    ) -> Result<UpstreamReply, UpstreamError> {
        let _waiting = self.backlog.join(&caller.user, request)?;
        // A completion cannot end in `input_required`, so a modern client cannot be asked for its roots.
        let may_need_roots =
            self.features().has(ClientCapabilities::ROOTS) && request.method != Method::Complete;
        // Held through the retry, so that the instance is not ended as idle between the two.
        let mut first_lease = None;
        let (lease, link, mut outcome) = loop {
            let (lease, link) = if may_need_roots || request.method.is_about_task() {
                Box::pin(self.acquire_for(caller, request, may_need_roots)).await?
            } else {
                self.selector.acquire(caller).await?
            };
            if lease.affinity.is_unrecorded() {
                Box::pin(lease.affinity.record(&link, &lease.lost_state)).await;
            }
            lease.crashes.admit(&caller.user)?;
            match lease.request(&link, request).await {
                Err(error) if first_lease.is_none() && error.allows_retry() => {
                    first_lease = Some(lease);
                }
                Err(error)
                    if error.kind == UpstreamErrorKind::Closed
                        && error.delivery == Delivery::MaybeRan =>
                {
                    lease.crashes.record_running(link.id, &caller.user);
                    return Err(error);
                }
                answer => break (lease, link, answer?),
            }
        };
        if let Ok(result) = &outcome {
            self.tasks.observe(caller, &lease, &link, request, result);
        }
        if let Ok(result) = &mut outcome
            && self.config().is_sandboxed()
            && result.is_true("isError")
        {
            lease.context.explain_denial(result);
        }
        let is_final = |result: &Object| {
            ResultType::of(result) == ResultType::Complete && result.get("task").is_none()
        };
        let can_report = lease.lost_state.load(Ordering::Relaxed)
            && matches!(request.method, Method::CallTool | Method::TaskResult)
            && outcome.as_ref().is_ok_and(is_final)
            && lease.context.owner.get().is_some();
        let lost_state = can_report && lease.lost_state.swap(false, Ordering::Relaxed);
        Ok(UpstreamReply {
            outcome,
            era: link.connection.era(),
            lost_state,
        })
    }

    /// Starts the caller's instance if need be, and waits until it is up.
    pub async fn ensure_connected(&self, caller: &Principal) -> Result<(), UpstreamError> {
        self.selector.acquire(caller).await.map(drop)
    }

    /// Whether the caller has an instance running that no other user shares.
    pub fn has_own_instance(&self, caller: &Principal) -> bool {
        self.selector.own_link(caller).is_some()
    }

    /// Passes on a client's new log level, if it has an instance running.
    pub async fn set_log_level(&self, caller: &Principal, preferences: ClientPreferences) {
        if let Some(link) = self.selector.own_link(caller)
            && link.needs_log_level(preferences)
        {
            link.set_log_level(preferences).await;
        }
    }

    /// Notes that a client's roots have changed. The client is asked for them, and the server told,
    /// before the client's next call.
    pub fn roots_changed(&self, caller: &Principal) {
        if let Some(instance) = self.selector.own_instance(caller) {
            instance.context.roots.note_change(caller.session);
        }
    }

    pub fn end_session(&self, caller: &Principal) {
        self.pool.lock().end_session(caller);
    }

    /// Subscribes in the background, and keeps trying while the server is down.
    pub async fn subscribe(
        &self,
        caller: &Principal,
        topic: Topic,
        listener: Arc<Listener>,
    ) -> Result<Subscription, UpstreamError> {
        let lease = self.selector.lease_even_if_down(caller).await?;
        Subscription::new(lease, topic, listener)
    }

    pub fn credentials(&self) -> &ServerCredentials {
        &self.context.credentials
    }

    /// Whether the user's credential must still be read from the store before their listing is
    /// right.
    pub fn is_user_uncached(&self, user: &str) -> bool {
        self.credentials().is_in_use()
            && self.may_start()
            && self.credentials().cached_bearer(user).is_none()
    }

    /// Loads the user's credential and stored listing. If they are connected and have no listing
    /// yet, starts their instance and waits a moment for it.
    pub async fn load_user_listing(&self, caller: &Principal) {
        let is_connected = matches!(
            self.user_credentials.reload(&caller.user).await,
            Ok(Some(_))
        );
        let listing = self.context.listing_for(caller);
        if is_connected && listing.is_none_or(|listing| listing.is_sign_in) {
            let _ = timeout(FIRST_LISTING_WAIT, self.ensure_connected(caller)).await;
        }
    }

    /// Returns once the user has a credential other than the one with the id `before`.
    pub async fn until_connected(&self, user: &User, before: Option<&str>) {
        self.user_credentials.until_connected(user, before).await;
    }

    /// Deletes the user's credential, and ends their instances.
    pub async fn disconnect(&self, user: &User) -> Result<(), String> {
        self.user_credentials.disconnect(user).await
    }

    pub fn forget_absent_users(&self) {
        self.user_credentials.forget_absent_users();
    }
}
