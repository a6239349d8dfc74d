//! Requests to an endpoint that a reload has removed while the client's call was running.

use http::request::Parts;
use http::{Method, Response, StatusCode};
use percent_encoding::percent_decode_str;

use super::resource::endpoint_name;
use super::{HttpService, respond};
use crate::catalog::Layout;
use crate::http_server::response::empty;
use crate::http_server::{RequestBody, ResponseBody};
use crate::inbound::replicas::{Forwarder, Planner, broadcast, is_forwarded};
use crate::protocol::{Era, headers};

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
        if let Some(response) = edge.receive_at_removed_endpoint(&name, &peer, &message) {
            return Some(respond::to_http(&self.running, &peer, response).await);
        }
        let cluster = self.cluster().filter(|_| !is_forwarded(head))?;
        let plan = Planner::new(edge, cluster, &peer).plan_for_removed_endpoint(&name, &message)?;
        if plan.broadcasts.is_empty() {
            let forwarder = Forwarder::new(edge, cluster, head, &peer);
            return forwarder.forward(&message, plan).await;
        }
        let from = peer.caller(Era::Legacy).principal;
        broadcast(edge, cluster, &from, &message).await;
        Some(empty(StatusCode::ACCEPTED))
    }
}
