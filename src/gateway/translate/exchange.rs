//! The requests that one call makes of its server.

use std::sync::Arc;

use tokio::time::Instant;

use crate::gateway::call::Call;
use crate::gateway::failure::Failure;
use crate::gateway::sign_in;
use crate::outbound::{Server, UpstreamError, UpstreamRequest};
use crate::protocol::{ClientCapabilities, Era, Method, Object, Outcome, ResultType};

/// One call's exchange with its server, which may take several requests.
pub struct UpstreamExchange<'a> {
    pub server: &'a Arc<Server>,
    pub call: &'a mut Call,
    /// What the server is told that the client can do.
    pub capabilities: ClientCapabilities,
    /// The fingerprint of the tool's definition, if the rules decided by it.
    pub checked_fingerprint: Option<[u8; 32]>,
    pub lost_state: bool,
    pub began: Instant,
}

impl UpstreamExchange<'_> {
    pub async fn send_call(&mut self) -> Result<Outcome, Failure> {
        self.send(self.call.method, None).await
    }

    /// Sends a request on the call's behalf, with the call's own parameters unless given others.
    pub async fn send(
        &mut self,
        method: Method,
        params: Option<&Object>,
    ) -> Result<Outcome, Failure> {
        let (call, fingerprint) = (&*self.call, self.checked_fingerprint.as_ref());
        let request = UpstreamRequest {
            method,
            params: params.unwrap_or(&call.params),
            meta: &call.meta,
            channel: Some(&call.channel),
            capabilities: self.capabilities,
            checked_fingerprint: fingerprint.filter(|_| method == Method::CallTool),
        };
        let mut has_signed_in = false;
        let reply = loop {
            match self.server.call(&call.caller.principal, request).await {
                Ok(reply) => break reply,
                Err(error)
                    if error.sign_in.is_some() && method == call.method && !has_signed_in =>
                {
                    Box::pin(sign_in::prompt_sign_in(call, self.server, error)).await?;
                    has_signed_in = true;
                }
                // The call itself has begun, and only a later request of its own was turned away.
                Err(error) if error.sign_in.is_some() && method != self.call.method => {
                    return Err(self.no_response(UpstreamError::maybe_ran(error.cause)));
                }
                Err(error) => return Err(self.no_response(error)),
            }
        };
        self.lost_state |= reply.lost_state;
        let mut outcome = reply.outcome;
        if let (Ok(result), Era::Legacy) = (&mut outcome, reply.era) {
            result.remove(ResultType::MEMBER);
        }
        Ok(outcome)
    }

    pub fn no_response(&self, error: UpstreamError) -> Failure {
        sign_in::failure(self.call, self.server, error)
    }

    pub fn incomplete(&self, why: String) -> Failure {
        Failure::Unfinished {
            server: self.server.name().clone(),
            why,
        }
    }

    pub fn unusable_response(&self, what: &str) -> Failure {
        self.no_response(UpstreamError::maybe_ran(format!(
            "it answered with {what}, which this client cannot take"
        )))
    }
}
