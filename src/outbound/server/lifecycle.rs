//! Starting and ending a server's instances.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::capacity::{Capacity, Newcomer, Permit};
use super::credentials::UserCredentials;
use super::pool::{InstanceOwner, InstancePool};
use super::status::{ServerState, ServerStatus};
use crate::catalog::Listing;
use crate::config::Isolation;
use crate::credentials::BearerTokenCache;
use crate::outbound::backoff::backoff;
use crate::outbound::context::{InstanceContext, ServerContext};
use crate::outbound::error::{UpstreamError, UpstreamErrorKind};
use crate::outbound::instance::{
    FIRST_DELAY, Instance, InstanceHost, InstanceState, MAX_PROBE_DELAY, supervise,
};
use crate::outbound::listing::replace_baseline;
use crate::outbound::memory::READING_INTERVAL;
use crate::outbound::rpc::Dialer;
use crate::outbound::session::ServerLink;

/// How often a process may be started only to read the baseline again.
const REDISCOVERY_INTERVAL: Duration = Duration::from_secs(60);

/// How long a process counts as starting. One that takes longer is hanging or downloading.
const MAX_START: Duration = Duration::from_secs(10);

/// How often a draining instance is checked. The first wait lets calls that arrived just before the
/// reload find it.
pub const DRAIN_POLL: Duration = Duration::from_millis(200);

/// Starts a server's instances, decides when they end, and keeps the baseline current.
pub struct Lifecycle {
    context: Arc<ServerContext>,
    status: Arc<ServerStatus>,
    pool: Arc<Mutex<InstancePool>>,
    user_credentials: Arc<UserCredentials>,
    capacity: Capacity,
    dialer: Dialer,
    /// Counts the instances that are connected.
    live_links: TaskTracker,
    /// How often the server has asked for a sign-in since it last needed none.
    refusals: AtomicU32,
}

impl Lifecycle {
    pub fn new(
        context: Arc<ServerContext>,
        status: Arc<ServerStatus>,
        pool: Arc<Mutex<InstancePool>>,
        user_credentials: Arc<UserCredentials>,
    ) -> Lifecycle {
        Lifecycle {
            capacity: Capacity::new(context.clone(), context.process_memory()),
            context,
            status,
            pool,
            user_credentials,
            dialer: Dialer::default(),
            live_links: TaskTracker::new(),
            refusals: AtomicU32::new(0),
        }
    }

    /// Whether users must sign in. It stays true while a probe lifts the requirement for a moment.
    pub fn needs_sign_in(&self) -> bool {
        self.context.credentials.is_required() || self.refusals.load(Ordering::Relaxed) > 0
    }

    fn supervise(self: &Arc<Self>, instance: Arc<Instance>, permit: Permit) {
        *instance.reservation.lock() = Some(permit.reservation);
        if let Some(starting) = permit.starting {
            let mut state = instance.state.subscribe();
            tokio::spawn(async move {
                let is_over = |state: &_| !matches!(state, InstanceState::Connecting);
                let _ = timeout(MAX_START, state.wait_for(is_over)).await;
                // Any reading from then on shows what the process takes.
                sleep(READING_INTERVAL).await;
                drop(starting);
            });
        }
        let cleanup = self.context.cleanup();
        cleanup.spawn(supervise(self.clone(), instance));
    }

    /// Has the baseline read again, which takes an instance that no user has touched.
    pub fn renew_baseline(self: &Arc<Self>) {
        if self.context.is_retired() {
            return;
        } else if self.context.credentials.is_required() {
            if self.status.state() == ServerState::Pending {
                self.require_sign_in("each user signs in to it");
            }
            return;
        }
        let mut pool = self.pool.lock();
        let is_recent = |started: Instant| started.elapsed() < REDISCOVERY_INTERVAL;
        let is_too_soon =
            self.context.has_user_folders && pool.spare_started_at.is_some_and(is_recent);
        if let Some(spare) = &pool.spare {
            spare.context.mark_all_stale();
            spare.connect_requested.notify_one();
        } else if !pool.owned.contains_key(&None)
            && !is_too_soon
            && let Some(permit) = self.capacity.admit_spare(&pool)
        {
            let spare = Instance::new(self.context.clone());
            (pool.spare, pool.spare_started_at) = (Some(spare.clone()), Some(Instant::now()));
            self.supervise(spare, permit);
        }
    }

    /// Whether the listing of a user's instance has come to differ from the baseline, which may
    /// mean that the server has changed for everyone.
    fn has_left_baseline(&self, instance: &Instance) -> bool {
        let baseline = self.context.baseline();
        let differs = |own| baseline.is_none_or(|baseline| !Arc::ptr_eq(&own, &baseline));
        instance.context.owner.get().is_some()
            && instance.context.user_bearer.get().is_none()
            && instance.listing.get().is_some_and(differs)
    }

    /// Starts an instance, making room for it in the pool. The caller adds it there. Returns
    /// `None` if it `can_wait`, and has to for other processes to start.
    pub fn start_instance(
        self: &Arc<Self>,
        pool: &mut InstancePool,
        owner: &InstanceOwner,
        bearer: Option<Arc<BearerTokenCache>>,
        can_wait: bool,
    ) -> Result<Option<Arc<Instance>>, UpstreamError> {
        let newcomer = Newcomer {
            owner,
            is_stateless: bearer.is_some() && self.status.is_stateless(),
            can_wait,
        };
        let Some(permit) = self.capacity.admit(pool, newcomer)? else {
            return Ok(None);
        };
        let instance = Instance::new(self.context.clone());
        if let Some(bearer) = bearer {
            let _ = instance.context.user_bearer.set(bearer);
        }
        if let Some(owner) = owner {
            instance.give_to(owner.clone());
        }
        self.supervise(instance.clone(), permit);
        Ok(Some(instance))
    }

    /// Switches to starting instances only for users who have connected. The others see one tool,
    /// which signs them in.
    fn require_sign_in(self: &Arc<Self>, cause: &str) {
        let is_new = self.context.credentials.mark_required();
        let baseline = self.context.baseline();
        let was_open = baseline.as_ref().is_some_and(|listing| !listing.is_sign_in);
        if was_open || baseline.is_none() {
            let sign_in = Listing::for_sign_in(&self.context.name);
            replace_baseline(&self.context, Arc::new(sign_in));
        }
        let is_personal = |instance: &InstanceContext| instance.user_bearer.get().is_some();
        let instances = self.pool.lock().all();
        let has_personal = instances.iter().any(|one| is_personal(&one.context));
        if !has_personal || self.status.state() != ServerState::Connected {
            self.status.set(ServerState::NeedsAuth, cause);
        }
        self.pool.lock().remove_all(|one| !is_personal(one));
        if is_new && (was_open || self.refusals.load(Ordering::Relaxed) > 0) {
            self.probe_later();
        }
    }

    /// Tries again later without a user's credential. A server that used to need no sign-in may
    /// have refused its configured key by mistake.
    fn probe_later(self: &Arc<Self>) {
        let refusals = self.refusals.fetch_add(1, Ordering::Relaxed);
        let lifecycle = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(backoff(FIRST_DELAY, MAX_PROBE_DELAY, refusals)).await;
            if let Some(lifecycle) = lifecycle.upgrade()
                && lifecycle.context.credentials.clear_required()
            {
                lifecycle.renew_baseline();
            }
        });
    }

    /// Returns once it has taken out of the pool an instance whose credential is no more.
    async fn until_disconnected(&self, instance: &Arc<Instance>) {
        let bearer = instance.context.user_bearer.get();
        let Some((bearer, user)) = bearer.zip(bearer.and_then(|bearer| bearer.user.as_ref()))
        else {
            return std::future::pending().await;
        };
        bearer.ended.cancelled().await;
        self.pool.lock().remove(instance);
        // This runs on a task of its own, since the supervisor's ends with the instance.
        let (user_credentials, user) = (self.user_credentials.clone(), user.clone());
        tokio::spawn(async move { user_credentials.reload(&user).await.map(drop) });
    }

    /// Returns once it has taken the instance out of the pool for being idle.
    async fn until_idle(&self, instance: &Arc<Instance>) {
        let idle_timeout = self.context.config.idle_timeout;
        // A remote server's unowned instance costs little, and keeps its state and baseline current.
        let is_kept = || !self.context.is_process() && instance.context.owner.get().is_none();
        let idle_for = || (instance.idle_since()).map_or(Duration::ZERO, |since| since.elapsed());
        let is_pending = || self.status.state() == ServerState::Pending;
        let is_idle = || idle_for() >= idle_timeout && !is_kept() && !is_pending();
        while !self.remove_if(instance, is_idle) {
            sleep(idle_timeout.checked_sub(idle_for()).unwrap_or(idle_timeout)).await;
        }
    }

    /// Returns once it has removed the instance of a retired server.
    async fn until_retired(&self, instance: &Arc<Instance>) {
        self.context.drain.begun.cancelled().await;
        self.until_unused(instance, || instance.is_kept_for_tasks())
            .await;
    }

    /// Returns once it has removed an instance whose user has another home.
    async fn until_moved(&self, instance: &Arc<Instance>) {
        let home = instance.affinity.until_home_ends().await;
        if !self.status.needs_home() {
            return std::future::pending().await;
        } else if !home.lost.is_cancelled() {
            return self.until_unused(instance, || false).await;
        }
        // Its successor is already running, so its calls are not waited for.
        let link = instance.current_link();
        self.pool.lock().remove(instance);
        if let Some(link) = link {
            let cause = "another replica of the gateway has taken its user";
            link.connection.close(&UpstreamError::not_sent(cause));
        }
    }

    /// Removes the instance once no call needs it, unless it `is_kept`.
    async fn until_unused(&self, instance: &Arc<Instance>, is_kept: impl Fn() -> bool) {
        let holds = &self.context.drain.holds;
        let is_unused = || !instance.is_leased() && holds.is_empty() && !is_kept();
        sleep(DRAIN_POLL).await;
        while !self.remove_if(instance, is_unused) {
            sleep(DRAIN_POLL).await;
        }
    }

    /// Ends the instance if `condition` holds under the pool's lock, and returns whether it held.
    fn remove_if(&self, instance: &Arc<Instance>, condition: impl Fn() -> bool) -> bool {
        let mut pool = self.pool.lock();
        let holds = condition();
        if holds {
            pool.remove(instance);
        }
        holds
    }
}

impl InstanceHost for Lifecycle {
    fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    async fn until_removed(&self, instance: &Arc<Instance>) {
        tokio::select! {
            biased;
            () = self.until_idle(instance) => {}
            () = self.until_retired(instance) => {}
            () = self.until_disconnected(instance) => {}
            () = self.until_moved(instance) => {}
        }
    }

    fn count_link(&self, link: &ServerLink) -> impl Send {
        self.status.set_stateless(link.connection.is_stateless());
        self.live_links.token()
    }

    fn on_ready(self: &Arc<Self>, instance: &Arc<Instance>, link: &ServerLink) {
        self.status
            .set(ServerState::Connected, &link.connected_cause());
        if instance.context.user_bearer.get().is_none() && !self.context.credentials.is_required() {
            self.refusals.store(0, Ordering::Relaxed);
        }
        if self.context.baseline().is_none() {
            self.renew_baseline();
        }
        // No user can take over a process that was started with the discovery folder.
        if self.context.has_user_folders && instance.context.owner.get().is_none() {
            self.pool.lock().remove(instance);
        }
    }

    fn on_ended(self: &Arc<Self>, instance: &Instance) {
        let is_unwatched = !self.context.is_process() && self.pool.lock().count() == 0;
        if is_unwatched || self.has_left_baseline(instance) {
            self.renew_baseline();
        }
    }

    fn on_listing_changed(self: &Arc<Self>, instance: &Instance) {
        // Otherwise nobody is shown the baseline while another has an instance.
        let has_several_owners =
            self.context.has_users() || self.context.config.isolation == Isolation::Session;
        if has_several_owners && self.has_left_baseline(instance) {
            self.renew_baseline();
        }
    }

    fn on_sign_in_required(self: &Arc<Self>, cause: &str) {
        self.require_sign_in(cause);
    }

    fn on_failed(&self, instance: &Instance, error: &UpstreamError) {
        // One user's process or credential says nothing of the others', but a remote server fails for all.
        let is_own_failure = match instance.context.user_bearer.get() {
            Some(_) => error.kind != UpstreamErrorKind::Unreachable,
            None => self.context.is_process() && !self.live_links.is_empty(),
        };
        if is_own_failure {
            let server = &*self.context.name;
            tracing::warn!(server, cause = error.cause, "an instance failed");
        } else {
            self.status.set(ServerState::after(error), &error.cause);
        }
    }
}
