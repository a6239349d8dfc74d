//! The Streamable HTTP transport: a POST for each message, with the legacy era's session.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::RwLock;
use tokio::time::{sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::context::TransportContext;
use super::error_response::{classify, read_start};
use super::events::EventReader;
use super::remote::{RemoteClient, RequestTarget};
use super::sink::{FrameSink, OutgoingMessage};
use crate::net::explain;
use crate::outbound::backoff::backoff;
use crate::outbound::decode;
use crate::outbound::error::{Delivery, Symptom, UpstreamError, UpstreamErrorKind};
use crate::outbound::request::UpstreamId;
use crate::protocol::{Revision, headers};
use crate::spool::Collected;

/// How many tries in a row may fail to get a broken stream back.
const RESUME_ATTEMPTS: u32 = 4;
const RESUME_DELAY: Duration = Duration::from_millis(100);
const MAX_RESUME_DELAY: Duration = Duration::from_secs(30);
const DELETE_TIMEOUT: Duration = Duration::from_secs(2);

/// A Streamable HTTP endpoint and its session, if it has one. Dropping it deletes the session.
pub struct HttpTransport {
    remote: Arc<RemoteClient>,
    /// The configured target, with the session, the revision and any redirect applied.
    target: RwLock<RequestTarget>,
    context: Arc<TransportContext>,
    /// Makes shutdown wait until the session's DELETE is under way.
    _cleanup: TaskTrackerToken,
}

/// Where an event stream stopped, so that it can be resumed.
#[derive(Default)]
pub struct StreamPosition {
    pub last_id: Option<Bytes>,
    pub retry: Option<Duration>,
}

impl StreamPosition {
    pub fn advance(&mut self, events: &EventReader) {
        self.last_id = events.decoder.last_id.clone().or(self.last_id.take());
        self.retry = events.decoder.retry.or(self.retry);
    }
}

impl HttpTransport {
    pub fn new(context: Arc<TransportContext>, remote: Arc<RemoteClient>) -> HttpTransport {
        HttpTransport {
            target: RwLock::new(remote.target.clone()),
            remote,
            _cleanup: context.cleanup.token(),
            context,
        }
    }

    fn is_modern(&self) -> bool {
        let target = self.target.read();
        let version = target.headers.get(headers::PROTOCOL_VERSION);
        version.is_some_and(|version| version == Revision::MODERN.as_str())
    }

    pub fn set_revision(&self, revision: Revision) {
        let version = HeaderValue::from_static(revision.as_str());
        let headers = &mut self.target.write().headers;
        headers.insert(headers::PROTOCOL_VERSION, version);
    }

    /// Whether it is HTTP without TLS.
    pub fn is_plain(&self) -> bool {
        self.remote.target.uri.scheme_str() == Some("http")
    }

    pub fn has_session(&self) -> bool {
        self.has_header(headers::SESSION_ID)
    }

    fn has_header(&self, name: HeaderName) -> bool {
        self.target.read().headers.contains_key(name)
    }

    /// Posts a message, and delivers the response's frames to the sink until a request has its
    /// answer.
    pub async fn post(
        &self,
        sink: &Arc<impl FrameSink>,
        message: OutgoingMessage,
    ) -> Result<(), UpstreamError> {
        let target = || {
            let mut target = self.target.read().clone();
            for (name, value) in &message.headers {
                target.headers.insert(name, value.clone());
            }
            target
        };
        let (response, moved) = self
            .remote
            .request(&self.context, &Method::POST, &message.body, target)
            .await?;
        if let Some(uri) = moved {
            self.target.write().uri = uri;
        }
        if !response.status().is_success() {
            let (context, id, had_session) = (&self.context, message.id, self.has_session());
            return Box::pin(deliver_error(context, &**sink, response, id, had_session)).await;
        }
        let Some(id) = message.id else {
            return Ok(());
        };
        if let Some(session) = response.headers().get(headers::SESSION_ID) {
            self.adopt(session);
        }
        let status = response.status();
        let mut events = EventReader::new(&self.context, response);
        match deliver_response(&self.context, sink, id, &mut events).await {
            Ok(()) => {
                events.release();
                Ok(())
            }
            Err(broken) if events.decoder.last_id.is_some() && !self.is_modern() => {
                Box::pin(self.resume(sink, id, events, broken)).await
            }
            Err(_) if status != StatusCode::OK => {
                let cause = format!("it answered HTTP {status} with no result");
                Err(UpstreamError::maybe_ran(cause).with_symptom(Symptom::NotThisTransport))
            }
            Err(broken) => Err(broken),
        }
    }

    /// Takes the session from the answer to `initialize`, the one request that names no revision.
    fn adopt(&self, session: &HeaderValue) {
        // A copy, so that the session does not pin the buffer that the response came in.
        if !self.has_header(headers::PROTOCOL_VERSION)
            && let Ok(mut session) = HeaderValue::from_bytes(session.as_bytes())
        {
            session.set_sensitive(true);
            let headers = &mut self.target.write().headers;
            headers.insert(headers::SESSION_ID, session);
        }
    }

    /// Asks for the rest of a stream that broke. The request itself is never sent again.
    async fn resume(
        &self,
        sink: &Arc<impl FrameSink>,
        id: UpstreamId,
        mut events: EventReader,
        mut broken: UpstreamError,
    ) -> Result<(), UpstreamError> {
        let (mut position, mut failures) = (StreamPosition::default(), 0);
        position.advance(&events);
        while failures < RESUME_ATTEMPTS {
            let asked = position.retry.unwrap_or_default().min(MAX_RESUME_DELAY);
            sleep(backoff(RESUME_DELAY, Duration::from_secs(2), failures).max(asked)).await;
            failures += 1;
            events = match self.get(&position).await {
                Ok(events) => events,
                Err(error) => {
                    broken.cause = format!("its stream broke, and on resuming {}", error.cause);
                    // The server may not yet have noticed that the old stream is gone.
                    let is_conflict = error.kind == UpstreamErrorKind::Status(StatusCode::CONFLICT);
                    if error.delivery == Delivery::Rejected && !is_conflict {
                        break;
                    }
                    continue;
                }
            };
            match deliver_response(&self.context, sink, id, &mut events).await {
                Ok(()) => return Ok(()),
                Err(error) => broken = error,
            }
            // A server that set a pace is polling on purpose, and the call's timeout bounds that.
            position.advance(&events);
            if events.decoder.last_id.is_some() || position.retry.is_some() {
                failures = 0;
            }
        }
        Err(broken)
    }

    /// Opens the session's stream, or resumes the one that `position` is in.
    pub async fn get(&self, position: &StreamPosition) -> Result<EventReader, UpstreamError> {
        let target = || {
            let mut target = self.target.read().clone();
            if let Some(Ok(id)) = position.last_id.as_deref().map(HeaderValue::from_bytes) {
                target.headers.insert(headers::LAST_EVENT_ID, id);
            }
            target
        };
        Ok(open_stream(&self.remote, &self.context, target).await?.0)
    }
}

/// GETs an event stream, and gives the URI that it came from if that is not the target's.
pub async fn open_stream(
    remote: &RemoteClient,
    context: &TransportContext,
    target: impl Fn() -> RequestTarget,
) -> Result<(EventReader, Option<http::Uri>), UpstreamError> {
    let target = || {
        let mut target = target();
        target.headers.remove(CONTENT_TYPE);
        let accept = HeaderValue::from_static(headers::EVENT_STREAM);
        target.headers.insert(ACCEPT, accept);
        target
    };
    let (response, moved) = remote
        .request(context, &Method::GET, &Bytes::new(), target)
        .await?;
    if !response.status().is_success() {
        let error = classify(context, &read_start(context, response).await, None, false);
        if error.rpc_error().is_none() {
            return Err(error);
        }
    } else if headers::has_content_type(response.headers(), headers::EVENT_STREAM) {
        return Ok((EventReader::new(context, response), moved));
    }
    let error = UpstreamError::rejected("it answered with no event stream");
    Err(error.with_symptom(Symptom::NotThisTransport))
}

/// Handles the error response to a POST: the server's own JSON-RPC error goes to the sink, and
/// anything else is returned.
pub async fn deliver_error(
    context: &TransportContext,
    sink: &impl FrameSink,
    response: Response<Incoming>,
    id: Option<UpstreamId>,
    had_session: bool,
) -> Result<(), UpstreamError> {
    let response = read_start(context, response).await;
    let error = classify(context, &response, id, had_session);
    let may_be_about_session = had_session || error.kind == UpstreamErrorKind::Expired;
    let Some(own) = error.rpc_error().filter(|_| !may_be_about_session) else {
        return Err(error);
    };
    if let Some(id) = id {
        sink.on_error_response(id, own.clone());
    }
    Ok(())
}

/// Delivers a response's messages until one of them answers the request.
async fn deliver_response(
    context: &TransportContext,
    sink: &Arc<impl FrameSink>,
    id: UpstreamId,
    events: &mut EventReader,
) -> Result<(), UpstreamError> {
    let mut stray = String::new();
    events.is_for_one_request = true;
    let broke =
        |error| UpstreamError::maybe_ran(format!("its connection broke ({})", explain(&error)));
    while let Some((_, frame)) = events.next_message().await.map_err(broke)? {
        if let Ok(Collected::Memory(bytes)) = &frame
            && events.has_ended()
        {
            // An event that was cut short is not malformed: the stream is resumed from before it.
            if events.decoder.last_id.is_some() && decode::in_memory(bytes).is_err() {
                continue;
            } else if !bytes.trim_ascii_start().starts_with(b"{") {
                stray = format!(", only: {}", context.quote(&String::from_utf8_lossy(bytes)));
            }
        }
        if sink.on_frame(frame, Some(id)).await {
            return Ok(());
        }
    }
    let cause = format!("its response ended with no answer{stray}");
    Err(UpstreamError::maybe_ran(cause).with_symptom(Symptom::NotThisTransport))
}

impl Drop for HttpTransport {
    fn drop(&mut self) {
        if !self.has_session() || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let (context, remote) = (self.context.clone(), self.remote.clone());
        let token = context.bearer.as_ref().and_then(|bearer| bearer.last());
        let target = self.target.read().clone().with_token(token.as_deref());
        self.context.cleanup.spawn(async move {
            let nothing = Bytes::new();
            let deleting = remote.send(&context, &Method::DELETE, &nothing, || target.clone());
            // A server that does not hear this lets the session expire.
            let _ = timeout(DELETE_TIMEOUT, deleting).await;
        });
    }
}
