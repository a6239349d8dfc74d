//! Finding the user of a bearer credential: an API key, a JWT, or a token that the gateway issued.

use std::io;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::api_keys::{ApiKeys, CredentialHash, hash};
use super::audience::{TokenAudience, VerifiedToken};
use super::grants::ACCESS_PREFIX;
use super::jwt::JwtVerifier;
use super::{AuthError, Grants, GroupsClaims, Provider};
use crate::config::Auth;
use crate::identity::Identity;

const MAX_CREDENTIAL: usize = 16 << 10;

/// Checks bearer credentials under one configuration.
pub struct Authenticator {
    keys: ApiKeys,
    /// `None` when there is no issuer.
    jwt_verifier: Option<JwtVerifier>,
    /// `None` without `auth.login`.
    pub grants: Option<Grants>,
    pub groups_claims: Arc<GroupsClaims>,
}

impl Authenticator {
    /// Starts refreshing each issuer's keys, without waiting for those that come over the network.
    /// An unchanged issuer keeps the keys that it has in `previous`. `prefix` is the path of
    /// `publicUrl`.
    pub async fn start(
        auth: &Auth,
        prefix: &str,
        groups_claims: Arc<GroupsClaims>,
        provider: Option<Arc<Provider>>,
        previous: Option<&Authenticator>,
    ) -> io::Result<Arc<Authenticator>> {
        let previous = previous.and_then(|previous| previous.jwt_verifier.as_ref());
        let jwt_verifier = match auth.issuers[..] {
            [] => None,
            _ => Some(JwtVerifier::start(auth, prefix, groups_claims.clone(), previous).await?),
        };
        Ok(Arc::new(Authenticator {
            keys: ApiKeys::new(auth),
            jwt_verifier,
            grants: provider.map(Grants::new),
            groups_claims,
        }))
    }

    /// The team's OpenID provider, if `auth.login` is set.
    pub fn provider(&self) -> Option<&Arc<Provider>> {
        Some(&self.grants.as_ref()?.provider)
    }

    pub fn identity_for_key(&self, hash: &CredentialHash) -> Option<Arc<Identity>> {
        self.keys.user(hash).cloned()
    }

    /// The users of the tokens that are cached.
    pub fn cached_identities(&self) -> Vec<Arc<Identity>> {
        let own = self.grants.iter().flat_map(|grants| grants.users());
        let jwts = self.jwt_verifier.iter().flat_map(JwtVerifier::users);
        jwts.chain(own).collect()
    }

    /// Authenticates an MCP client's request to the path `endpoint`. Only here are the gateway's
    /// own tokens accepted: elsewhere, one would let a client answer its user's approvals.
    pub async fn identify_client(
        &self,
        bearer: &[u8],
        endpoint: Option<&str>,
    ) -> Result<Arc<Identity>, AuthError> {
        let (identity, audience) = match &self.grants {
            Some(grants) if bearer.starts_with(ACCESS_PREFIX) => grants.identify(bearer).await?,
            _ => self.key_or_jwt(bearer).await?,
        };
        audience.check_endpoint(endpoint).map(|()| identity)
    }

    /// Authenticates a request to the admin API or `/account`. A token whose audience is only an
    /// endpoint is refused.
    pub async fn identify(&self, bearer: &[u8]) -> Result<Arc<Identity>, AuthError> {
        let (identity, TokenAudience::Gateway) = self.key_or_jwt(bearer).await? else {
            let reason = "the token is for an MCP endpoint, and not for the whole gateway";
            return Err(AuthError::Invalid(reason));
        };
        Ok(identity)
    }

    async fn key_or_jwt(&self, bearer: &[u8]) -> Result<VerifiedToken, AuthError> {
        if bearer.len() > MAX_CREDENTIAL {
            return Err(AuthError::Invalid("the credential is over 16 KiB"));
        }
        let hash = hash(bearer);
        if let Some(identity) = self.keys.user(&hash) {
            return Ok((identity.clone(), TokenAudience::Gateway));
        }
        let Some(jwt_verifier) = &self.jwt_verifier else {
            return Err(AuthError::Invalid("the API key is not known"));
        };
        if let Some(cached) = jwt_verifier.cached(&hash) {
            return Ok(cached);
        }
        // Boxed, since every request's future would otherwise have room for it.
        Box::pin(jwt_verifier.verify(bearer, hash)).await
    }
}

/// The credential of `Authorization: Bearer`.
pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, credential) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme
        .eq_ignore_ascii_case(b"bearer ")
        .then(|| credential.trim_ascii())
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::jwk::Jwk;
    use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, encode};
    use serde_json::json;

    use super::*;
    use crate::auth::claims::tests::config;
    use crate::config::{ApiKey, IssuerConfig, IssuerKeys};

    #[tokio::test]
    async fn a_name_is_qualified_if_another_issuer_or_a_key_could_have_it() {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let private = EncodingKey::from_ed_der(&pair.serialize_der());
        let public = DecodingKey::from_ed_der(pair.public_key_raw());
        let public = Jwk::from_decoding_key(&public, None).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &json!({"keys": [public]})).unwrap();
        let first = config(IssuerKeys::File(file.path().into()));
        let second = IssuerConfig {
            issuer: "https://other.example".into(),
            ..first.clone()
        };
        let claims =
            json!({"iss": first.issuer, "aud": "gateway", "sub": "author", "exp": u32::MAX});
        let token = encode(&Header::new(Algorithm::EdDSA), &claims, &private).unwrap();

        let qualified = "https://idp.example#author";
        for (issuers, identity_for_key, name) in [
            (vec![first.clone()], "robot", "author"),
            (vec![first.clone()], "author", qualified),
            (vec![first, second], "robot", qualified),
        ] {
            let keys = vec![ApiKey {
                user: identity_for_key.into(),
                groups: Vec::new(),
                sha256: hash(b"key"),
            }];
            let authenticator = Authenticator::start(
                &Auth {
                    keys,
                    issuers,
                    login: None,
                },
                "",
                Arc::default(),
                None,
                None,
            )
            .await
            .unwrap();
            let identity = authenticator.identify(token.as_bytes()).await.unwrap();
            assert_eq!((&*identity.user, &*identity.name), (qualified, name));
            let again = authenticator.identify(token.as_bytes()).await.unwrap();
            assert!(Arc::ptr_eq(&identity, &again), "it was verified twice");
        }
    }
}
