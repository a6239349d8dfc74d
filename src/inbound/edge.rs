//! The entry point for a client's message from any transport. It parses the message, and passes it
//! to the edge of its era.

use std::sync::Arc;

use bytes::Bytes;

use super::cancel::RunningRequests;
use super::frames::{ClientReply, EdgeResponse};
use super::legacy::{self, LegacyEdge};
use super::modern::ModernEdge;
use super::peer::ClientContext;
use crate::gateway::Gateway;
use crate::identity::Principal;
use crate::protocol::{Envelope, Era, InvalidMessageError, Message, Method, Object, Raw, strict};

pub const MAX_BATCH: usize = 100;

/// The client-facing side of one configuration's `Gateway`. What clients have open (sessions,
/// streams, running and parked calls) is shared with the edges of later configurations.
#[derive(Clone)]
pub struct Edge {
    pub gateway: Arc<Gateway>,
    pub(super) legacy: Arc<LegacyEdge>,
    pub(super) modern: ModernEdge,
    pub(super) requests: Arc<RunningRequests>,
}

impl Edge {
    pub async fn new(gateway: Arc<Gateway>) -> Arc<Edge> {
        let requests = Arc::<RunningRequests>::default();
        Arc::new(Edge {
            legacy: LegacyEdge::new(&gateway.shared.store, requests.clone()).await,
            modern: ModernEdge::new(Arc::default(), requests.clone()),
            gateway,
            requests,
        })
    }

    /// The edge for another configuration's gateway, with the same clients.
    pub fn with_gateway(&self, gateway: Arc<Gateway>) -> Arc<Edge> {
        Arc::new(Edge {
            gateway,
            ..self.clone()
        })
    }

    /// Removes what has expired. Call it periodically.
    pub fn sweep(&self) {
        self.legacy.streams.sweep();
        self.legacy.pending_inputs.sweep();
        self.modern.parked_calls.sweep(&self.gateway);
        self.gateway.sweep();
        self.legacy.sessions.sweep();
    }

    pub fn has_parked_calls(&self) -> bool {
        self.modern.parked_calls.has_running()
    }

    /// Fails every input request that waits for a client, so that shutdown does not wait for
    /// responses that can no longer arrive.
    pub fn fail_pending_inputs(&self) {
        self.modern.parked_calls.clear();
        self.legacy.pending_inputs.close_all();
    }

    /// Ends everything that a session has in this process: its stream, requests and instances.
    pub(super) fn release_session(&self, principal: &Principal) {
        if let Some(session) = principal.session {
            self.legacy.end_session(session);
            for server in self.gateway.servers().iter() {
                server.end_session(principal);
            }
        }
    }

    /// Handles the bytes of one message or batch.
    pub(super) fn receive(&self, peer: &ClientContext, body: &Bytes) -> EdgeResponse {
        let receive_one = |body: &Bytes, is_batched| match strict::read(body) {
            Ok((message, meta)) => self.dispatch(peer, message, meta, is_batched),
            Err(invalid) => peer.refuse_invalid(invalid),
        };
        match Envelope::batch(body, MAX_BATCH) {
            None => receive_one(body, false),
            Some(Ok(messages)) => legacy::batch(peer, &messages, |one| receive_one(one, true)),
            Some(Err(invalid)) => peer.refuse_invalid(invalid),
        }
    }

    /// Handles one parsed message.
    #[inline]
    pub(super) fn dispatch(
        &self,
        peer: &ClientContext,
        message: Message,
        meta: Object,
        is_batched: bool,
    ) -> EdgeResponse {
        let era = peer.era(&message, &meta);
        let has_lost_session = peer.has_lost_session(&message, era);
        match message {
            Message::Request(request)
                if is_batched && (era == Era::Modern || request.method == Method::Initialize) =>
            {
                let why = "this request cannot be part of a batch";
                peer.refuse_invalid(InvalidMessageError::new(Some(&request.id), why))
            }
            Message::Request(request) if era == Era::Modern => {
                self.modern.request(peer, request, meta)
            }
            Message::Request(request) if has_lost_session => {
                ClientReply::session_not_found(&request.id).into()
            }
            Message::Request(request) => self.legacy.request(peer, request, meta),
            _ if has_lost_session => ClientReply::session_not_found(&Raw::NULL).into(),
            Message::Notification { method, params } => {
                self.handle_notification(peer, method, &params);
                EdgeResponse::Accepted
            }
            Message::Response { id, outcome } => {
                let from = peer.caller(Era::Legacy).principal;
                self.legacy.pending_inputs.answer(&from, &id, outcome);
                EdgeResponse::Accepted
            }
        }
    }

    fn handle_notification(&self, peer: &ClientContext, method: Method, params: &Object) {
        let scope = peer.connection.or(peer.session_id());
        match (method, scope, params.get("requestId")) {
            (Method::Cancelled, Some(scope), Some(id)) => self.requests.cancel(scope, id),
            (Method::RootsChanged, ..) => {
                let principal = peer.caller(Era::Legacy).principal;
                for server in self.gateway.servers().at(peer.endpoint) {
                    server.roots_changed(&principal);
                }
            }
            _ => {}
        }
    }
}
