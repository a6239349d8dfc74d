//! Streamable HTTP toward clients. A request passes, in order: Host and Origin, the credential,
//! the path, and then its method's handler.

mod body;
mod guard;
mod listener;
mod read;
mod respond;

pub use body::Body;
pub use guard::Guard;
pub use listener::listen;
pub use respond::with_content_type;

use std::sync::Arc;

use http::header::{ACCEPT, ALLOW, AUTHORIZATION, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use tokio_util::task::TaskTracker;

use super::edge::{Edge, Peer, Presented};
use super::legacy;
use crate::catalog::{EndpointId, Layout};
use crate::identity::{Identity, Keys, LOCAL};
use crate::protocol::{Era, Raw, headers};
use respond::{empty, refusal};

pub struct Front {
    edge: Arc<Edge>,
    guard: Guard,
    /// `None` when there is no `auth`.
    keys: Option<Keys>,
    local: Arc<Identity>,
    /// Holds the calls that go on after their client has gone.
    running: TaskTracker,
}

impl Front {
    pub fn new(
        edge: Arc<Edge>,
        guard: Guard,
        keys: Option<Keys>,
        running: TaskTracker,
    ) -> Arc<Front> {
        Arc::new(Front {
            edge,
            guard,
            keys,
            local: Identity::named(LOCAL, Vec::new()),
            running,
        })
    }

    pub async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let mut body = read::Unread::new(body);
        let origin = match self.guard.admit(&head) {
            Ok(origin) => origin,
            Err(why) => return refusal(StatusCode::FORBIDDEN, why),
        };
        let mut response = match self.peer(&head) {
            _ if head.method == Method::OPTIONS && origin.is_some() => guard::preflight(&head),
            Err(refused) => *refused,
            Ok(peer) if head.method == Method::POST => self.post(&head, peer, &mut body).await,
            Ok(peer) => Box::pin(self.session_method(&head.method, peer)).await,
        };
        if let Some(origin) = origin {
            guard::allow_origin(origin, response.headers_mut());
        }
        response
    }

    fn peer<'a>(&self, head: &'a Parts) -> Result<Peer<'a>, Box<Response<Body>>> {
        let not_found = || {
            refusal(
                StatusCode::NOT_FOUND,
                "Not found: the endpoints are /mcp, /mcp/<server> and /mcp/<profile>",
            )
        };
        let name = head
            .uri
            .path()
            .strip_prefix("/mcp")
            .filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let name = name.ok_or_else(not_found)?.trim_matches('/');
        let identity = self.authenticate(&head.headers)?;
        let endpoint = self.endpoint(name).ok_or_else(not_found)?;
        let session = head
            .headers
            .get(headers::SESSION_ID)
            .filter(|token| !token.is_empty())
            .map_or(Presented::Nothing, |token| {
                let opened = self.edge.sessions.open(
                    &self.edge.gateway.sealer,
                    &identity.user,
                    token.as_bytes(),
                );
                opened.map_or(Presented::Invalid, Presented::Valid)
            });
        let can_stream = head.headers.get_all(ACCEPT).iter().any(|accept| {
            let accept = accept.to_str().unwrap_or_default();
            accept.contains(headers::EVENT_STREAM)
                || accept.contains("*/*")
                || accept.contains("text/*")
        });
        Ok(Peer {
            identity,
            endpoint,
            headers: Some(&head.headers),
            session,
            connection: None,
            can_stream,
        })
    }

    fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Identity>, Box<Response<Body>>> {
        let Some(keys) = &self.keys else {
            return Ok(self.local.clone());
        };
        let credential = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked(7));
        let key = credential
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
            .map(|(_, key)| key.trim_ascii());
        key.and_then(|key| keys.user(key)).cloned().ok_or_else(|| {
            self.edge.gateway.services.metrics.auth_failures.inc();
            let (challenge, why) = match key {
                Some(_) => (
                    r#"Bearer error="invalid_token""#,
                    "Unauthorized: the API key is not known",
                ),
                None => (
                    "Bearer",
                    "Unauthorized: send an API key as `Authorization: Bearer <key>`",
                ),
            };
            let mut response = refusal(StatusCode::UNAUTHORIZED, why);
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
            Box::new(response)
        })
    }

    fn endpoint(&self, name: &str) -> Option<EndpointId> {
        if name.is_empty() {
            return Some(Layout::MERGED);
        }
        self.edge
            .gateway
            .layout()
            .endpoint_named(&percent_decode_str(name).decode_utf8().ok()?)
    }

    async fn post(&self, head: &Parts, peer: Peer<'_>, body: &mut read::Unread) -> Response<Body> {
        // Also what keeps a web page from posting here without asking first.
        if !headers::has_content_type(&head.headers, headers::JSON) {
            return refusal(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Unsupported media type: send `Content-Type: application/json`",
            );
        }
        let answer = match body.read().await {
            Ok(message) => self.edge.receive(&peer, &message),
            Err((status, error)) => {
                self.edge
                    .refuse(crate::protocol::Method::Unknown, status, &Raw::NULL, &error)
            }
        };
        respond::answer(self, &peer, answer).await
    }

    /// GET and DELETE, which mean something only to a legacy session.
    async fn session_method(&self, method: &Method, peer: Peer<'_>) -> Response<Body> {
        match (method, peer.session) {
            (&Method::GET, Presented::Valid(session)) => {
                respond::event_stream(self.edge.open_stream(&peer.caller(Era::Legacy), session))
            }
            (&Method::DELETE, Presented::Valid(session)) => {
                self.edge.end_session(&peer, session).await;
                empty(StatusCode::OK)
            }
            (&Method::GET | &Method::DELETE, Presented::Invalid) => {
                respond::answer(self, &peer, legacy::no_session(&Raw::NULL)).await
            }
            _ => {
                let mut response = refusal(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "Method not allowed: POST a message, or GET or DELETE a session",
                );
                response
                    .headers_mut()
                    .insert(ALLOW, HeaderValue::from_static("POST"));
                response
            }
        }
    }
}
