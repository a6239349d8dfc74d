//! Attaching a token to HTTP requests, and renewing it when the server refuses it.

use std::sync::Arc;

use http::StatusCode;

use super::context::TransportContext;
use crate::credentials::{AccessToken, BearerTokenCache, Challenge, CredentialError};
use crate::outbound::error::{Delivery, UpstreamError, UpstreamErrorKind};

/// Makes an attempt with the instance's token, and once more with a new one if that is refused.
///
/// This is not part of the retry in `Server::call`. It stays on the same session, does not use up
/// that retry, and also serves handshakes, streams, notifications and the gateway's own requests,
/// none of which pass through there.
pub async fn with_authorization<T, F: Future<Output = Result<T, UpstreamError>>>(
    context: &TransportContext,
    attempt: impl Fn(Option<Arc<AccessToken>>) -> F,
) -> Result<T, UpstreamError> {
    if let Some(bearer) = &context.bearer {
        return Box::pin(attempt_with_token(context, bearer, attempt)).await;
    }
    let explaining = match attempt(None).await {
        Ok(done) => return Ok(done),
        Err(error) => Box::pin(explain_missing_token(context, error)),
    };
    Err(explaining.await)
}

async fn attempt_with_token<T, F: Future<Output = Result<T, UpstreamError>>>(
    context: &TransportContext,
    bearer: &Arc<BearerTokenCache>,
    attempt: impl Fn(Option<Arc<AccessToken>>) -> F,
) -> Result<T, UpstreamError> {
    let from_credential = |error| UpstreamError::from_credential(&context.mask, error);
    let token = bearer.token().await.map_err(from_credential)?;
    let mut error = match attempt(Some(token.clone())).await {
        Ok(done) => return Ok(done),
        Err(error) => error,
    };
    if error.kind == UpstreamErrorKind::Unauthorized
        && scope_challenge(&error).is_none()
        && let Some(refreshed) = bearer.replace(token).await
        && error.delivery != Delivery::MaybeRan
    {
        error = match attempt(Some(refreshed.map_err(from_credential)?)).await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
    }
    let (is_unauthorized, cause) = (error.kind == UpstreamErrorKind::Unauthorized, &error.cause);
    let refusal = if is_unauthorized && error.delivery == Delivery::MaybeRan {
        return Err(UpstreamError::maybe_ran(cause));
    } else if let Some(challenge) = scope_challenge(&error) {
        bearer.step_up(challenge)
    } else if is_unauthorized && bearer.is_entered_by_user() {
        CredentialError::sign_in(format!("it no longer takes your credential ({cause})"))
    } else {
        return Err(error);
    };
    Err(from_credential(refusal).with_delivery(Delivery::Rejected))
}

/// The challenge of a 401 or 403 that asks for more scopes.
fn scope_challenge(error: &UpstreamError) -> Option<Challenge> {
    let forbidden = UpstreamErrorKind::Status(StatusCode::FORBIDDEN);
    let is_refused = error.kind == UpstreamErrorKind::Unauthorized || error.kind == forbidden;
    let challenge = error.challenge()?;
    (is_refused && challenge.wants_more_scopes()).then(|| challenge.clone())
}

/// Turns the refusal of a request that had no token into a request to sign in, if the server says
/// where to get a token. Such a server needs no settings.
async fn explain_missing_token(
    context: &TransportContext,
    mut error: UpstreamError,
) -> UpstreamError {
    let credentials = match &context.sign_in {
        Some(credentials) if error.kind == UpstreamErrorKind::Unauthorized => credentials,
        _ => return error,
    };
    let challenge = error.challenge().cloned();
    let scopes = challenge.clone().unwrap_or_default().scopes;
    credentials.note_challenge(challenge);
    match credentials.find_issuer().await {
        Ok(issuer) => {
            let cause = format!("each user signs in to it, at {issuer}");
            let sign_in = CredentialError::SignIn { cause, scopes };
            UpstreamError::from_credential(&context.mask, sign_in).with_delivery(Delivery::Rejected)
        }
        Err(why) => {
            error.cause += &format!("; nobody can sign in to it, since {}", context.quote(&why));
            error
        }
    }
}
