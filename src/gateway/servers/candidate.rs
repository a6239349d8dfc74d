//! A changed server's new version, which starts beside the old one and takes over once it is healthy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::outbound::{Server, ServerState};

const INITIAL_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// How long a process may take to end, and so to free its port or lock.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
const RESTART_INTERVAL: Duration = Duration::from_millis(500);

/// A server's new version, from its start until it takes over.
pub struct Candidate {
    pub server: Arc<Server>,
    /// The version that serves meanwhile.
    old: Arc<Server>,
    is_accepted: AtomicBool,
    failure: Mutex<Option<String>>,
    retry: Notify,
    /// Tells the reload loop that it has failed or is to take over.
    changed: Arc<Notify>,
    /// Ends the health checks.
    stop: CancellationToken,
}

impl Candidate {
    pub(super) fn start(
        server: Arc<Server>,
        old: Arc<Server>,
        changed: Arc<Notify>,
        shutdown: &CancellationToken,
    ) -> Arc<Candidate> {
        let candidate = Arc::new(Candidate {
            server,
            old,
            is_accepted: AtomicBool::new(false),
            failure: Mutex::default(),
            retry: Notify::new(),
            changed,
            stop: shutdown.child_token(),
        });
        let checks = candidate.clone().accept_when_healthy();
        tokio::spawn(candidate.stop.clone().run_until_cancelled_owned(checks));
        candidate
    }

    /// Whether it is to take over.
    pub fn is_accepted(&self) -> bool {
        self.is_accepted.load(Ordering::Acquire)
    }

    /// Why it has not taken over, unless it is still at its first attempt.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// Records why it cannot take over, and logs the first such cause.
    pub fn note_failure(&self, cause: String) {
        if self.failure.lock().replace(cause.clone()).is_none() {
            let server = &**self.server.name();
            tracing::error!(server, cause, "the new version failed; the old one serves");
            self.changed.notify_one();
        }
    }

    /// Ends the backoff after a failure.
    pub fn retry_now(&self) {
        self.retry.notify_waiters();
    }

    /// Has it take over whatever its health, and starts it again as the old version ends. This is
    /// for a server that cannot run twice, such as one that holds a port.
    pub async fn force(&self) {
        self.accept();
        self.old.drain_without_tasks().await;
        let ended = Instant::now() + EXIT_TIMEOUT;
        loop {
            let is_last = Instant::now() >= ended;
            if self.server.state() == ServerState::Failed {
                self.server.reconnect();
            }
            self.server.until_settled().await;
            if is_last || self.server.state() != ServerState::Failed {
                return;
            }
            sleep(RESTART_INTERVAL).await;
        }
    }

    /// Stops the health checks, once it has taken over or is no longer wanted.
    pub(super) fn stop_checks(&self) {
        self.stop.cancel();
    }

    fn accept(&self) {
        self.is_accepted.store(true, Ordering::Release);
        self.changed.notify_one();
    }

    async fn accept_when_healthy(self: Arc<Self>) {
        let mut backoff = INITIAL_BACKOFF;
        while let Err(cause) = self.check().await {
            self.note_failure(cause);
            tokio::select! {
                () = self.server.until_up() => continue,
                () = self.retry.notified() => {}
                () = sleep(backoff) => backoff = MAX_BACKOFF.min(backoff * 2),
            }
            self.server.retry();
        }
        self.accept();
    }

    async fn check(&self) -> Result<(), String> {
        let server = &self.server;
        server.until_settled().await;
        if server.state() == ServerState::Connected {
            return Ok(());
        } else if !server.credentials().is_required() {
            return Err(server.cause());
        }
        // Only a user's credential can start it. Without one that suits it, nobody could sign in
        // to it until it has taken over.
        let Some(caller) = self.old.connected_user() else {
            return Ok(());
        };
        match server.ensure_connected(&caller).await {
            Err(error) if error.sign_in.is_none() => Err(error.cause),
            _ => Ok(()),
        }
    }
}
