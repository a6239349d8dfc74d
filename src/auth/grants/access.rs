//! Checking the gateway's own access tokens. One that this process has seen is checked from memory.

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::token::{GrantToken, GrantTokenKind};
use super::{GrantError, Grants};
use crate::auth::api_keys::CredentialHash;
use crate::auth::audience::{TokenAudience, VerifiedToken};
use crate::auth::claims::EXPIRED;
use crate::auth::{AuthError, SignInError, hash};
use crate::identity::Identity;
use crate::state::now;

const MAX_CACHED_TOKENS: u64 = 20_000;

const REVOKED: AuthError = AuthError::Invalid("the token is not known, or has been revoked");

pub(super) fn new_cache(token_lifetime: Duration) -> Cache<CredentialHash, VerifiedToken> {
    Cache::builder()
        .max_capacity(MAX_CACHED_TOKENS)
        .eviction_policy(EvictionPolicy::lru())
        .time_to_live(token_lifetime + Duration::from_secs(1))
        .build()
}

impl Grants {
    /// The users of the cached access tokens.
    pub fn users(&self) -> impl Iterator<Item = Arc<Identity>> {
        self.cache.iter().map(|(_, (identity, _))| identity)
    }

    /// The user and the audience of an access token.
    pub async fn identify(&self, bearer: &[u8]) -> Result<VerifiedToken, AuthError> {
        let claims = &self.provider.groups_claims;
        let is_current = |(identity, _): &VerifiedToken| !claims.is_outdated(identity);
        let (identity, audience) = match self.cache.get(&hash(bearer)).filter(is_current) {
            Some(token) => token,
            // Boxed, since every request's future would otherwise have room for it.
            None => Box::pin(self.look_up(bearer)).await?,
        };
        match &identity.revoked {
            _ if identity.expires <= Some(now()) => Err(EXPIRED),
            Some(revoked) if revoked.is_cancelled() => Err(REVOKED),
            _ => Ok((identity, audience)),
        }
    }

    async fn look_up(&self, bearer: &[u8]) -> Result<VerifiedToken, AuthError> {
        let text = str::from_utf8(bearer).map_err(|_| REVOKED)?;
        if GrantToken::parse(text).is_some_and(|claimed| claimed.number <= now()) {
            return Err(EXPIRED);
        }
        match self.load_access_token(text).await {
            Err(GrantError::SignIn(SignInError::Unavailable(_))) => Err(AuthError::Unavailable),
            loaded => loaded.map_err(|_| REVOKED),
        }
    }

    /// Verifies an access token against the store, and caches it.
    pub(super) async fn load_access_token(&self, text: &str) -> Result<VerifiedToken, GrantError> {
        let claimed = GrantToken::parse(text).ok_or(super::UNKNOWN)?;
        let revoked = self.provider.revocations.watch(claimed.grant);
        let (grant, expires) = self.open(text, GrantTokenKind::Access).await?;
        let identity = self.provider.stored_identity(&grant.sign_in, expires);
        let mut identity = identity.await?;
        identity.revoked = Some(revoked);
        let audience = match grant.value.consent.resource {
            Some(path) => TokenAudience::Endpoints([path].into()),
            None => TokenAudience::Gateway,
        };
        let access = (Arc::new(identity), audience);
        self.cache.insert(hash(text.as_bytes()), access.clone());
        Ok(access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_20000_access_tokens_the_least_used_is_forgotten() {
        let cache = new_cache(Duration::from_secs(3600));
        let access = (
            Identity::named("author", Vec::new()),
            TokenAudience::Gateway,
        );
        let key = |number: u32| hash(&number.to_be_bytes());
        for number in 0..=20_000 {
            cache.insert(key(number), access.clone());
        }
        cache.run_pending_tasks();
        assert_eq!(cache.entry_count(), 20_000);
        assert!(!cache.contains_key(&key(0)));
    }
}
