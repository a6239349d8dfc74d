//! One process or session of a server, as callers see it: it has a link, or an error that says why
//! not.

mod affinity;
mod crashes;
mod subscription;
mod supervisor;

pub use self::subscription::Subscription;
pub use self::supervisor::{FIRST_DELAY, InstanceHost, MAX_PROBE_DELAY, supervise};

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use derive_more::Deref;
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use self::affinity::Affinity;
use self::crashes::Crashes;
use super::context::{InstanceContext, ServerContext};
use super::error::{Delivery, UpstreamError, UpstreamErrorKind, UpstreamResult};
use super::listing::InstanceListing;
use super::request::UpstreamRequest;
use super::session::ServerLink;
use crate::catalog::Tool;
use crate::identity::Principal;
use crate::overload::{Budget, Reservation};
use crate::protocol::Method;

/// Added to a caller's wait, so that an attempt that began with it reports its own, better, cause
/// first.
const SLACK: Duration = Duration::from_millis(100);

/// One user's, one session's or everyone's process of a server, or session with it.
pub struct Instance {
    pub context: Arc<InstanceContext>,
    pub state: watch::Sender<InstanceState>,
    /// Notified when a caller wants a link, which ends the backoff after a failure.
    pub connect_requested: Notify,
    /// Notified when an operator wants a new link, whatever state the instance is in.
    pub restart: Notify,
    pub listing: InstanceListing,
    /// Whether the owner has yet to be told that the server's state was lost.
    pub lost_state: AtomicBool,
    pub affinity: Affinity,
    pub crashes: Crashes,
    /// Its place among its server's instances, for as long as it is in the pool.
    pub reservation: Mutex<Option<Reservation<Arc<Budget>>>>,
    /// The link that is up, or whose session may have survived a failure.
    latest_link: Mutex<Weak<ServerLink>>,
    usage: Mutex<LeaseUsage>,
}

/// Whether an instance has a link. Only its supervisor changes this.
pub enum InstanceState {
    Connecting,
    Ready(Arc<ServerLink>),
    /// No new attempt is made before `until`, or ever if that is `None`.
    Down {
        error: UpstreamError,
        until: Option<Instant>,
    },
}

struct LeaseUsage {
    leases: usize,
    last: Instant,
}

/// Keeps an instance from being ended as idle until it is dropped.
#[derive(Deref)]
pub struct InstanceLease(Arc<Instance>);

impl Instance {
    pub fn new(server: Arc<ServerContext>) -> Arc<Instance> {
        let context = InstanceContext::new(server);
        Arc::new(Instance {
            state: watch::Sender::new(InstanceState::Connecting),
            connect_requested: Notify::new(),
            restart: Notify::new(),
            listing: InstanceListing::new(context.clone()),
            lost_state: AtomicBool::new(false),
            affinity: Affinity::new(context.clone()),
            crashes: Crashes::default(),
            reservation: Mutex::default(),
            latest_link: Mutex::default(),
            usage: Mutex::new(LeaseUsage {
                leases: 0,
                last: Instant::now(),
            }),
            context,
        })
    }

    pub fn server(&self) -> &ServerContext {
        &self.context.server
    }

    /// Gives the instance to a user or session.
    pub fn give_to(&self, owner: Principal) {
        self.affinity.bind(&owner.user);
        self.listing.give_to(owner);
    }

    pub fn lease(self: &Arc<Self>) -> InstanceLease {
        self.usage.lock().leases += 1;
        InstanceLease(self.clone())
    }

    pub fn is_leased(&self) -> bool {
        self.usage.lock().leases > 0
    }

    /// When the last lease ended, unless the instance is leased or has tasks running.
    pub fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.leases == 0 && self.context.tasks.count() == 0).then_some(usage.last)
    }

    /// Whether the server may be keeping something for the user that ends with this instance.
    pub fn holds_state(&self) -> bool {
        let link = self.latest_link.lock().upgrade();
        link.is_some_and(|link| link.holds_state())
    }

    /// Whether it stays after its server's retirement, for tasks that clients have yet to fetch.
    pub fn is_kept_for_tasks(&self) -> bool {
        !self.server().drain.tasks_abandoned.is_cancelled()
            && !self.context.tasks.is_empty()
            && self.current_link().is_some()
    }

    pub fn current_link(&self) -> Option<Arc<ServerLink>> {
        match &*self.state.borrow() {
            InstanceState::Ready(link) if link.connection.is_healthy() => Some(link.clone()),
            _ => None,
        }
    }

    /// Returns the link, waiting up to `startupTimeout` for one. All who wait share one attempt to
    /// connect.
    pub async fn link(&self) -> Result<Arc<ServerLink>, UpstreamError> {
        if let Some(link) = self.current_link() {
            return Ok(link);
        }
        let time_limit = self.server().config.startup_timeout;
        let waiting = timeout(time_limit.saturating_add(SLACK), self.wait_for_link());
        let waited = Box::pin(waiting).await;
        waited.unwrap_or_else(|_| Err(startup_timed_out(time_limit)))
    }

    async fn wait_for_link(&self) -> Result<Arc<ServerLink>, UpstreamError> {
        let mut state = self.state.subscribe();
        let mut has_seen_attempt = false;
        loop {
            match &*state.borrow_and_update() {
                InstanceState::Ready(link) if link.connection.is_healthy() => {
                    return Ok(link.clone());
                }
                InstanceState::Ready(_) => {}
                InstanceState::Connecting => has_seen_attempt = true,
                InstanceState::Down {
                    until: Some(until), ..
                } if !has_seen_attempt && *until <= Instant::now() => {
                    has_seen_attempt = true;
                    self.connect_requested.notify_one();
                }
                InstanceState::Down { error, .. } => {
                    return Err(error.clone().with_delivery(Delivery::NotSent));
                }
            }
            // The sender lives in `self`.
            let _ = state.changed().await;
        }
    }

    /// Sends a user's request, once.
    pub async fn request(&self, link: &ServerLink, request: UpstreamRequest<'_>) -> UpstreamResult {
        let connection = &link.connection;
        connection.has_user_request.store(true, Ordering::Relaxed);
        if let Some(channel) = request.channel
            && link.needs_log_level(channel.preferences)
        {
            Box::pin(link.set_log_level(channel.preferences)).await;
        }
        // The tool is looked up here, since a retry must mirror parameters as the new listing says.
        let has_header_params = request.method == Method::CallTool && connection.is_stateless();
        let needs_tool = has_header_params || request.checked_fingerprint.is_some();
        let tool = needs_tool.then(|| self.tool_of(request)).flatten();
        if let Some(checked) = request.checked_fingerprint
            && tool.as_ref().map(|tool| tool.fingerprint()) != Some(*checked)
        {
            let cause = "its tool has changed since the call was checked; call it again";
            return Err(UpstreamError::not_sent(cause));
        }
        let mut limits = self.server().time_limits();
        // A server is meant to keep silent on this one for as long as its task takes.
        if request.method == Method::TaskResult {
            limits.inactivity = Duration::MAX;
        }
        let answer = link.request(request, tool.as_deref(), limits).await;
        let error = answer.as_ref().err();
        if error.is_none_or(|error| error.delivery == Delivery::MaybeRan) {
            link.has_served.store(true, Ordering::Relaxed);
            // The supervisor may have replaced the link before `has_served` was set.
            if error.is_some_and(|error| error.kind == UpstreamErrorKind::Closed) {
                self.lost_state.store(true, Ordering::Relaxed);
            }
        }
        answer
    }

    fn tool_of(&self, request: UpstreamRequest) -> Option<Arc<Tool>> {
        let name = request.params.string("name")?;
        self.listing.get()?.tool(&name).cloned()
    }
}

pub fn startup_timed_out(time_limit: Duration) -> UpstreamError {
    UpstreamError::not_sent(format!(
        "it did not finish starting within its startupTimeout of {}",
        format_duration(time_limit)
    ))
}

impl Drop for InstanceLease {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.leases -= 1;
        if usage.leases == 0 {
            usage.last = Instant::now();
        }
    }
}
