//! Reading groups from the provider's access token, which is the only place where Keycloak puts
//! roles by default.

use std::iter::chain;

use jsonwebtoken::dangerous::insecure_decode_claims;
use serde_json::Value;

use super::{Provider, SignInError};
use crate::auth::claims::{JwtClaims, find};
use crate::auth::{AuthError, jwt};

/// The access token's verified groups claim, under its configured name. The result is empty for an
/// opaque token, and for one of another issuer, subject or client, whose roles would be another
/// API's.
pub async fn groups_claim(
    provider: &Provider,
    token: &str,
    subject: Option<&Value>,
) -> Result<JwtClaims, SignInError> {
    let config = &provider.config.provider;
    let is_relevant = |claimed: JwtClaims| {
        let mut parties = chain(claimed.get("azp"), claimed.get("client_id"));
        let (issuer, claimed_subject) = (claimed.get("iss"), claimed.get("sub"));
        find(&claimed, &config.groups_claim).is_some()
            && issuer.is_some_and(|issuer| *issuer == config.issuer)
            && (claimed_subject.is_none() || claimed_subject == subject)
            && parties.all(|party| *party == provider.client.id)
    };
    if !insecure_decode_claims(token).is_ok_and(is_relevant) {
        return Ok(JwtClaims::new());
    }
    let untrusted = |reason: AuthError| {
        SignInError::Unavailable(format!(
            "the groups in the provider's access token cannot be trusted: {reason}"
        ))
    };
    // Its `aud` names the APIs that it is for, which need not include the gateway.
    let signed = jwt::verify_signature(&provider.keys, None, token.as_bytes()).await;
    let (_, verified) = signed.map_err(untrusted)?;
    let groups = find(&verified, &config.groups_claim);
    let claim = groups.map(|groups| (config.groups_claim.clone(), groups.clone()));
    Ok(JwtClaims::from_iter(claim))
}
