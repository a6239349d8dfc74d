//! Requests of the modern era, each of which carries its client's revision and capabilities.

mod call_stream;
mod checks;
mod listen;
mod parked_calls;
mod request_state;

pub use listen::closing;

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::cancel::RunningRequests;
use super::frames::EdgeResponse;
use super::peer::{ClientContext, strip_per_hop_meta};
use crate::cluster::ReplicaId;
use crate::gateway::{Call, CallStream, Caller, Failure};
use crate::notifications::ClientPreferences;
use crate::protocol::{ClientCapabilities, Era, Method, Object, Raw, Request, RpcError, headers};
use call_stream::ModernCallStream;
use parked_calls::{ParkedCalls, ResumableCall};
use request_state::{RequestBinding, RequestState};

/// The state of modern clients, which lasts through reloads.
#[derive(Clone, derive_more::Constructor)]
pub struct ModernEdge {
    pub parked_calls: Arc<ParkedCalls>,
    requests: Arc<RunningRequests>,
}

impl ModernEdge {
    /// Handles one request from a modern client.
    pub fn request(&self, peer: &ClientContext, request: Request, meta: Object) -> EdgeResponse {
        use Method::*;
        let (id, method) = (request.id.clone(), request.method);
        let refuse = |status, error| peer.refuse(method, status, &id, &error);
        let preferences = match checks::check(peer.headers, &request, &meta) {
            Ok(preferences) => preferences,
            Err(error) => return refuse(StatusCode::BAD_REQUEST, error),
        };
        let caller = peer.audited_caller(Era::Modern, &id, &meta);
        let tasks = ClientCapabilities::TASKS;
        let frames = match method {
            GetTask | UpdateTask | CancelTask if !preferences.capabilities.has(tasks) => {
                return refuse(StatusCode::BAD_REQUEST, Failure::missing_capability(tasks));
            }
            Listen => match listen::listen(peer, caller, request, preferences.capabilities) {
                Ok(stream) => self.requests.track(peer.connection, &id, stream),
                Err(error) => return refuse(StatusCode::BAD_REQUEST, error),
            },
            CallTool | GetPrompt | ReadResource | Complete | ListTools | ListPrompts
            | ListResources | ListTemplates | Discover | GetTask | UpdateTask | CancelTask => {
                match self.call(peer, caller, request, meta, preferences) {
                    Ok(stream) => self.requests.track(peer.connection, &id, stream),
                    Err(error) => return refuse(StatusCode::OK, error),
                }
            }
            _ => return refuse(StatusCode::NOT_FOUND, request.method_not_found()),
        };
        EdgeResponse::Streamed(frames, Era::Modern, None)
    }

    /// Starts a call, or resumes the parked call that the request's `requestState` names.
    fn call(
        &self,
        peer: &ClientContext,
        caller: Caller,
        request: Request,
        mut meta: Object,
        mut preferences: ClientPreferences,
    ) -> Result<ModernCallStream, RpcError> {
        let progress_token = strip_per_hop_meta(&mut meta).filter(|_| peer.can_stream);
        preferences.session_id = peer.connection;
        preferences.progress = progress_token.is_some();
        preferences.log_level = preferences.log_level.filter(|_| peer.can_stream);

        let (method, mut params) = (request.method, request.params);
        let binding = RequestBinding::of(method, &params);
        let responses = input_responses(&params)?;
        let sealed = params.remove("requestState").filter(|raw| !raw.is("null"));
        let open = |sealed| binding.open(peer, peer.gateway.endpoint_name(peer.endpoint), &sealed);
        let call = match sealed.map(open).transpose()? {
            Some(RequestState::Parked(id)) => {
                self.parked_calls
                    .resume(&caller.principal.user, id, &responses)?
            }
            state => {
                if let Some(RequestState::Server(state)) = state {
                    params.set("requestState", state);
                }
                let mut call = Call::new(caller, method, params, preferences);
                (call.meta, call.param_headers) = (meta, peer.headers.map(param_headers));
                let channel = &call.channel;
                channel.set_client_reading(method.allows_input_required());
                ResumableCall::new(CallStream::start(peer.gateway, call))
            }
        };
        Ok(ModernCallStream {
            gateway: peer.gateway.clone(),
            parked_calls: self.parked_calls.clone(),
            call: Some(call),
            id: request.id,
            endpoint: peer.endpoint,
            binding,
            progress_token,
            preferences,
        })
    }
}

/// If the request resumes a parked call, returns the replica where that call runs.
pub fn parked_replica(
    peer: &ClientContext,
    endpoint: &str,
    request: &Request,
) -> Option<ReplicaId> {
    let sealed = request.params.get_non_null("requestState")?;
    match RequestBinding::of(request.method, &request.params).open(peer, endpoint, sealed) {
        Ok(RequestState::Parked(parked_id)) => Some(parked_id.replica()),
        _ => None,
    }
}

fn input_responses(params: &Object) -> Result<Object, RpcError> {
    let invalid = "Invalid params: `inputResponses` must be an object of results";
    match params.get("inputResponses").map(Raw::object) {
        None => Ok(Object::new()),
        Some(Some(all)) if all.iter().all(|(_, one)| one.is_object()) => Ok(all),
        Some(_) => Err(RpcError::invalid_params(invalid)),
    }
}

fn param_headers(all: &HeaderMap) -> Vec<(HeaderName, HeaderValue)> {
    all.iter()
        .filter(|(name, _)| name.as_str().starts_with(headers::PARAM_PREFIX))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
