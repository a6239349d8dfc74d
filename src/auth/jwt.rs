//! Verifying JWTs, and caching the valid ones until they expire or their key is withdrawn.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, Validation, dangerous, decode, decode_header};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use serde::Deserialize;

use super::api_keys::CredentialHash;
use super::audience::{TokenAudience, VerifiedToken};
use super::claims::{self, EXPIRED, JwtClaims, UserNaming};
use super::issuer::Issuer;
use super::key_set::VerifyingKey;
use super::{AuthError, GroupsClaims};
use crate::config::{Auth, IssuerConfig};
use crate::identity::Identity;
use crate::state::now;

/// The cache's capacity, in bytes of tokens, since their claims grow with their length.
const CACHED_BYTES: u64 = 16 << 20;
const MAX_CACHED_TIME: Duration = Duration::from_secs(3600);
/// How far an issuer's clock may be ahead. It applies to `nbf` alone.
const SKEW_SECONDS: u64 = 30;

const UNKNOWN_KEY: AuthError = AuthError::Invalid("the token is not signed by a key of its issuer");
const BAD_SIGNATURE: AuthError = AuthError::Invalid("the token's signature is wrong");
const BAD_ALGORITHM: AuthError = AuthError::Invalid("the token's algorithm is not that of its key");

/// Verifies the JWTs of the issuers in `auth`.
pub struct JwtVerifier {
    issuers: Vec<Arc<Issuer>>,
    naming: UserNaming,
    groups_claims: Arc<GroupsClaims>,
    /// The path under which a proxy serves the gateway.
    prefix: String,
    verified: Cache<CredentialHash, VerifiedJwt>,
}

#[derive(Clone)]
struct VerifiedJwt {
    identity: Arc<Identity>,
    audience: TokenAudience,
    /// The key that signed the token. It is dropped when the issuer withdraws it.
    key: Weak<VerifyingKey>,
    length: u32,
}

#[derive(Deserialize)]
struct IssuerClaim {
    iss: String,
}

impl JwtVerifier {
    pub async fn start(
        auth: &Auth,
        prefix: &str,
        groups_claims: Arc<GroupsClaims>,
        previous: Option<&JwtVerifier>,
    ) -> io::Result<JwtVerifier> {
        let mut issuers = Vec::new();
        for config in &auth.issuers {
            let mut known = previous.iter().flat_map(|previous| &previous.issuers);
            issuers.push(match known.find(|known| known.config == *config) {
                Some(known) => known.clone(),
                None => Issuer::start(config.clone()).await?,
            });
        }
        let verified = Cache::builder()
            .max_capacity(CACHED_BYTES)
            .weigher(|_, token: &VerifiedJwt| token.length)
            .eviction_policy(EvictionPolicy::lru())
            .time_to_live(MAX_CACHED_TIME);
        Ok(JwtVerifier {
            issuers,
            naming: UserNaming::new(auth),
            groups_claims,
            prefix: prefix.to_owned(),
            verified: verified.build(),
        })
    }

    pub fn users(&self) -> impl Iterator<Item = Arc<Identity>> {
        let users = self.verified.iter().map(|(_, token)| token.identity);
        users.filter(|user| user.expires > Some(now()))
    }

    pub fn cached(&self, hash: &CredentialHash) -> Option<VerifiedToken> {
        let jwt = self.verified.get(hash)?;
        let is_valid = jwt.key.strong_count() > 0 && jwt.identity.expires > Some(now());
        let is_outdated = self.groups_claims.is_outdated(&jwt.identity);
        (is_valid && !is_outdated).then_some((jwt.identity, jwt.audience))
    }

    pub async fn verify(
        &self,
        token: &[u8],
        hash: CredentialHash,
    ) -> Result<VerifiedToken, AuthError> {
        // Checked first, so that an unknown API key is not reported as a token with no issuer.
        header(token)?;
        // The unverified `iss` only chooses whose keys to try.
        let IssuerClaim { iss } = dangerous::insecure_decode_claims(token)
            .map_err(|_| AuthError::Invalid("the token names no issuer"))?;
        let issuer = self.issuers.iter().find(|known| known.config.issuer == iss);
        let issuer = issuer.ok_or(AuthError::Invalid("the token's issuer is not trusted"))?;
        let accepted = &issuer.config.audiences;
        let (key, claims) = verify_signature(issuer, Some(accepted), token).await?;
        let audience = TokenAudience::of_jwt(&claims, accepted, &self.prefix);
        let identity = claims::identity(&issuer.config, claims, &self.naming)?;
        let identity = Arc::new(self.groups_claims.observe(identity));
        let verified = VerifiedJwt {
            identity: identity.clone(),
            audience: audience.clone(),
            key,
            length: token.len() as u32,
        };
        self.verified.insert(hash, verified);
        Ok((identity, audience))
    }
}

/// Decodes a token's header, and refuses symmetric algorithms.
fn header(token: &[u8]) -> Result<Header, AuthError> {
    let header = decode_header(token)
        .map_err(|_| AuthError::Invalid("this is neither a known API key nor a signed JWT"))?;
    match header.alg.family() {
        AlgorithmFamily::Hmac => Err(BAD_ALGORITHM),
        _ => Ok(header),
    }
}

/// Verifies a token of this issuer, and returns the key that signed it and its claims. Without
/// `audiences`, its `aud` is not checked.
pub async fn verify_signature(
    issuer: &Arc<Issuer>,
    audiences: Option<&[String]>,
    token: &[u8],
) -> Result<(Weak<VerifyingKey>, JwtClaims), AuthError> {
    let header = header(token)?;
    if let Some(verified) = check(issuer, audiences, &header, token)? {
        return Ok(verified);
    }
    issuer.refetch().await;
    match check(issuer, audiences, &header, token)? {
        Some(verified) => Ok(verified),
        None if issuer.is_reachable() => Err(UNKNOWN_KEY),
        None => Err(AuthError::Unavailable),
    }
}

/// Tries the keys that are cached. `None` means that the token's key may not have been fetched yet.
fn check(
    issuer: &Issuer,
    audiences: Option<&[String]>,
    header: &Header,
    token: &[u8],
) -> Result<Option<(Weak<VerifyingKey>, JwtClaims)>, AuthError> {
    let mut validation = validation(&issuer.config, audiences);
    let mut failure = None;
    for key in issuer.keys().with_id(header.kid.as_deref()) {
        validation.algorithms.clone_from(&key.algorithms);
        match decode(token, &key.public, &validation).map_err(|error| to_auth_error(error.kind())) {
            Ok(decoded) => return Ok(Some((Arc::downgrade(key), decoded.claims))),
            Err(reason @ (BAD_SIGNATURE | BAD_ALGORITHM)) => failure = Some(reason),
            Err(reason) => return Err(reason),
        }
    }
    let failure = failure.filter(|_| header.kid.is_some());
    failure.map_or(Ok(None), Err)
}

/// The validation rules, except for the algorithms, which are set for each key.
fn validation(config: &IssuerConfig, audiences: Option<&[String]>) -> Validation {
    let mut validation = Validation::default();
    validation.set_required_spec_claims(&["iss", "exp"]);
    validation.set_issuer(&[&config.issuer]);
    validation.validate_aud = audiences.is_some();
    if let Some(audiences) = audiences {
        validation.required_spec_claims.insert("aud".into());
        validation.set_audience(audiences);
    }
    validation.validate_nbf = true;
    validation.leeway = SKEW_SECONDS;
    validation
}

fn to_auth_error(error: &ErrorKind) -> AuthError {
    match error {
        ErrorKind::InvalidSignature => BAD_SIGNATURE,
        ErrorKind::InvalidAlgorithm => BAD_ALGORITHM,
        ErrorKind::ExpiredSignature => EXPIRED,
        ErrorKind::ImmatureSignature => AuthError::Invalid("the token is not valid yet"),
        ErrorKind::InvalidAudience => AuthError::Invalid("the token is for another audience"),
        ErrorKind::MissingRequiredClaim(_) => AuthError::Invalid("the token needs `aud` and `exp`"),
        _ => AuthError::Invalid("the token is malformed"),
    }
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::jwk::Jwk;
    use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, encode};
    use serde_json::json;

    use super::*;
    use crate::auth::hash;
    use crate::config::IssuerKeys;

    #[tokio::test]
    async fn verified_tokens_are_kept_up_to_16_mib_and_for_an_hour() {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let public = DecodingKey::from_ed_der(pair.public_key_raw());
        let public = Jwk::from_decoding_key(&public, None).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &json!({"keys": [public]})).unwrap();
        let issuer = claims::tests::config(IssuerKeys::File(file.path().into()));
        let claims = json!({"iss": issuer.issuer, "aud": "gateway", "sub": "author", "exp": u32::MAX, "padding": "x".repeat(10_000)});
        let private = EncodingKey::from_ed_der(&pair.serialize_der());
        let token = encode(&Header::new(Algorithm::EdDSA), &claims, &private).unwrap();
        let auth = Auth {
            keys: Vec::new(),
            issuers: vec![issuer],
            login: None,
        };
        let tokens = JwtVerifier::start(&auth, "", Arc::default(), None)
            .await
            .unwrap();

        let first = hash(token.as_bytes());
        tokens.verify(token.as_bytes(), first).await.unwrap();
        let entry = tokens.verified.get(&first).unwrap();
        let lifetime = tokens.verified.policy().time_to_live();
        assert_eq!(lifetime, Some(Duration::from_secs(3600)));

        tokens.verified.run_pending_tasks();
        let room = (16 << 20) / token.len();
        for other in 0..room {
            tokens
                .verified
                .insert(hash(&other.to_be_bytes()), entry.clone());
        }
        tokens.verified.run_pending_tasks();
        assert_eq!(tokens.users().count(), room);
        assert!(tokens.cached(&first).is_none());
        tokens.verify(token.as_bytes(), first).await.unwrap();
        assert!(tokens.cached(&first).is_some());
    }
}
