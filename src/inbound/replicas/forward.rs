//! Forwards a client's request, unchanged, to the replica where it belongs. That replica checks the
//! credential again and runs the whole pipeline, and its response is streamed back.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::header::{CONTENT_LENGTH, EXPECT, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

use super::broadcast::broadcast;
use super::plan::ForwardPlan;
use crate::cluster::{self, Cluster, ForwardOutcome, Home, misdirected};
use crate::gateway::{Destination, Failure, Gateway};
use crate::http_server::ResponseBody;
use crate::http_server::response::empty;
use crate::inbound::edge::Edge;
use crate::inbound::frames::ClientFrame;
use crate::inbound::modern;
use crate::inbound::peer::ClientContext;
use crate::net::explain;
use crate::overload::{self, MEMORY, PER_CALL, PER_TRANSFER};
use crate::protocol::{Era, Method, headers};

/// Names the server that a request is for. The other replica echoes it if that server is stateless,
/// so that later requests need not be forwarded.
const SERVER_HEADER: HeaderName = HeaderName::from_static("trunkline-server");
/// A reply up to this size is read whole before it is relayed, so that a broken connection can
/// still be reported as a JSON-RPC error.
const MAX_BUFFERED: u64 = 256 << 10;
const SHUTTING_DOWN: &str = "the gateway is shutting down";

/// Marks a request that came from another replica, and so is not forwarded again.
#[derive(Clone)]
struct Forwarded;

pub fn is_forwarded(head: &Parts) -> bool {
    head.extensions.get::<Forwarded>().is_some()
}

/// Serves a request that another replica has forwarded, by way of `serve`.
pub async fn serve_forwarded<F: Future<Output = Response<ResponseBody>>>(
    gateway: &Gateway,
    mut request: Request<Incoming>,
    serve: impl FnOnce(Request<Incoming>) -> F,
) -> Response<ResponseBody> {
    request.extensions_mut().insert(Forwarded);
    let named = request.headers_mut().remove(SERVER_HEADER);
    let mut response = serve(request).await;
    let is_stateless = |name: &HeaderValue| {
        let name = percent_decode(name.as_bytes()).decode_utf8_lossy();
        let server = gateway.servers().named(&name);
        server.is_some_and(|server| server.is_stateless())
    };
    let hint = named.filter(is_stateless).map(|name| (SERVER_HEADER, name));
    response.headers_mut().extend(hint);
    response
}

/// Carries out a `ForwardPlan` for one HTTP request.
#[derive(derive_more::Constructor)]
pub struct Forwarder<'a> {
    edge: &'a Edge,
    cluster: &'a Arc<Cluster>,
    head: &'a Parts,
    peer: &'a ClientContext<'a>,
}

impl Forwarder<'_> {
    /// Sends the plan's broadcasts, and then its requests. Returns `None` if the message is also,
    /// or instead, to be served here.
    pub async fn execute(
        &self,
        message: &Bytes,
        plan: ForwardPlan,
    ) -> Option<Response<ResponseBody>> {
        let (edge, cluster, head) = (self.edge, self.cluster, self.head);
        let (from, mut is_for_here) = (self.peer.caller(Era::Legacy).principal, true);
        for part in plan.broadcasts.iter().filter(|_| !is_forwarded(head)) {
            is_for_here = broadcast(edge, cluster, &from, part).await || part != message;
        }
        if !is_for_here {
            return Some(empty(StatusCode::ACCEPTED));
        }
        let is_call = plan.has_call() && !is_forwarded(head);
        let _permit = match is_call.then(|| overload::admit(&from.user)).transpose() {
            Ok(permit) => permit,
            Err(cause) => return Some(plan.fail(|_| Failure::overloaded(cause)).into_response()),
        };
        self.forward(message, plan).await
    }

    /// Forwards the request. Returns `None` if it is to be served here. If that is only because the
    /// user's home is unreachable, the pipeline refuses whatever needs an instance, and says why.
    pub async fn forward(
        &self,
        message: &Bytes,
        plan: ForwardPlan,
    ) -> Option<Response<ResponseBody>> {
        let (cluster, user) = (self.cluster, &self.peer.identity.user);
        let make = || copy_request(self.head, message, &plan);
        // It gives `None` for a forwarded request that belongs on yet another replica.
        let sending = async {
            Some(match (plan.destination, is_forwarded(self.head)) {
                (Destination::Home, true) => match cluster.find_uncached(user).await {
                    Ok(Home::There(_)) => return None,
                    _ => ForwardOutcome::NotSent,
                },
                (Destination::Home, false) => cluster.send_to_home(user, plan.retry(), make).await,
                (Destination::Replica(id), false) => cluster.send_to_replica(id, make()).await,
                _ => ForwardOutcome::NotSent,
            })
        };
        let stop = &self.edge.gateway.shared.stop;
        let outcome = match stop.run_until_cancelled(sending).await {
            Some(Some(outcome)) => outcome,
            Some(None) => return Some(misdirected()),
            None => ForwardOutcome::MaybeRan(SHUTTING_DOWN.into()),
        };
        let cause = match outcome {
            ForwardOutcome::Answered(response) => return Some(self.relay(response, plan).await),
            ForwardOutcome::NotSent if plan.requests.iter().any(|one| one.is_parked) => {
                "the gateway's replica that was running it is gone".into()
            }
            ForwardOutcome::NotSent => return None,
            ForwardOutcome::MaybeRan(cause) => cause,
        };
        plan.has_call()
            .then(|| plan.unknown_outcome(&cause).into_response())
    }

    async fn relay(
        &self,
        response: Response<Incoming>,
        plan: ForwardPlan,
    ) -> Response<ResponseBody> {
        let (cluster, user) = (self.cluster, &self.peer.identity.user);
        let (mut head, body) = response.into_parts();
        head.version = Default::default();
        if head.headers.remove(SERVER_HEADER).is_some()
            && let Some(server) = plan.server()
        {
            server.assume_stateless();
        }
        let reserve = |bytes| MEMORY.force_reserve(Some(user), bytes).0;
        let max_size = body.size_hint().upper();
        let body = if headers::has_content_type(&head.headers, headers::EVENT_STREAM) {
            self.relay_events(body, plan)
        } else if max_size.is_some_and(|size| size <= MAX_BUFFERED) {
            match body.collect().await {
                Ok(whole) => {
                    let whole = whole.to_bytes();
                    reserve(whole.len() as u64).attach_to_bytes(whole).into()
                }
                Err(error) => {
                    let cause = cluster.record_lost_request(&explain(&error));
                    return plan.unknown_outcome(&cause).into_response();
                }
            }
        } else {
            let chunks = body.into_data_stream().map_err(io::Error::other);
            ResponseBody::stream(reserve(PER_TRANSFER).attach_to_stream(chunks))
        };
        Response::from_parts(head, body)
    }

    /// Relays an event stream. If either replica stops, the stream ends as a local one would.
    fn relay_events(&self, body: Incoming, plan: ForwardPlan) -> ResponseBody {
        let (gateway, cluster) = (&self.edge.gateway, self.cluster.clone());
        let reserve = || MEMORY.force_reserve(Some(&self.peer.identity.user), PER_CALL);
        let reservation = plan.has_call().then(reserve);
        let listening = match &plan.requests[..] {
            [] => Some(None),
            [request] if request.method == Method::Listen => Some(Some(request.id.clone())),
            _ => None,
        };
        let until = match listening {
            Some(_) => gateway.draining.clone(),
            None => gateway.shared.stop.clone(),
        };
        let last_frame = move |broken: Option<hyper::Error>| match (&listening, broken) {
            (Some(id), None) => id.as_ref().map(modern::closing),
            (Some(_), Some(_)) => None,
            (None, broken) => {
                let cause = broken.map(|error| cluster.record_lost_request(&explain(&error)));
                let cause = cause.as_deref().unwrap_or(SHUTTING_DOWN);
                Some(ClientFrame::Reply(plan.unknown_outcome(cause)))
            }
        };
        let start = (body.into_data_stream(), *b"\n\n", until, last_frame);
        let pieces = stream::unfold(Some(start), async |state| {
            let (mut chunks, mut tail, until, last_frame) = state?;
            let is_between_events = tail == *b"\n\n";
            let broken = tokio::select! {
                chunk = chunks.next() => match chunk? {
                    Ok(chunk) => {
                        let end = &chunk[chunk.len().saturating_sub(2)..];
                        tail = end.iter().fold(tail, |tail, byte| [tail[1], *byte]);
                        let state = Some((chunks, tail, until, last_frame));
                        return Some((stream::iter([Ok(chunk)]).left_stream(), state));
                    }
                    Err(error) => Some(error),
                },
                () = until.cancelled(), if is_between_events => None,
            };
            let end_of_event = (!is_between_events).then(|| Ok(Bytes::from_static(b"\n\n")));
            let last = stream::iter(last_frame(broken)).flat_map(ClientFrame::into_event);
            Some((stream::iter(end_of_event).chain(last).right_stream(), None))
        });
        // The closure owns the reservation, which therefore ends with the stream.
        ResponseBody::stream(pieces.flatten().inspect(move |_| _ = &reservation))
    }
}

fn copy_request(head: &Parts, message: &Bytes, plan: &ForwardPlan) -> Request<Full<Bytes>> {
    let mut request = cluster::request(head.uri.path(), message.clone());
    *request.method_mut() = head.method.clone();
    let headers = request.headers_mut();
    *headers = head.headers.clone();
    // The first two have been checked here. hyper leaves out those that HTTP/2 forbids.
    for name in [HOST, ORIGIN, CONTENT_LENGTH, EXPECT, SERVER_HEADER] {
        headers.remove(name);
    }
    if let Some(server) = plan.server() {
        let name = utf8_percent_encode(server.name(), NON_ALPHANUMERIC).to_string();
        headers.extend(name.try_into().ok().map(|name| (SERVER_HEADER, name)));
    }
    request
}
