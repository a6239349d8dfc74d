//! From a bearer credential to its user: an API key, or else a JWT.

use std::io;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::Identity;
use super::keys::{Keys, hash};
use super::tokens::Tokens;
use crate::config::Auth;

const MAX_CREDENTIAL: usize = 16 << 10;

pub struct Authenticator {
    keys: Keys,
    /// `None` when there is no issuer.
    tokens: Option<Tokens>,
}

/// Its text is fixed, so it never quotes a credential and fits in a header's quoted string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(&'static str),
    /// The token may be good, so its client should keep it and try again.
    #[error("the token cannot be checked, since its issuer's keys cannot be fetched")]
    Unavailable,
}

impl Authenticator {
    /// Starts to follow each issuer's keys, and waits for none that come over the network.
    pub async fn start(auth: &Auth) -> io::Result<Arc<Authenticator>> {
        let tokens = match auth.issuers[..] {
            [] => None,
            _ => Some(Tokens::start(auth).await?),
        };
        let keys = Keys::new(auth);
        Ok(Arc::new(Authenticator { keys, tokens }))
    }

    pub async fn identify(&self, bearer: &[u8]) -> Result<Arc<Identity>, Refusal> {
        if bearer.len() > MAX_CREDENTIAL {
            return Err(Refusal::Invalid("the credential is over 16 KiB"));
        }
        let hash = hash(bearer);
        if let Some(identity) = self.keys.user(&hash) {
            return Ok(identity.clone());
        }
        let Some(tokens) = &self.tokens else {
            return Err(Refusal::Invalid("the API key is not known"));
        };
        if let Some(identity) = tokens.cached(&hash) {
            return Ok(identity);
        }
        // Boxed, since every request's future would otherwise have room for it.
        Box::pin(tokens.verify(bearer, hash)).await
    }
}

/// The credential of `Authorization: Bearer`.
pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, credential) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme
        .eq_ignore_ascii_case(b"bearer ")
        .then(|| credential.trim_ascii())
}
