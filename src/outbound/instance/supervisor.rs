//! The task that keeps an instance connected: connecting, serving, backing off after a failure, and
//! ending.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::crashes::{CRASH_BUDGET, CRASH_WINDOW};
use super::{Instance, InstanceState, startup_timed_out};
use crate::outbound::backoff::backoff;
use crate::outbound::error::{UpstreamError, UpstreamErrorKind};
use crate::outbound::listing::startup_barrier;
use crate::outbound::rpc::{Dialer, PROBE_TIMEOUT};
use crate::outbound::session::{ServerLink, handshake, probe};
use crate::outbound::transport::HttpTransport;

/// How often a remote server is tried in quick succession before it counts as failed.
const QUICK_ATTEMPTS: u32 = 4;
const QUICK_DELAY: Duration = Duration::from_millis(100);
pub const FIRST_DELAY: Duration = Duration::from_secs(5);
pub const MAX_PROBE_DELAY: Duration = Duration::from_secs(60);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(300);

/// What a supervisor needs from the server that its instance belongs to.
pub trait InstanceHost: Send + Sync + 'static {
    fn dialer(&self) -> &Dialer;

    /// Returns once the host has taken the instance out of service.
    fn until_removed(&self, instance: &Arc<Instance>) -> impl Future<Output = ()> + Send;

    /// Counts the link as up until the returned guard is dropped.
    fn count_link(&self, link: &ServerLink) -> impl Send;

    /// The instance has a link, and takes calls.
    fn on_ready(self: &Arc<Self>, instance: &Arc<Instance>, link: &ServerLink);

    fn on_listing_changed(self: &Arc<Self>, instance: &Instance);

    /// The server has refused a connection that carried no user's credential.
    fn on_sign_in_required(self: &Arc<Self>, cause: &str);

    /// The instance has no link, and waits before it tries again.
    fn on_failed(&self, instance: &Instance, error: &UpstreamError);

    /// The instance has ended, for another reason than shutdown.
    fn on_ended(self: &Arc<Self>, instance: &Instance);
}

/// Keeps an instance connected until it is ended.
pub async fn supervise(host: Arc<impl InstanceHost>, instance: Arc<Instance>) {
    let mut supervisor = Supervisor {
        host: &host,
        instance: &instance,
        suspect_link: None,
    };
    loop {
        tokio::select! {
            // Stopping comes first, so that a process that shutdown ends does not count as failed.
            biased;
            () = instance.context.stop.cancelled() => break,
            () = host.until_removed(&instance) => break,
            () = instance.restart.notified() => supervisor.reset(),
            never = supervisor.run() => match never {},
        }
    }
    let is_shutdown = instance.server().is_shutting_down();
    let error = if is_shutdown {
        UpstreamError::not_sent("the gateway is shutting down")
    } else {
        host.on_ended(&instance);
        UpstreamError::not_sent("its instance was ended")
    };
    let last = instance.state.send_replace(InstanceState::Down {
        error: error.clone(),
        until: None,
    });
    // Otherwise the link ends with the last call that is running on it.
    if is_shutdown && let InstanceState::Ready(link) = last {
        link.connection.close(&error);
    }
}

struct Supervisor<'a, H> {
    host: &'a Arc<H>,
    instance: &'a Arc<Instance>,
    /// The last link, if its session may have survived the failure. It is probed before a new one
    /// is made.
    suspect_link: Option<Arc<ServerLink>>,
}

impl<H: InstanceHost> Supervisor<'_, H> {
    async fn run(&mut self) -> Infallible {
        let is_process = self.instance.server().is_process();
        let mut failures = 0;
        loop {
            match self.connect().await {
                Ok(link) => {
                    failures = 0;
                    let error = self.serve(&link).await;
                    self.on_link_lost(link, error).await;
                }
                // Trying again would only have the server refuse the same credential.
                Err(error) if error.sign_in.is_some() => {
                    if self.instance.context.user_bearer.get().is_none() {
                        self.host.on_sign_in_required(&error.cause);
                    }
                    self.back_off(error, Duration::ZERO, Duration::MAX).await;
                }
                Err(error) => {
                    let (at_least, probe_after) = if is_process {
                        (
                            backoff(FIRST_DELAY, MAX_RESTART_DELAY, failures),
                            Duration::MAX,
                        )
                    } else {
                        (
                            Duration::ZERO,
                            backoff(FIRST_DELAY, MAX_PROBE_DELAY, failures),
                        )
                    };
                    self.back_off(error, at_least, probe_after).await;
                    failures += 1;
                }
            }
            self.instance.state.send_replace(InstanceState::Connecting);
        }
    }

    /// Forgets every failure. The link ends with the last call that is running on it.
    fn reset(&mut self) {
        if let InstanceState::Ready(link) =
            self.instance.state.send_replace(InstanceState::Connecting)
        {
            self.discard(&link);
        }
        if let Some(link) = self.suspect_link.take() {
            self.discard(&link);
        }
        self.instance.crashes.clear();
    }

    async fn connect(&mut self) -> Result<Arc<ServerLink>, UpstreamError> {
        let (server, instance) = (self.instance.server(), self.instance);
        let _connecting = startup_barrier::join();
        let attempts = async {
            for failures in 0..QUICK_ATTEMPTS - 1 {
                match self.attempt().await {
                    Err(error) if !server.is_process() && is_transient(&error) => {}
                    outcome => return outcome,
                }
                sleep(backoff(QUICK_DELAY, FIRST_DELAY, failures)).await;
            }
            self.attempt().await
        };
        let time_limit = server.config.startup_timeout;
        let timed = async { timeout(time_limit, attempts).await };
        let outcome = if server.config.is_sandboxed() {
            server.launcher.sandboxes.queue_start(timed).await
        } else {
            timed.await
        };
        outcome.unwrap_or_else(|_| {
            let mut error = startup_timed_out(time_limit);
            error.cause += &instance.context.stderr_clause();
            Err(error)
        })
    }

    async fn attempt(&mut self) -> Result<Arc<ServerLink>, UpstreamError> {
        if let Some(link) = self.suspect_link.clone() {
            let capabilities = link.description.capabilities;
            match probe(&link.connection, capabilities, PROBE_TIMEOUT).await {
                Ok(()) => {
                    link.connection.clear_failure();
                    self.instance.listing.discover(&link).await?;
                    self.suspect_link = None;
                    return Ok(link);
                }
                Err(error) if may_spare_session(&error) => return Err(error),
                Err(_) => {
                    self.suspect_link = None;
                    self.discard(&link);
                }
            }
        }
        let link = ServerLink::new(handshake(self.host.dialer(), &self.instance.context).await?);
        self.instance.listing.discover(&link).await?;
        Ok(link)
    }

    async fn serve(&self, link: &Arc<ServerLink>) -> UpstreamError {
        let (host, instance) = (self.host, self.instance);
        let _live = host.count_link(link);
        *instance.latest_link.lock() = Arc::downgrade(link);
        let ready = InstanceState::Ready(link.clone());
        instance.state.send_replace(ready);
        host.on_ready(instance, link);
        let on_change = || host.on_listing_changed(instance);
        tokio::select! {
            error = link.connection.until_failed() => error,
            never = instance.listing.refresh_forever(link, on_change) => match never {},
        }
    }

    async fn on_link_lost(&mut self, link: Arc<ServerLink>, mut error: UpstreamError) {
        let server = self.instance.server();
        let (name, reconnects) = (&*server.name, &server.metrics().reconnects);
        reconnects.with_label_values(&[name, error.label()]).inc();
        tracing::info!(server = name, cause = error.cause, "connection lost");
        let http = link.connection.transport.http();
        if http.is_some_and(HttpTransport::has_session) && may_spare_session(&error) {
            self.suspect_link = Some(link);
            return;
        }
        self.discard(&link);
        let (id, is_shared) = (link.id, link.is_shared() && server.has_users());
        drop(link);
        if error.kind != UpstreamErrorKind::Closed {
            return;
        }
        let is_process = server.is_process();
        let is_unstable = self.instance.crashes.record(id, is_shared && is_process);
        if is_process && is_unstable {
            let window = CRASH_WINDOW.as_secs();
            error.cause = format!(
                "it ended {CRASH_BUDGET} times within {window}s and rests as long; last, {}",
                error.cause
            );
            self.back_off(error, CRASH_WINDOW, Duration::MAX).await;
        } else if is_process {
            self.back_off(error, Duration::ZERO, Duration::MAX).await;
        } else if is_unstable {
            // Only the gateway's own attempts slow down. A call still connects at once.
            self.back_off(error, Duration::ZERO, FIRST_DELAY).await;
        }
    }

    /// Notes that a link will not be used again, so that its owner is told of any lost state.
    fn discard(&self, link: &ServerLink) {
        let lost_state = &self.instance.lost_state;
        lost_state.fetch_or(link.holds_state(), Ordering::Relaxed);
    }

    /// Marks the instance as down. Returns when a caller wants it after `at_least`, or after
    /// `probe_after`.
    async fn back_off(&self, error: UpstreamError, at_least: Duration, probe_after: Duration) {
        let instance = self.instance;
        self.host.on_failed(instance, &error);
        // Those who asked for the attempt that just failed are not asking for another.
        instance.connect_requested.notified().now_or_never();
        instance.state.send_replace(InstanceState::Down {
            error,
            until: Some(Instant::now() + at_least),
        });
        let _ = timeout(probe_after, instance.connect_requested.notified()).await;
    }
}

/// Whether a session may have outlasted this failure.
fn may_spare_session(error: &UpstreamError) -> bool {
    [
        UpstreamErrorKind::Unreachable,
        UpstreamErrorKind::Unauthorized,
    ]
    .contains(&error.kind)
}

/// Whether this failure of a remote server may be over in a moment.
fn is_transient(error: &UpstreamError) -> bool {
    match error.kind {
        UpstreamErrorKind::Unauthorized => false,
        UpstreamErrorKind::Status(status) => status.is_server_error(),
        _ => true,
    }
}
