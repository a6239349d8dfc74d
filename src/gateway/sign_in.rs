//! Having a user connect their account at a server, when a call needs that.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::call::Call;
use super::failure::Failure;
use crate::identity::User;
use crate::outbound::{Server, UpstreamError};
use crate::protocol::{ClientCapabilities, Method, Object, Raw, canonical};
use crate::state::random;

/// How long a call waits for the user to sign in. Clients give up on a call after a minute, and one
/// that they have given up on should not run.
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(45);

/// Starts the caller's instance again after `error`, once they have signed in.
pub async fn sign_in_and_connect(
    call: &Call,
    server: &Arc<Server>,
    error: UpstreamError,
) -> Result<(), Failure> {
    prompt_sign_in(call, server, error).await?;
    let connected = server.ensure_connected(&call.caller.principal).await;
    connected.map_err(|error| failure(call, server, error))
}

/// Returns a future that is ready once the user has another credential than they have now.
pub fn next_sign_in(server: &Server, user: &User) -> impl Future<Output = ()> {
    let before = server.credentials().cached_bearer(user).flatten();
    async move {
        let id = before.as_ref().map(|token| &*token.id);
        server.until_connected(user, id).await
    }
}

/// Asks the user to sign in, if `error` was for lack of a credential, and succeeds once they have.
/// The request did not run, so it may then be sent again.
pub async fn prompt_sign_in(
    call: &Call,
    server: &Arc<Server>,
    error: UpstreamError,
) -> Result<(), Failure> {
    let signed_in = next_sign_in(server, &call.caller.principal.user);
    let scopes = error.sign_in.iter().flat_map(|wanted| &wanted.scopes);
    let scopes = Vec::from_iter(scopes.map(|scope| format!("`{}`", canonical::visible(scope))));
    let failure = failure(call, server, error);
    let capabilities = call.channel.preferences.capabilities;
    let can_ask = call.method.allows_input_required() && capabilities.has(ClientCapabilities::URL);
    let (Failure::SignIn { link, .. }, true) = (&failure, can_ask) else {
        return Err(failure);
    };
    let id = Raw::of(&hex::encode(random::<8>()));
    // The cause is left out: it can quote the server, and no inspector sees this input request.
    // The scopes are what the user will be asked to grant.
    let name = server.name();
    let mut message = format!("Connect your account to use the server `{name}`.");
    if !scopes.is_empty() {
        message += &format!(" It asks for {:.300}.", scopes.join(", "));
    }
    let params = Object::new()
        .with("mode", Raw::literal("\"url\""))
        .with("message", Raw::of(&message))
        .with("url", Raw::of(link))
        .with("elicitationId", id.clone());
    let is_accepted = match call.elicit(params, server.config().max_duration).await {
        Some(Ok(answer)) => answer.string("action").as_deref() == Some("accept"),
        _ => false,
    };
    if !is_accepted || timeout(SIGN_IN_TIMEOUT, signed_in).await.is_err() {
        return Err(failure);
    }
    let params = Object::new().with("elicitationId", id);
    call.channel.notify(Method::ElicitationComplete, params);
    Ok(())
}

/// Turns a server's error into the caller's failure, with their sign-in link if signing in would
/// fix it.
pub fn failure(call: &Call, server: &Server, mut error: UpstreamError) -> Failure {
    let (credentials, server) = (server.credentials(), server.name().clone());
    if let Some(wanted) = &error.sign_in {
        match credentials.link_for(&call.caller.identity, &wanted.scopes) {
            Ok(link) => {
                let cause = error.cause;
                return Failure::SignIn {
                    server,
                    cause,
                    link,
                };
            }
            Err(why) => error.cause += &format!(", and {why}"),
        }
    }
    Failure::Unanswered { server, error }
}
