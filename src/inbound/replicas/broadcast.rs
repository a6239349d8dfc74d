//! Broadcasts the messages that may concern a call or a session on any replica: input responses,
//! cancellations, changes of roots, and the end of a session. They are rare, so every replica gets
//! them.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;

use crate::cluster::{self, Cluster, misdirected};
use crate::http_server::{RequestBody, ResponseBody};
use crate::identity::{Principal, SessionId};
use crate::inbound::edge::Edge;
use crate::protocol::{Message, Method, Object, strict};

/// Receives a client's message. An empty body means that the session has ended.
const DELIVER_PATH: &str = "/replica/word/tell";
/// Receives a cancellation, and returns how many running requests it matches.
const COUNT_PATH: &str = "/replica/word/count";

const USER_HEADER: HeaderName = HeaderName::from_static("trunkline-user");
const SESSION_HEADER: HeaderName = HeaderName::from_static("trunkline-session");
const MATCHES_HEADER: HeaderName = HeaderName::from_static("trunkline-matches");

pub fn is_broadcast_path(path: &str) -> bool {
    path == DELIVER_PATH || path == COUNT_PATH
}

/// Sends a message to the other replicas. Returns whether it should also be handled here.
pub async fn broadcast(edge: &Edge, cluster: &Cluster, from: &Principal, message: &Bytes) -> bool {
    let request = |path| build_request(path, from, message.clone());
    if let Some(local) = count_cancelled(edge, from, message) {
        // As on one replica, an id that could mean either of two requests cancels neither.
        let counts = cluster.send_to_all(|| request(COUNT_PATH)).await;
        let count = |(_, response): &(_, Response<Incoming>)| {
            let matches = response.headers().get(MATCHES_HEADER)?;
            matches.to_str().ok()?.parse::<usize>().ok()
        };
        let remote: usize = counts.iter().filter_map(count).sum();
        if remote == 0 || local + remote > 1 {
            return remote == 0;
        }
    }
    cluster.send_to_all(|| request(DELIVER_PATH)).await;
    true
}

/// Handles a message that another replica has broadcast.
pub async fn serve_broadcast(edge: &Edge, request: Request<Incoming>) -> Response<ResponseBody> {
    let (head, body) = request.into_parts();
    let field = |name| hex::decode(head.headers.get(name)?).ok();
    let user = field(USER_HEADER).and_then(|user| String::from_utf8(user).ok());
    let (Some(user), Ok(message)) = (user, RequestBody::new(body).read().await) else {
        return misdirected();
    };
    let from = Principal {
        user: user.into(),
        session: field(SESSION_HEADER).and_then(|id| id.try_into().ok().map(SessionId)),
    };
    let mut response = Response::<ResponseBody>::default();
    if head.uri.path() == COUNT_PATH {
        let count = count_cancelled(edge, &from, &message).unwrap_or_default();
        response.headers_mut().insert(MATCHES_HEADER, count.into());
        return response;
    }
    match strict::read(&message) {
        Ok((Message::Response { id, outcome }, _)) => {
            _ = edge.legacy.pending_inputs.answer(&from, &id, outcome)
        }
        Ok((Message::Notification { method, params }, _)) => {
            handle_notification(edge, &from, method, &params)
        }
        _ if message.is_empty() => edge.release_session(&from),
        _ => *response.status_mut() = StatusCode::BAD_REQUEST,
    }
    response
}

fn handle_notification(edge: &Edge, from: &Principal, method: Method, params: &Object) {
    match (method, from.session, params.get("requestId")) {
        (Method::Cancelled, Some(session), Some(id)) => edge.requests.cancel(session, id),
        (Method::RootsChanged, ..) => {
            let servers = edge.gateway.servers().iter();
            servers.for_each(|server| server.roots_changed(from));
        }
        _ => {}
    }
}

/// Counts the requests here that a cancellation matches. Returns `None` for any other message.
fn count_cancelled(edge: &Edge, from: &Principal, message: &Bytes) -> Option<usize> {
    let (Message::Notification { method, params }, _) = strict::read(message).ok()? else {
        return None;
    };
    let id = params.get("requestId")?;
    (method == Method::Cancelled).then_some(edge.requests.count(from.session?, id))
}

fn build_request(path: &str, from: &Principal, message: Bytes) -> Request<Full<Bytes>> {
    let mut request = cluster::request(path, message);
    let mut add = |name: HeaderName, bytes: &[u8]| {
        if let Ok(value) = HeaderValue::try_from(hex::encode(bytes)) {
            request.headers_mut().insert(name, value);
        }
    };
    add(USER_HEADER, from.user.as_bytes());
    if let Some(session) = from.session {
        add(SESSION_HEADER, &session.0);
    }
    request
}
