//! Requests to an endpoint that a reload has removed while the client's call was running.

use http::request::Parts;
use http::{Method, Response, StatusCode};
use percent_encoding::percent_decode_str;

use super::resource::endpoint_name;
use super::{HttpService, respond};
use crate::catalog::Layout;
use crate::gateway::Destination;
use crate::http_server::response::empty;
use crate::http_server::{RequestBody, ResponseBody};
use crate::inbound::modern::parked_replica;
use crate::inbound::replicas::{ForwardPlan, ForwardedRequest, Forwarder, broadcast, is_forwarded};
use crate::protocol::{Era, Message, headers, strict};

impl HttpService {
    /// Accepts the input responses for such a call, here or on another replica. Returns `None` for
    /// any other request, which gets a 404.
    pub(super) async fn serve_removed_endpoint(
        &self,
        head: &Parts,
        body: &mut RequestBody,
    ) -> Option<Response<ResponseBody>> {
        let is_message =
            head.method == Method::POST && headers::has_content_type(&head.headers, headers::JSON);
        let name = endpoint_name(head.uri.path()).filter(|_| is_message)?;
        let name = percent_decode_str(name).decode_utf8().ok()?;
        let identity = self.identify(head, Some(head.uri.path())).await.ok()?;
        let peer = self.peer_at(head, identity, Layout::MERGED);
        let message = body.read_for(Some(&peer.identity.user)).await.ok()?;
        let edge = &*self.edge;
        let cluster = edge.gateway.cluster().filter(|_| !is_forwarded(head));
        let (request, meta) = match strict::read(&message).ok()? {
            (Message::Request(request), meta) => (request, meta),
            (Message::Response { id, outcome }, _) => {
                let from = peer.caller(Era::Legacy).principal;
                if !edge.legacy.pending_inputs.answer(&from, &id, outcome) {
                    broadcast(edge, cluster?, &from, &message).await;
                }
                return Some(empty(StatusCode::ACCEPTED));
            }
            (Message::Notification { .. }, _) => return None,
        };

        // A call that is parked here resumes in the configuration that still had its endpoint.
        if let Some((gateway, id)) = edge.modern.parked_calls.origin(&peer.identity.user, &name) {
            let mut peer = peer.clone();
            (peer.gateway, peer.endpoint) = (&gateway, id);
            if parked_replica(&peer, &name, &request).is_some() {
                let response = edge.modern.request(&peer, request, meta);
                return Some(respond::to_http(&self.running, &peer, response).await);
            }
        }
        let (cluster, replica) = (cluster?, parked_replica(&peer, &name, &request)?);
        if replica == cluster.id() {
            return None;
        }
        let mut plan = ForwardPlan::to(Destination::Replica(replica));
        let resumed = ForwardedRequest::new(request.id, request.method, Era::Modern, None, true);
        plan.requests.push(resumed);
        let forwarder = Forwarder::new(edge, cluster, head, &peer);
        forwarder.forward(&message, plan).await
    }
}
