//! A legacy server's requests: pings, which the gateway answers, and input requests for a client.

use std::future::ready;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::attribution::{Attribution, RequestOrigin};
use super::connection::Connection;
use crate::notifications::{CallChannel, InputWait};
use crate::outbound::transport::StreamRequestId;
use crate::protocol::{
    ClientCapabilities, Method, Object, Outcome, Raw, Request, RpcError, code, meta, write,
};

/// The most input requests open at once. It is half of a connection's background sends, so that
/// pings and cancellations always get through.
const MAX_OPEN: usize = 512;
/// How long an input request waits for its call to become certain.
const ATTRIBUTION_TIMEOUT: Duration = Duration::from_secs(30);
const ATTRIBUTION_POLL: Duration = Duration::from_millis(20);
/// How long an unanswered input request may keep another waiting. It is under
/// `ATTRIBUTION_TIMEOUT`, so that the other can still be asked.
const YIELD_AFTER: Duration = Duration::from_secs(25);

/// A server's input request on its way to a client.
struct PendingInput {
    connection: Weak<Connection>,
    method: Method,
    params: Object,
    needed: ClientCapabilities,
    origin: RequestOrigin,
    /// The calls that have carried it.
    tried: Vec<Arc<CallChannel>>,
    /// Stops the timeouts of the calls that may have raised it.
    waiting_calls: Vec<InputWait>,
    /// Counts it among its connection's `unattributed_inputs`.
    undecided: Option<Arc<()>>,
}

/// The receiver of a client's answer.
type AnswerReceiver = oneshot::Receiver<Outcome>;

impl Connection {
    pub fn on_request(self: &Arc<Self>, request: Request, stream: StreamRequestId) {
        let id = request.id.clone();
        if let Some(outcome) = self.handle_request(request, stream).transpose() {
            self.send_later(ready(Some(write::response(&id, &outcome))));
        }
    }

    /// Returns the result if it is known at once, and otherwise arranges for it to be sent.
    fn handle_request(
        self: &Arc<Self>,
        request: Request,
        stream: StreamRequestId,
    ) -> Result<Option<Object>, RpcError> {
        let too_wide = |wide| RpcError::invalid_params(format!("Invalid params: {wide}"));
        request.params.check_member_count().map_err(too_wide)?;
        if let Some(needed) = ClientCapabilities::needed_for(request.method, &request.params) {
            return self.handle_input_request(request, needed, stream);
        }
        let outcome = self.input_tasks.answer(request.method, &request.params);
        match request.method {
            Method::Ping => return Ok(Some(Object::new())),
            Method::TaskResult => {
                self.check_open_count()?;
                self.answer_unless_withdrawn(request.id, outcome);
            }
            Method::GetTask | Method::CancelTask => {
                self.send_later(async move { Some(write::response(&request.id, &outcome.await)) });
            }
            _ => return Err(request.method_not_found()),
        }
        Ok(None)
    }

    fn handle_input_request(
        self: &Arc<Self>,
        request: Request,
        needed: ClientCapabilities,
        stream: StreamRequestId,
    ) -> Result<Option<Object>, RpcError> {
        if !self.server().features.has(needed) {
            let name = needed.name();
            let why =
                format!("This server's `clientFeatures` in the gateway do not include {name}.");
            return Err(RpcError::new(code::METHOD_NOT_FOUND, why));
        }
        self.check_open_count()?;
        let (method, mut params) = (request.method, request.params);
        let as_task = params.remove("task").filter(|task| task.is_object());
        let is_for_roots = method == Method::ListRoots;
        if is_for_roots {
            let known = match stream.and_then(|request| self.pending.channel(request)) {
                Some(channel) => self.instance.roots.give_from(&channel),
                None => self.instance.roots.give(),
            };
            if known.is_some() {
                return Ok(known);
            }
        }
        let mut input = PendingInput {
            connection: Arc::downgrade(self),
            origin: RequestOrigin::of(self, stream, &params),
            method,
            params,
            needed,
            tried: Vec::new(),
            waiting_calls: Vec::new(),
            undecided: None,
        };
        // It is routed before returning, so that it reaches its client before what the server sends
        // next.
        let first = input.route()?;
        let instance = self.instance.clone();
        let awaited_roots = is_for_roots.then(|| instance.roots.await_answer());
        let outcome = async move {
            let _awaited_roots = awaited_roots;
            let (answer, channel) = input.until_answered(first).await?;
            if is_for_roots && instance.owner.get().is_some() {
                instance.roots.note_given(&channel, &answer);
            }
            Ok(answer)
        };
        let Some(options) = as_task else {
            self.answer_unless_withdrawn(request.id, outcome);
            return Ok(None);
        };
        let task = self.input_tasks.create(&options)?;
        let created = Object::new().with("task", task.state().to_raw());
        tokio::spawn(self.while_alive(async move { task.run(outcome).await }));
        Ok(Some(created))
    }

    /// Sends the outcome when it is ready, unless the server cancels its request first. Until then
    /// the request counts as open.
    fn answer_unless_withdrawn(
        self: &Arc<Self>,
        id: Raw,
        outcome: impl Future<Output = Outcome> + Send + 'static,
    ) {
        let key = id.bytes().cloned().unwrap_or_default();
        let withdrawn = CancellationToken::new();
        self.input_requests
            .lock()
            .insert(key.clone(), withdrawn.clone());
        let forget = scopeguard::guard((Arc::downgrade(self), key), |(connection, key)| {
            if let Some(connection) = connection.upgrade() {
                connection.input_requests.lock().remove(&key);
            }
        });
        self.send_later(async move {
            let _forget = forget;
            let outcome = withdrawn.run_until_cancelled(outcome).await?;
            Some(write::response(&id, &outcome))
        });
    }

    fn check_open_count(&self) -> Result<(), RpcError> {
        if self.input_requests.lock().len() >= MAX_OPEN {
            let why = format!("{MAX_OPEN} input requests are already open.");
            return Err(RpcError::internal(why));
        }
        Ok(())
    }
}

impl PendingInput {
    /// Queues it on a call that has not carried it yet, preferably one whose client is reading now.
    /// Returns `None` while it is not certain whose the request is.
    fn route(&mut self) -> Result<Option<AnswerReceiver>, RpcError> {
        let connection = self.connection.upgrade().ok_or_else(unattributed)?;
        let attribution = self.origin.attribute(&connection.pending);
        let calls = match &attribution {
            Attribution::Client(calls, _) | Attribution::Undecided(calls) => calls,
            Attribution::MaybeAbandoned => {
                let why = "The gateway cannot tell whose call raised this request, so nobody was asked: a call \
                    that was just cancelled may still be running. Try again in half a minute.";
                return Err(RpcError::new(code::METHOD_NOT_FOUND, why));
            }
            Attribution::Nobody => return Err(unattributed()),
        };
        let open = calls.iter().map(|call| call.activity.begin_input_wait());
        self.waiting_calls = open.collect();
        self.undecided = None;
        if matches!(attribution, Attribution::Undecided(_)) {
            // If every call waits for an answer, none will end. Refusing this one lets its call end.
            let with_this_one = Arc::strong_count(&connection.unattributed_inputs);
            if !calls.is_empty() && with_this_one >= calls.len() {
                return Err(unattributed());
            }
            for parked in calls.iter().filter(|call| !call.is_client_reading()) {
                parked.activity.note_contention();
            }
            self.undecided = Some(connection.unattributed_inputs.clone());
            return Ok(None);
        }
        let fitting = calls.iter().filter(|channel| {
            channel.preferences.capabilities.has(self.needed)
                && !self.tried.iter().any(|tried| Arc::ptr_eq(tried, channel))
        });
        // Among equals, `max_by_key` picks the last, which is the newest.
        let Some(channel) = fitting.max_by_key(|channel| channel.is_client_reading()) else {
            return Err(if self.tried.is_empty() {
                let why = format!("No calling client supports {}.", self.needed.name());
                RpcError::new(code::METHOD_NOT_FOUND, why)
            } else {
                RpcError::internal("The client gave no answer.")
            });
        };
        let server = connection.server().name.clone();
        let mut params = self.params.clone();
        // Only an elicitation can confirm something, and only it has a text for the person.
        if let (Method::Elicit, Attribution::Client(_, Some(warning))) = (self.method, &attribution)
        {
            let message = self.params.string("message").unwrap_or_default();
            params.set("message", Raw::of(&format!("{warning}\n\n{message}")));
        }
        let answered = channel.request_input(server, self.method, params, calls.len() > 1);
        self.tried.push(channel.clone());
        Ok(Some(answered))
    }

    /// Waits until it is certain whose the request is, and routes it.
    async fn until_attributed(&mut self) -> Result<AnswerReceiver, RpcError> {
        let began = Instant::now();
        while began.elapsed() < ATTRIBUTION_TIMEOUT {
            sleep(ATTRIBUTION_POLL).await;
            if let Some(answered) = self.route()? {
                return Ok(answered);
            }
        }
        Err(unattributed())
    }

    /// Returns when it has long been with a modern client and keeps another input request waiting.
    /// Such a client cannot say that it has dropped a request, so its call must end before it can
    /// be ruled out.
    async fn until_blocking_another(&self) {
        sleep(YIELD_AFTER).await;
        match self.tried.last() {
            Some(carrier) => carrier.activity.until_contention().await,
            None => std::future::pending().await,
        }
    }

    /// The answer, and the call whose client gave it. A call that ends before it could ask hands
    /// the input request on to its client's other calls, as it may not have been its own.
    async fn until_answered(
        mut self,
        mut routed: Option<AnswerReceiver>,
    ) -> Result<(Object, Arc<CallChannel>), RpcError> {
        let mut answer = loop {
            let answered = match routed {
                Some(answered) => answered,
                None => self.until_attributed().await?,
            };
            routed = tokio::select! {
                answer = answered => match answer {
                    Ok(outcome) => break outcome?,
                    Err(_) => self.route()?,
                },
                () = self.until_blocking_another() => {
                    let why = "The client gave no answer, and another call needs to ask.";
                    return Err(RpcError::internal(why));
                }
            };
        };
        // The client knows the task by another id, and may not name one of its choosing.
        meta::remove_from(&mut answer, meta::RELATED_TASK);
        let mut own_meta = self.params.object("_meta").unwrap_or_default();
        if let Some(task) = own_meta.remove(meta::RELATED_TASK) {
            answer.edit("_meta", |meta| meta.set(meta::RELATED_TASK, task));
        }
        Ok((answer, self.tried.pop().ok_or_else(unattributed)?))
    }
}

fn unattributed() -> RpcError {
    let why = "The gateway cannot tell whose call raised this request, so nobody was asked. \
        Try again when no other call to this server is running.";
    RpcError::new(code::METHOD_NOT_FOUND, why)
}
