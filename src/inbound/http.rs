//! Streamable HTTP toward clients. A request passes, in order: Host and Origin, the credential,
//! the path, and then its method's handler.

mod download;
mod removed_endpoint;
mod resource;
mod respond;

pub use resource::GatewayResource;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{ACCEPT, CONNECTION};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use tokio_util::task::TaskTracker;

use super::edge::Edge;
use super::frames::ClientReply;
use super::legacy::SessionClient;
use super::peer::{ClientContext, PeerSession};
use super::replicas::{self, ForwardPlan, Forwarder, Planner};
use crate::account::Account;
use crate::auth::{AuthError, Authenticator, bearer};
use crate::catalog::{EndpointId, Layout};
use crate::gateway::Destination;
use crate::http_server::response::{
    empty, error_response, method_not_allowed, overloaded, service_unavailable, with_header,
};
use crate::http_server::{HostGuard, RequestBody, ResponseBody, guard, mark_authenticated};
use crate::identity::{Identity, LOCAL};
use crate::overload;
use crate::protocol::{self, Raw, headers};
use resource::endpoint_name;

const NO_SUCH_ENDPOINT: &str =
    "Not found: the endpoints are /mcp, /mcp/<server> and /mcp/<profile>";

/// Handles the requests on the main listener under one configuration.
pub struct HttpService {
    edge: Arc<Edge>,
    guard: HostGuard,
    resource: GatewayResource,
    account: Account,
    /// `None` when there is no `auth`.
    authenticator: Option<Arc<Authenticator>>,
    local: Arc<Identity>,
    /// Tracks the calls that keep running after their client has disconnected.
    running: TaskTracker,
}

impl HttpService {
    pub fn new(
        edge: Arc<Edge>,
        guard: HostGuard,
        resource: GatewayResource,
        account: Account,
        authenticator: Option<Arc<Authenticator>>,
        running: TaskTracker,
    ) -> Arc<HttpService> {
        Arc::new(HttpService {
            edge,
            guard,
            resource,
            account,
            authenticator,
            local: Identity::named(LOCAL, Vec::new()),
            running,
        })
    }

    pub fn edge(&self) -> &Edge {
        &self.edge
    }

    pub async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Response<ResponseBody> {
        let (head, body) = request.into_parts();
        if self.authenticator.is_none() {
            mark_authenticated(&head);
        }
        if Account::serves(head.uri.path()) && self.guard.check_host(&head).is_ok() {
            // The account pages make their own, stricter check of Origin, which ignores
            // `allowedOrigins`.
            let page = Box::pin(self.account.serve(&head, body)).await;
            return page.map(ResponseBody::from);
        }
        let mut body = RequestBody::new(body);
        if let Err(why) = self.guard.check_host(&head) {
            return error_response(StatusCode::FORBIDDEN, why);
        } else if self.resource.serves(&head) {
            return self.resource.well_known(&head);
        }
        let origin = match self.guard.check_origin(&head) {
            Ok(origin) => origin,
            Err(why) => return error_response(StatusCode::FORBIDDEN, why),
        };
        let peer = match (origin, head.uri.path().strip_prefix(download::PATH)) {
            (Some(_), _) if head.method == Method::OPTIONS => {
                Err(Box::new(guard::preflight(&head)))
            }
            (_, Some(id)) => Err(Box::new(Box::pin(self.download(&head, id)).await)),
            _ => self.peer(&head).await,
        };
        let mut response = match peer {
            Err(refused) if refused.status() == StatusCode::NOT_FOUND => {
                let late = Box::pin(self.serve_removed_endpoint(&head, &mut body)).await;
                late.unwrap_or(*refused)
            }
            Err(answered) => *answered,
            Ok(peer) if head.method == Method::POST => self.post(&head, peer, &mut body).await,
            Ok(peer) => Box::pin(self.session_method(&head, peer)).await,
        };
        if let Some(origin) = origin {
            guard::allow_origin(origin, response.headers_mut());
        }
        // Have the load balancer close the connection now, so that shutdown does not close it under
        // a later request.
        if self.edge.gateway.is_leaving() && head.version == Version::HTTP_11 {
            return with_header(response, CONNECTION, "close");
        }
        response
    }

    /// Serves a client's request that another replica has forwarded.
    pub async fn serve_forwarded(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Response<ResponseBody> {
        let serve = |request| self.clone().serve(request);
        replicas::serve_forwarded(&self.edge.gateway, request, serve).await
    }

    /// Authenticates the request and finds its endpoint. The error is the response to send.
    async fn peer<'a>(
        &'a self,
        head: &'a Parts,
    ) -> Result<ClientContext<'a>, Box<Response<ResponseBody>>> {
        let not_found = || error_response(StatusCode::NOT_FOUND, NO_SUCH_ENDPOINT);
        let name = endpoint_name(head.uri.path()).ok_or_else(not_found)?;
        let identity = self.identify(head, Some(head.uri.path())).await?;
        let layout = self.edge.gateway.layout();
        let endpoint = match name {
            "" => Some(Layout::MERGED),
            name => percent_decode_str(name)
                .decode_utf8()
                .ok()
                .and_then(|name| layout.endpoint_named(&name)),
        };
        let is_open = |id: &EndpointId| *id == Layout::MERGED || layout.is_open_to(*id, &identity);
        let endpoint = endpoint.filter(is_open).ok_or_else(not_found)?;
        Ok(self.peer_at(head, identity, endpoint))
    }

    fn peer_at<'a>(
        &'a self,
        head: &'a Parts,
        identity: Arc<Identity>,
        endpoint: EndpointId,
    ) -> ClientContext<'a> {
        let (sessions, sealer) = (&self.edge.legacy.sessions, &self.edge.gateway.sealer);
        let session = match head.headers.get(headers::SESSION_ID) {
            Some(token) if !token.is_empty() => sessions
                .open(sealer, &identity.user, token.as_bytes())
                .map_or(PeerSession::Invalid, PeerSession::Valid),
            _ => PeerSession::Absent,
        };
        let can_stream = head.headers.get_all(ACCEPT).iter().any(|accept| {
            let accept = accept.to_str().unwrap_or_default();
            let types = [headers::EVENT_STREAM, "*/*", "text/*"];
            types.iter().any(|media_type| accept.contains(media_type))
        });
        ClientContext {
            gateway: &self.edge.gateway,
            identity,
            endpoint,
            headers: Some(&head.headers),
            session,
            connection: None,
            can_stream,
        }
    }

    async fn identify(
        &self,
        head: &Parts,
        endpoint: Option<&str>,
    ) -> Result<Arc<Identity>, Box<Response<ResponseBody>>> {
        match (&self.authenticator, bearer(&head.headers)) {
            (None, _) => Ok(self.local.clone()),
            (Some(_), None) => Err(self.challenge(head, None)),
            (Some(authenticator), Some(bearer)) => {
                let identified = authenticator.identify_client(bearer, endpoint).await;
                let identified = identified.inspect(|_| mark_authenticated(head));
                identified.map_err(|refused| self.challenge(head, Some(refused)))
            }
        }
    }

    fn challenge(&self, head: &Parts, refused: Option<AuthError>) -> Box<Response<ResponseBody>> {
        self.edge.gateway.shared.metrics.auth_failures.inc();
        if let Some(refused) = refused {
            tracing::debug!(cause = refused.to_string(), "a credential was refused");
        }
        Box::new(self.resource.challenge(head, refused))
    }

    async fn post(
        &self,
        head: &Parts,
        peer: ClientContext<'_>,
        body: &mut RequestBody,
    ) -> Response<ResponseBody> {
        // This also keeps a web page from posting here without a CORS preflight.
        if !headers::has_content_type(&head.headers, headers::JSON) {
            return error_response(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Unsupported media type: send `Content-Type: application/json`",
            );
        }
        let read = body.read_for(Some(&peer.identity.user)).await;
        let response = match (read, peer.gateway.cluster()) {
            (Ok(message), None) => self.edge.receive(&peer, &message),
            (Ok(message), Some(cluster)) => {
                match Planner::new(&self.edge, cluster, &peer).receive_or_plan(&message) {
                    Ok(response) => response,
                    Err(plan) => {
                        let forwarder = Forwarder::new(&self.edge, cluster, head, &peer);
                        match Box::pin(forwarder.execute(&message, *plan)).await {
                            Some(response) => return response,
                            None => self.edge.receive(&peer, &message),
                        }
                    }
                }
            }
            (Err((StatusCode::SERVICE_UNAVAILABLE, error)), _) => {
                return service_unavailable(&error);
            }
            (Err((status, error)), _) => {
                peer.refuse(protocol::Method::Unknown, status, &Raw::NULL, &error)
            }
        };
        respond::to_http(&self.running, &peer, response).await
    }

    /// Handles GET and DELETE, which only legacy sessions use.
    async fn session_method(
        &self,
        head: &Parts,
        peer: ClientContext<'_>,
    ) -> Response<ResponseBody> {
        match (&head.method, SessionClient::of(&peer, &Raw::NULL)) {
            (&Method::GET, Some(client)) => {
                let has_users = self.authenticator.is_some();
                let permit = match overload::admit_stream(&peer.identity.user, has_users) {
                    Ok(permit) => permit,
                    Err(why) => return overloaded(why),
                };
                if let Some(cluster) = peer.gateway.cluster() {
                    let forwarder = Forwarder::new(&self.edge, cluster, head, &peer);
                    let home = ForwardPlan::to(Destination::Home);
                    if let Some(stream) = forwarder.forward(&Bytes::new(), home).await {
                        return stream;
                    }
                }
                let frames = self.edge.legacy.streams.open(client);
                respond::event_stream(
                    permit.attach_to_stream(frames.take_until(peer.identity.expiry())),
                )
            }
            (&Method::DELETE, Some(client)) => {
                let principal = &client.caller.principal;
                let sessions = &self.edge.legacy.sessions;
                sessions.end(&principal.user, client.session.id).await;
                self.edge.release_session(principal);
                if let Some(cluster) = peer.gateway.cluster() {
                    // An empty message tells the other replicas that the session has ended.
                    replicas::broadcast(&self.edge, cluster, principal, &Bytes::new()).await;
                }
                empty(StatusCode::OK)
            }
            (&Method::GET | &Method::DELETE, _) if peer.session.is_invalid() => {
                ClientReply::session_not_found(&Raw::NULL).into_response()
            }
            _ => method_not_allowed(
                "POST",
                "Method not allowed: POST a message, or GET or DELETE a session",
            ),
        }
    }
}
