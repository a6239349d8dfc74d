//! Works out which other replicas a client's message concerns, before anything is done about it.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;

use crate::cluster::{Cluster, ForwardRetry};
use crate::config::RESERVED_NAME;
use crate::gateway::{Destination, Failure};
use crate::inbound::edge::{Edge, MAX_BATCH};
use crate::inbound::frames::{ClientReply, EdgeResponse};
use crate::inbound::modern;
use crate::inbound::peer::ClientContext;
use crate::outbound::{Server, UpstreamError};
use crate::protocol::{Envelope, Era, Message, Method, Object, Raw, Request, strict};

/// What a message or batch needs from other replicas.
#[derive(Default)]
pub struct ForwardPlan {
    pub destination: Destination,
    pub requests: Vec<ForwardedRequest>,
    /// The responses and notifications that may concern a call on any replica.
    pub broadcasts: Vec<Bytes>,
    is_batch: bool,
}

/// What is kept of a forwarded request, to fail it if its replica is lost.
#[derive(derive_more::Constructor)]
pub struct ForwardedRequest {
    pub id: Raw,
    pub method: Method,
    era: Era,
    server: Option<Arc<Server>>,
    /// Whether the request resumes a parked call.
    pub is_parked: bool,
}

/// Works out the `ForwardPlan` for one client's message.
#[derive(derive_more::Constructor)]
pub struct Planner<'a> {
    edge: &'a Edge,
    cluster: &'a Cluster,
    peer: &'a ClientContext<'a>,
}

impl Planner<'_> {
    /// Serves a message that concerns no other replica, and returns the plan for any other.
    pub fn receive_or_plan(&self, body: &Bytes) -> Result<EdgeResponse, Box<ForwardPlan>> {
        let mut plan = ForwardPlan::default();
        match Envelope::batch(body, MAX_BATCH) {
            None => {
                let (message, meta) = match strict::read(body) {
                    Ok(read) => read,
                    Err(invalid) => return Ok(self.peer.refuse_invalid(invalid)),
                };
                self.add_message(&message, &meta, body, &mut plan);
                if plan.is_empty() {
                    return Ok(self.edge.dispatch(self.peer, message, meta, false));
                }
            }
            Some(messages) => {
                plan.is_batch = true;
                for one in messages.iter().flatten() {
                    if let Ok((message, meta)) = strict::read(one) {
                        self.add_message(&message, &meta, one, &mut plan);
                    }
                }
                if plan.is_empty() {
                    return Ok(self.edge.receive(self.peer, body));
                }
            }
        }
        Err(Box::new(plan))
    }

    fn add_message(&self, message: &Message, meta: &Object, bytes: &Bytes, plan: &mut ForwardPlan) {
        let era = self.peer.era(message, meta);
        match message {
            _ if self.peer.has_lost_session(message, era) => {}
            Message::Request(request) => self.add_request(request, era, plan),
            Message::Response { id, .. } if self.edge.legacy.pending_inputs.is_open(id) => {}
            Message::Response { .. } => plan.broadcasts.push(bytes.clone()),
            Message::Notification { method, .. } => {
                let is_cancellation = *method == Method::Cancelled && self.peer.session().is_some();
                if is_cancellation || *method == Method::RootsChanged {
                    plan.broadcasts.push(bytes.clone());
                }
            }
        }
    }

    fn add_request(&self, request: &Request, era: Era, plan: &mut ForwardPlan) {
        let (gateway, caller) = (self.peer.gateway, self.peer.caller(era));
        let (destination, server) =
            gateway.route_to_replica(&caller, request.method, &request.params);
        let endpoint = gateway.endpoint_name(self.peer.endpoint);
        let parked_replica = (era == Era::Modern)
            .then(|| modern::parked_replica(self.peer, endpoint, request))
            .flatten();
        let destination = match parked_replica.map_or(destination, Destination::Replica) {
            Destination::Home if self.cluster.is_home_of(&caller.principal.user) => {
                Destination::Anywhere
            }
            Destination::Replica(id) if id == self.cluster.id() => Destination::Anywhere,
            destination => destination,
        };
        // A batch is answered as one, so it goes where any part of it belongs.
        if destination != Destination::Anywhere && plan.destination != Destination::Home {
            plan.destination = destination;
        }
        if destination != Destination::Anywhere || plan.is_batch {
            let (id, is_parked) = (request.id.clone(), parked_replica.is_some());
            let kept = ForwardedRequest::new(id, request.method, era, server.cloned(), is_parked);
            plan.requests.push(kept);
        }
    }
}

impl ForwardPlan {
    pub fn to(destination: Destination) -> ForwardPlan {
        ForwardPlan {
            destination,
            ..ForwardPlan::default()
        }
    }

    fn is_empty(&self) -> bool {
        self.destination == Destination::Anywhere && self.broadcasts.is_empty()
    }

    /// How the message may be retried. The most cautious of its requests decides.
    pub fn retry(&self) -> ForwardRetry {
        use Method::*;
        let retries = self.requests.iter().map(|request| match request.method {
            Initialize | Discover | ListTools | ListPrompts | ListResources | ListTemplates
            | ListTasks | SetLevel => ForwardRetry::Briefly,
            Listen | Subscribe | Unsubscribe => ForwardRetry::UntilFailover,
            _ => ForwardRetry::OnlyIfUnsent,
        });
        retries.max().unwrap_or(ForwardRetry::UntilFailover)
    }

    /// Whether it has a request that must not run twice.
    pub fn has_call(&self) -> bool {
        self.retry() == ForwardRetry::OnlyIfUnsent
    }

    /// The server, if there is one request and its server is known.
    pub fn server(&self) -> Option<&Arc<Server>> {
        self.requests.iter().exactly_one().ok()?.server.as_ref()
    }

    /// The reply which says that the requests may have run.
    pub fn unknown_outcome(&self, cause: &str) -> ClientReply {
        self.fail(|request| {
            let server = request.server.as_ref().map(|server| server.name().clone());
            let server = server.unwrap_or_else(|| RESERVED_NAME.into());
            Failure::no_response(&server, UpstreamError::maybe_ran(cause))
        })
    }

    /// The reply that fails every request.
    pub fn fail(&self, failure: impl Fn(&ForwardedRequest) -> Failure) -> ClientReply {
        let mut replies = self
            .requests
            .iter()
            .map(|one| ClientReply::failure(&one.id, one.method, one.era, failure(one)));
        if self.is_batch {
            return ClientReply::batch(replies);
        }
        replies.next().unwrap_or_default()
    }
}
