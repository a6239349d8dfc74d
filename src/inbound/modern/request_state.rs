//! The `requestState` that a modern client carries between rounds, sealed to its user and call.

use std::time::Duration;

use super::parked_calls::ParkedCallId;
use crate::inbound::peer::ClientContext;
use crate::protocol::{Method, Object, Raw, RpcError, canonical};
use crate::state::{Binding, Purpose, Sealer, digest};

/// How long a `requestState` is valid: long enough to sign in somewhere. A server's own state and a
/// parked call may expire sooner.
const LIFETIME: Duration = Duration::from_secs(3600);

/// What a sealed `requestState` contains.
pub enum RequestState {
    /// A modern server's own `requestState`.
    Server(Raw),
    /// The id of a parked call.
    Parked(ParkedCallId),
}

/// The parts of a request that must stay the same in every round.
pub struct RequestBinding {
    pub method: Method,
    target: Option<Raw>,
    arguments: Option<Raw>,
}

impl RequestBinding {
    pub fn of(method: Method, params: &Object) -> RequestBinding {
        RequestBinding {
            method,
            target: method.target().and_then(|name| params.get(name)).cloned(),
            arguments: params.get_non_null("arguments").cloned(),
        }
    }

    pub fn seal(&self, sealer: &Sealer, user: &str, endpoint: &str, state: RequestState) -> Raw {
        let payload = match state {
            RequestState::Server(raw) => [b"s", raw.json().unwrap_or("null").as_bytes()].concat(),
            RequestState::Parked(id) => [&b"p"[..], &id.0.to_be_bytes()].concat(),
        };
        Raw::of(&sealer.seal(binding(user, &self.digest(endpoint)), &payload, LIFETIME))
    }

    /// Opens a peer's `requestState`. The endpoint is given by name, since a reload may have
    /// removed it.
    pub fn open(
        &self,
        peer: &ClientContext,
        endpoint: &str,
        sealed: &Raw,
    ) -> Result<RequestState, RpcError> {
        let (sealer, subject) = (&peer.gateway.sealer, self.digest(endpoint));
        let binding = binding(&peer.identity.user, &subject);
        let state = || match sealer
            .open(binding, sealed.string()?.as_bytes())?
            .split_first()?
        {
            (b's', state) => Some(RequestState::Server(Raw::Memory(state.to_vec().into()))),
            (b'p', id) => {
                let id = u128::from_be_bytes(id.try_into().ok()?);
                Some(RequestState::Parked(ParkedCallId(id)))
            }
            _ => None,
        };
        let invalid =
            "Invalid `requestState`: it is altered, expired, or from another user or call";
        state().ok_or_else(|| RpcError::invalid_params(invalid))
    }

    /// Hashes the values in canonical form, since a client may serialise its retry differently.
    fn digest(&self, endpoint: &str) -> [u8; 32] {
        let [target, arguments] = [&self.target, &self.arguments]
            .map(|raw| canonical::text(raw.as_ref().unwrap_or(&Raw::EMPTY_OBJECT)));
        digest([endpoint, self.method.as_str(), &target, &arguments])
    }
}

fn binding<'a>(user: &'a str, subject: &'a [u8]) -> Binding<'a> {
    Binding {
        purpose: Purpose::RequestState,
        user,
        subject,
    }
}
