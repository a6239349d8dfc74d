//! Parked calls, which keep running between a modern client's requests while it collects input.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::catalog::EndpointId;
use crate::cluster::ReplicaId;
use crate::gateway::{CallStream, Gateway};
use crate::identity::User;
use crate::notifications::InputRequest;
use crate::protocol::{Object, RpcError};
use crate::state::random;

const MAX_PER_USER: usize = 32;
const LIFETIME: Duration = Duration::from_secs(600);

/// A running call and its pending input requests, under the keys that the client sees.
pub struct ResumableCall {
    pub running: CallStream,
    pub input_requests: Vec<(String, InputRequest)>,
    next_key: u32,
}

impl ResumableCall {
    pub fn new(running: CallStream) -> ResumableCall {
        ResumableCall {
            running,
            input_requests: Vec::new(),
            next_key: 0,
        }
    }

    /// Drops the input requests of a call that has ended, so that a server which ignored the
    /// cancellation cannot act on a late response.
    fn drop_inputs_if_ended(&mut self) {
        if self.running.is_finished() {
            self.input_requests.clear();
            self.running.channel.drop_input_requests();
        }
    }

    /// Moves an ended call to the latest gateway, so that the old one can be freed. It stays if a
    /// reload has removed its endpoint.
    fn move_to_latest_if_ended(&mut self, latest: &Arc<Gateway>) {
        let running = &mut self.running;
        let name = running.gateway.endpoint_name(running.caller.endpoint);
        if let Some(endpoint) = latest.layout().endpoint_named(name)
            && running.is_finished()
        {
            (running.gateway, running.caller.endpoint) = (latest.clone(), endpoint);
        }
    }

    pub fn add(&mut self, input: InputRequest) {
        self.next_key += 1;
        self.input_requests
            .push((format!("q{}", self.next_key), input));
    }
}

/// Each user's parked calls, oldest first.
#[derive(Default)]
pub struct ParkedCalls(Mutex<HashMap<User, Vec<ParkedCall>>>);

struct ParkedCall {
    id: ParkedCallId,
    call: ResumableCall,
    expires: Instant,
}

/// The id of a parked call. Its upper half is the id of the replica where the call runs.
#[derive(Clone, Copy, PartialEq)]
pub struct ParkedCallId(pub u128);

impl ParkedCallId {
    fn random(replica: ReplicaId) -> ParkedCallId {
        ParkedCallId(u128::from(replica.0) << 64 | u128::from(u64::from_ne_bytes(random())))
    }

    pub fn replica(self) -> ReplicaId {
        ReplicaId((self.0 >> 64) as u64)
    }
}

impl ParkedCalls {
    /// Parks a call and returns its id. If its user has too many, fails the call's input requests
    /// and gives it back.
    pub fn park(&self, mut call: ResumableCall) -> Result<ParkedCallId, Box<ResumableCall>> {
        let user = call.running.caller.principal.user.clone();
        let mut all = self.0.lock();
        let calls = all.entry(user).or_default();
        if calls.len() >= MAX_PER_USER {
            // A call that has ended meanwhile is one whose client is not coming back.
            let has_ended = |parked: &ParkedCall| parked.call.running.is_finished();
            let Some(ended) = calls.iter().position(has_ended) else {
                let why =
                    format!("{MAX_PER_USER} of this user's calls are already waiting for answers.");
                for (_, input) in call.input_requests.drain(..) {
                    let _ = input.answer.send(Err(RpcError::internal(&why)));
                }
                return Err(Box::new(call));
            };
            calls.remove(ended);
        }
        call.running.channel.set_client_reading(false);
        let cluster = call.running.gateway.cluster();
        let id = ParkedCallId::random(cluster.map_or(ReplicaId(0), |cluster| cluster.id()));
        calls.push(ParkedCall {
            id,
            call,
            expires: Instant::now() + LIFETIME,
        });
        Ok(id)
    }

    /// Takes a parked call back, and passes the responses to its server. Input requests without a
    /// response stay pending.
    pub fn resume(
        &self,
        user: &User,
        id: ParkedCallId,
        responses: &Object,
    ) -> Result<ResumableCall, RpcError> {
        let gone =
            "Invalid `requestState`: it has been used, or its call has expired and was cancelled";
        let call = self.take(user, id);
        let mut call = call.ok_or_else(|| RpcError::invalid_params(gone))?;
        call.running.channel.set_client_reading(true);
        call.drop_inputs_if_ended();
        let is_answered = |(key, _): &mut (String, _)| responses.get(key).is_some();
        for (key, input) in call.input_requests.extract_if(.., is_answered) {
            let response = responses.object(&key).unwrap_or_default();
            let _ = input.answer.send(Ok(response));
        }
        Ok(call)
    }

    /// Returns the gateway and the endpoint id of the user's newest parked call at the endpoint of
    /// this name.
    pub fn origin(&self, user: &User, endpoint: &str) -> Option<(Arc<Gateway>, EndpointId)> {
        self.0.lock().get(user)?.iter().rev().find_map(|parked| {
            let running = &parked.call.running;
            let (gateway, id) = (&running.gateway, running.caller.endpoint);
            (gateway.endpoint_name(id) == endpoint).then(|| (gateway.clone(), id))
        })
    }

    pub fn has_running(&self) -> bool {
        let all = self.0.lock();
        all.values()
            .flatten()
            .any(|parked| !parked.call.running.is_finished())
    }

    /// Cancels the calls that have expired, and frees what the ended ones no longer need.
    pub fn sweep(&self, latest: &Arc<Gateway>) {
        let now = Instant::now();
        self.0.lock().retain(|_, calls| {
            calls.retain(|parked| now < parked.expires);
            for ParkedCall { call, .. } in calls.iter_mut() {
                call.drop_inputs_if_ended();
                call.move_to_latest_if_ended(latest);
            }
            !calls.is_empty()
        });
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    fn take(&self, user: &User, id: ParkedCallId) -> Option<ResumableCall> {
        let mut all = self.0.lock();
        let calls = all.get_mut(user)?;
        let parked = calls.remove(calls.iter().position(|parked| parked.id == id)?);
        if calls.is_empty() {
            all.remove(user);
        }
        (Instant::now() < parked.expires).then_some(parked.call)
    }
}
