//! JSON-RPC with one process or session: sending requests, and cancelling them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::Duration;

use bytes::Bytes;
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::abandoned::AbandonedCall;
use super::input_tasks::InputTasks;
use super::liveness::Liveness;
use super::pending::PendingRequests;
use super::trace;
use crate::catalog::Tool;
use crate::outbound::context::{InstanceContext, ServerContext, TimeLimits};
use crate::outbound::error::{Delivery, UpstreamError, UpstreamErrorKind, UpstreamResult};
use crate::outbound::request::{UpstreamId, UpstreamRequest};
use crate::outbound::transport::{OutgoingMessage, TapEvent, TransportHandle};
use crate::protocol::{Era, Method, Object, Raw, Revision, Rope, write};

/// How many answers and notifications may be on their way to one server.
const MAX_BACKGROUND_SENDS: usize = 1024;
const BACKGROUND_SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a well-behaved server may go on with a request after its cancellation.
const RUNS_AFTER_CANCELLATION: Duration = Duration::from_secs(30);

/// One transport to a server, and the requests that are open on it in both directions.
pub struct Connection {
    pub instance: Arc<InstanceContext>,
    pub transport: TransportHandle,
    pub pending: PendingRequests,
    /// The server's open input requests by their ids, each with the token that withdraws it.
    pub input_requests: Mutex<HashMap<Bytes, CancellationToken>>,
    /// A counter: each input request that waits to be attributed holds a clone.
    pub unattributed_inputs: Arc<()>,
    pub input_tasks: InputTasks,
    pub liveness: Liveness,
    /// Whether a user's request has been sent, after which nothing here may be shown to other
    /// users.
    pub has_user_request: AtomicBool,
    /// An index into `Revision::NEWEST_FIRST`.
    revision: AtomicU8,
    /// The first error for which the connection is to be replaced.
    failure: watch::Sender<Option<UpstreamError>>,
    background_sends: Arc<Semaphore>,
    has_dropped_send: AtomicBool,
    /// Ends the tasks that wait for something to send here, since an input request can outlast its
    /// call.
    alive: DropGuard,
}

impl Connection {
    pub fn new(instance: Arc<InstanceContext>, transport: TransportHandle) -> Arc<Connection> {
        Arc::new(Connection {
            instance,
            transport,
            pending: PendingRequests::new(),
            input_requests: Mutex::default(),
            unattributed_inputs: Arc::default(),
            input_tasks: InputTasks::default(),
            liveness: Liveness::default(),
            has_user_request: AtomicBool::new(false),
            revision: AtomicU8::new(1),
            failure: watch::Sender::new(None),
            background_sends: Arc::new(Semaphore::new(MAX_BACKGROUND_SENDS)),
            has_dropped_send: AtomicBool::new(false),
            alive: CancellationToken::new().drop_guard(),
        })
    }

    pub fn server(&self) -> &ServerContext {
        &self.instance.server
    }

    pub fn revision(&self) -> Revision {
        Revision::NEWEST_FIRST[usize::from(self.revision.load(Ordering::Relaxed))]
    }

    pub fn era(&self) -> Era {
        self.revision().era()
    }

    pub fn set_revision(&self, revision: Revision) {
        let newer = Revision::NEWEST_FIRST.iter().filter(|one| **one > revision);
        self.revision.store(newer.count() as u8, Ordering::Relaxed);
        if let Some(http) = self.transport.http() {
            http.set_revision(revision);
        }
    }

    /// Whether nothing is kept between requests, so that one connection can serve every user.
    pub fn is_stateless(&self) -> bool {
        self.era() == Era::Modern && self.transport.http().is_some()
    }

    /// Sends a request and waits for its answer. Dropping the future cancels the request.
    pub async fn call(
        self: &Arc<Self>,
        request: UpstreamRequest<'_>,
        tool: Option<&Tool>,
        limits: impl Into<TimeLimits>,
    ) -> UpstreamResult {
        let limits = limits.into();
        let (id, mut answered) = self.pending.open(request, !self.transport.is_queued())?;
        let mut guard = CancelOnDrop {
            connection: self,
            id: Some(id),
            request: &request,
        };
        let mut span = trace::begin(self.server(), self.revision(), &request, id);
        let message = match &span {
            Some(span) => trace::message(span, request, |request| self.compose(request, tool, id)),
            None => self.compose(request, tool, id),
        };
        let exchange = async {
            let answer = tokio::select! {
                biased;
                // The HTTP transport delivers the answer from inside `send`.
                sent = self.transmit(message) => match sent {
                    Ok(()) => answered.await,
                    Err(error) => return Err(error),
                },
                answer = &mut answered => answer,
            };
            answer.unwrap_or_else(|_| Err(UpstreamError::maybe_ran("its connection ended")))
        };
        let answer = tokio::select! {
            biased;
            answer = exchange => Ok(answer),
            cause = limits.reached(request.channel.map(|channel| &*channel.activity)) => Err(cause),
        };
        let answer = answer.unwrap_or_else(|cause| {
            let waited = format_duration(limits.inactivity.min(limits.total));
            let error = match guard.cancel() {
                Delivery::NotSent => {
                    UpstreamError::not_sent(format!("it read none of its input for {waited}"))
                }
                _ => UpstreamError::maybe_ran(cause),
            };
            Err(error.with_kind(UpstreamErrorKind::TimedOut))
        });
        match &answer {
            Ok(Ok(result)) if !self.is_stateless() => {
                self.instance.tasks.observe(id, request, result)
            }
            Err(error) if error.delivery != Delivery::MaybeRan => {
                _ = self.pending.abandon(id, None)
            }
            _ => {}
        }
        if answer.is_ok() {
            guard.id = None;
        }
        if let Some(span) = &mut span {
            trace::record_result(span, &answer);
        }
        answer
    }

    fn compose(
        &self,
        request: UpstreamRequest,
        tool: Option<&Tool>,
        id: UpstreamId,
    ) -> OutgoingMessage {
        let headers = self.is_stateless().then(|| request.headers(tool));
        OutgoingMessage {
            id: Some(id),
            body: request.body(id, self.era()),
            headers: headers.unwrap_or_default(),
        }
    }

    /// Sends a notification that has no parameters.
    pub async fn notify(self: &Arc<Self>, method: Method) -> Result<(), UpstreamError> {
        let message = write::notification(method, &Object::new());
        self.transmit(message.into()).await
    }

    fn transmit(
        self: &Arc<Self>,
        message: OutgoingMessage,
    ) -> impl Future<Output = Result<(), UpstreamError>> {
        if let Some(tap) = &self.server().tap {
            tap.note(TapEvent::Sent(message.body.clone()));
        }
        self.transport.send(self, message)
    }

    /// Tells a legacy server that the client's roots have changed.
    pub async fn notify_roots_changed(self: &Arc<Self>) -> Result<(), UpstreamError> {
        self.notify(Method::RootsChanged).await
    }

    /// Runs `work` until it finishes or the connection is dropped.
    pub fn while_alive<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        self.alive.token().clone().run_until_cancelled_owned(work)
    }

    /// Sends a message in the background, once `compose` has produced it.
    pub fn send_later(
        self: &Arc<Self>,
        compose: impl Future<Output = Option<Rope>> + Send + 'static,
    ) {
        let server = self.server().name.clone();
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let Ok(permit) = self.background_sends.clone().try_acquire_owned() else {
            // This is logged once, since a server that floods requests would otherwise flood the
            // log.
            if !self.has_dropped_send.swap(true, Ordering::Relaxed) {
                let cause = format!("{MAX_BACKGROUND_SENDS} are already on their way");
                tracing::warn!(server = &*server, cause, "messages to a server are dropped");
            }
            return;
        };
        let (connection, compose) = (Arc::downgrade(self), self.while_alive(compose));
        runtime.spawn(async move {
            if let Some(message) = compose.await.flatten()
                && let Some(connection) = connection.upgrade()
                && let sending = connection.transmit(message.into())
                && let Ok(Err(UpstreamError { cause, .. })) =
                    timeout(BACKGROUND_SEND_TIMEOUT, sending).await
            {
                tracing::warn!(server = &*server, cause, "a message was not delivered");
            }
            drop(permit);
        });
    }

    /// Marks the connection as failed, so that it is replaced. Requests that are running on it go
    /// on.
    pub fn mark_failed(&self, error: &UpstreamError) {
        self.failure.send_if_modified(|failure| {
            failure.is_none() && failure.replace(error.clone()).is_none()
        });
    }

    /// Ends the connection and the requests that are running on it.
    pub fn close(&self, error: &UpstreamError) {
        self.mark_failed(error);
        self.pending.close(error);
    }

    /// Takes back a report, for a session that turned out to have survived.
    pub fn clear_failure(&self) {
        self.failure.send_replace(None);
    }

    pub fn is_healthy(&self) -> bool {
        self.failure.borrow().is_none()
    }

    pub async fn until_failed(&self) -> UpstreamError {
        let mut failure = self.failure.subscribe();
        let failed = failure.wait_for(Option::is_some).await;
        let error = failed.ok().and_then(|error| error.clone());
        error.unwrap_or_else(|| UpstreamError::closed("its connection ended"))
    }
}

/// Cancels a request if its caller goes away.
struct CancelOnDrop<'a> {
    connection: &'a Arc<Connection>,
    id: Option<UpstreamId>,
    request: &'a UpstreamRequest<'a>,
}

impl CancelOnDrop<'_> {
    fn cancel(&mut self) -> Delivery {
        let Some(id) = self.id.take() else {
            return Delivery::MaybeRan;
        };
        let (connection, request) = (self.connection, self.request);
        let (server, sends_cancellation) = (connection.server(), self.may_send_cancellation());
        let channel = request.channel.filter(|_| connection.era() == Era::Legacy);
        let name = request.params.string("name");
        let call = channel.map(|channel| AbandonedCall {
            client: channel.preferences.session_id,
            name: server.masked_excerpt(name.as_deref().unwrap_or(request.method.as_str())),
            since: Instant::now(),
            may_run_for: if sends_cancellation {
                RUNS_AFTER_CANCELLATION
            } else {
                server.config.timeout
            },
            answered: None,
        });
        match connection.pending.abandon(id, call) {
            Some(false) => return Delivery::NotSent,
            Some(true) if sends_cancellation => {
                let params = Object::new().with("requestId", Raw::of(&id.0));
                let cancellation = write::notification(Method::Cancelled, &params);
                connection.send_later(std::future::ready(Some(cancellation)));
            }
            _ => {}
        }
        Delivery::MaybeRan
    }

    fn may_send_cancellation(&self) -> bool {
        let (connection, method) = (self.connection, self.request.method);
        // A cancellation kills the Python SDK's older stdio servers, with all that they are running.
        let may_crash_server =
            connection.server().is_process() && connection.revision() <= Revision::V2025_06_18;
        let affects_only_this_call = connection.instance.owner.get().is_some()
            && connection.pending.count() == 1
            && method.allows_input_required();
        // Over modern HTTP, closing the stream is the cancellation.
        method != Method::Initialize
            && !connection.is_stateless()
            && (!may_crash_server || affects_only_this_call)
    }
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.cancel();
    }
}
