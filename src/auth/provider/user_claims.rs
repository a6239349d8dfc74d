//! Collecting a user's claims from the provider's ID token, UserInfo endpoint and access token.

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Provider, SignInError, access_token};
use crate::auth::claims::{self, EMAIL, EMAIL_VERIFIED, JwtClaims, find};
use crate::auth::{AuthError, jwt};
use crate::identity::Identity;
use crate::oauth::{IssuerMetadata, TokenResponse};

/// The claims that describe a token and not a user, which UserInfo cannot override.
const TOKEN_CLAIMS: [&str; 3] = ["iss", "aud", "exp"];

/// What the provider has said about a user, by source.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserClaims {
    pub id_token: String,
    id_claims: JwtClaims,
    /// The last UserInfo response. It is kept separately, so that a claim is gone once UserInfo
    /// drops it.
    userinfo: JwtClaims,
    /// The groups claim under its configured name, where only the access token has it.
    #[serde(default)]
    access_claims: JwtClaims,
}

impl UserClaims {
    /// Whether the ID token has this value for a claim.
    pub fn has_claim(&self, name: &str, value: &str) -> bool {
        self.id_claims.get(name).is_some_and(|claim| claim == value)
    }

    pub fn subject(&self) -> Option<&Value> {
        self.id_claims.get("sub")
    }

    pub fn id_token_expires(&self) -> u64 {
        let expires = self.id_claims.get("exp").and_then(Value::as_f64);
        expires.unwrap_or_default() as u64
    }

    /// The claims of all sources, merged.
    fn claims(&self) -> JwtClaims {
        let mut claims = self.id_claims.clone();
        // That one address is verified says nothing of another.
        let email = self.userinfo.get(EMAIL);
        if email.is_some() && email != claims.get(EMAIL) {
            claims.remove(EMAIL_VERIFIED);
        }
        claims.extend(self.access_claims.clone());
        let is_user_claim = |(name, _): &(String, Value)| !TOKEN_CLAIMS.contains(&&**name);
        claims.extend(self.userinfo.clone().into_iter().filter(is_user_claim));
        claims
    }

    /// Stores a new UserInfo response. A claim that it has withdrawn is dropped from the ID token's
    /// claims too, or that older value would come back.
    fn replace_userinfo(&mut self, userinfo: JwtClaims) {
        let last = std::mem::replace(&mut self.userinfo, userinfo);
        for name in last.keys() {
            if !self.userinfo.contains_key(name) && !TOKEN_CLAIMS.contains(&name.as_str()) {
                self.id_claims.remove(name);
            }
        }
    }
}

impl Provider {
    /// Collects the user's claims from a token response. A refresh need not bring an ID token, and
    /// then the `previous` one is used.
    pub(super) async fn fetch_claims(
        &self,
        metadata: &IssuerMetadata,
        tokens: &TokenResponse,
        previous: Option<&UserClaims>,
    ) -> Result<UserClaims, SignInError> {
        let mut user = match (&tokens.id_token, previous) {
            (Some(id_token), _) => UserClaims {
                id_claims: self.verify(id_token).await?,
                id_token: id_token.clone(),
                userinfo: JwtClaims::new(),
                access_claims: JwtClaims::new(),
            },
            (None, Some(previous)) => previous.clone(),
            (None, None) => return Err(SignInError::refused("the provider gave no ID token")),
        };
        user.access_claims.clear();
        if previous.is_some_and(|previous| previous.subject() != user.subject()) {
            return Err(SignInError::refused("the ID token is of another person"));
        }
        let is_complete = tokens.id_token.is_some() && self.has_all_needed(&user.id_claims);
        if !is_complete && self.has_userinfo(metadata) {
            // The token is new, so a refusal is the provider's error. Going on would treat unknown
            // groups as none.
            let cause = "the provider's userinfo refuses its own access token; see `userinfo`";
            let refused = || SignInError::Unavailable(cause.into());
            let result = self.with_userinfo(metadata, user, &tokens.access_token);
            user = result.await?.ok_or_else(refused)?;
        }
        let has_groups = |claims| find(claims, &self.config.provider.groups_claim).is_some();
        if !(has_groups(&user.userinfo) || tokens.id_token.is_some() && has_groups(&user.id_claims))
        {
            user.access_claims =
                access_token::groups_claim(self, &tokens.access_token, user.subject()).await?;
        }
        if let (None, Some(previous)) = (&tokens.id_token, previous) {
            self.check_confirmed(previous, &user)?;
        }
        Ok(user)
    }

    /// The claims that decide who a person is and what they may do.
    fn needed_claims(&self) -> impl Iterator<Item = &str> {
        let (config, provider) = (&self.config, &self.config.provider);
        let required = config.required_claims.iter().map(|(claim, _)| &**claim);
        required.chain([&*provider.user_claim, &provider.groups_claim])
    }

    fn has_all_needed(&self, claims: &JwtClaims) -> bool {
        let lacks_verification =
            !self.config.provider.assumes_email_verified && !claims.contains_key(EMAIL_VERIFIED);
        self.needed_claims()
            .all(|claim| find(claims, claim).is_some() && !(claim == EMAIL && lacks_verification))
    }

    /// Refuses a sign-in whose groups, or another needed list, come only from an earlier ID token.
    /// Providers leave out an empty list, so the user may have lost all of it.
    pub(super) fn check_confirmed(
        &self,
        previous: &UserClaims,
        user: &UserClaims,
    ) -> Result<(), SignInError> {
        let is_unconfirmed = |claim: &&str| {
            let previous_value = find(&previous.id_claims, claim);
            let is_list = *claim == self.config.provider.groups_claim
                || previous_value.is_some_and(Value::is_array);
            let repeated = find(&user.userinfo, claim).or(find(&user.access_claims, claim));
            is_list && !claims::items(previous_value).is_empty() && repeated.is_none()
        };
        match self.needed_claims().find(is_unconfirmed) {
            Some(claim) => Err(SignInError::Refused(format!(
                "the provider gave no new ID token, and nothing else confirms this account's `{claim}`"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn has_userinfo(&self, metadata: &IssuerMetadata) -> bool {
        self.config.asks_userinfo && metadata.userinfo_endpoint.is_some()
    }

    /// Adds a fresh UserInfo response to the claims. `None` if the provider refuses the token.
    pub(super) async fn with_userinfo(
        &self,
        metadata: &IssuerMetadata,
        mut user: UserClaims,
        access_token: &str,
    ) -> Result<Option<UserClaims>, SignInError> {
        let unavailable =
            |cause: &str| SignInError::Unavailable(format!("the provider's userinfo {cause}"));
        let url = metadata.endpoint("userinfo_endpoint", &metadata.userinfo_endpoint);
        let url = url.map_err(SignInError::Unavailable)?;
        let bearer = format!("Bearer {access_token}").parse().ok();
        let headers = HeaderMap::from_iter(bearer.map(|bearer| (AUTHORIZATION, bearer)));
        let response = self.http.get(&url, headers).await;
        let response =
            response.map_err(|cause| unavailable(&format!("cannot be reached ({cause})")))?;
        let userinfo: JwtClaims = match response.status() {
            StatusCode::OK => serde_json::from_slice(response.body())
                .map_err(|_| unavailable("is not a JSON object"))?,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return Ok(None),
            status => return Err(unavailable(&format!("answered {status}"))),
        };
        if userinfo.get("sub") != user.subject() {
            return Err(SignInError::refused("the userinfo is of another person"));
        }
        user.replace_userinfo(userinfo);
        Ok(Some(user))
    }

    /// Verifies an ID token, and returns its claims.
    async fn verify(&self, id_token: &str) -> Result<JwtClaims, SignInError> {
        let unusable = |reason: AuthError| {
            SignInError::Unavailable(format!("the provider's ID token is of no use: {reason}"))
        };
        let audiences = Some(&*self.config.provider.audiences);
        let signed = jwt::verify_signature(&self.keys, audiences, id_token.as_bytes()).await;
        let (_, claims) = signed.map_err(unusable)?;
        let reason = match (claims.get("azp"), claims.get("sub")) {
            (Some(party), _) if *party != self.client.id => "the token is for another application",
            (_, Some(Value::String(_))) => return Ok(claims),
            _ => "the token has no `sub`",
        };
        Err(unusable(AuthError::Invalid(reason)))
    }

    /// The identity for these claims, valid until `expires`, if the configuration admits the user.
    pub(super) fn identity(
        &self,
        user: &UserClaims,
        expires: u64,
    ) -> Result<Identity, SignInError> {
        let mut claims = user.claims();
        for (name, allowed) in &self.config.required_claims {
            let is_allowed = |value: &Value| match value {
                Value::String(text) => allowed.contains(text),
                other => allowed.contains(&other.to_string()),
            };
            if !claims::items(find(&claims, name)).iter().any(is_allowed) {
                return Err(SignInError::Refused(format!(
                    "this account's `{name}` is not one that the gateway admits"
                )));
            } else if name == EMAIL {
                claims::check_email(&self.config.provider, &claims)
                    .map_err(SignInError::refused)?;
            }
        }
        claims.insert("exp".into(), expires.into());
        let identity = claims::identity(&self.config.provider, claims, &self.naming);
        let identity = identity.map_err(SignInError::refused)?;
        Ok(self.groups_claims.observe(identity))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_stored_without_access_claims_still_load() {
        let stored = json!({
            "idToken": "a.b.c",
            "idClaims": {"iss": "https://idp.example", "sub": "author"},
            "userinfo": {"iss": "another", "sub": "author", "groups": ["eng"]},
        });
        let user: UserClaims = serde_json::from_value(stored).unwrap();
        let expected = json!({"iss": "https://idp.example", "sub": "author", "groups": ["eng"]});
        assert_eq!(user.id_token, "a.b.c");
        assert_eq!(json!(user.claims()), expected);
    }
}
