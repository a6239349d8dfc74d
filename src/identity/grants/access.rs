//! Checking the gateway's own access tokens, from memory for all that this process has seen.

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::token::{ACCESS_PREFIX, Kind};
use super::{Denial, Grants};
use crate::identity::claims::EXPIRED;
use crate::identity::keys::Hash;
use crate::identity::{Identity, Lapse, Refusal, hash};
use crate::state::now;

const MAX_REMEMBERED: u64 = 20_000;

const REVOKED: Refusal = Refusal::Invalid("the token is not known, or has been revoked");

#[derive(Clone)]
pub(super) struct Access {
    identity: Arc<Identity>,
    resource: Option<Arc<str>>,
}

pub(super) fn cache(token_lifetime: Duration) -> Cache<Hash, Access> {
    Cache::builder()
        .max_capacity(MAX_REMEMBERED)
        .eviction_policy(EvictionPolicy::lru())
        .time_to_live(token_lifetime + Duration::from_secs(1))
        .build()
}

impl Grants {
    pub fn has_issued(bearer: &[u8]) -> bool {
        bearer.starts_with(ACCESS_PREFIX)
    }

    pub fn users(&self) -> impl Iterator<Item = Arc<Identity>> {
        self.remembered.iter().map(|(_, access)| access.identity)
    }

    /// The user of a token at an endpoint's `path`, or with `None` at what all endpoints share.
    pub async fn identify(
        &self,
        bearer: &[u8],
        path: Option<&str>,
    ) -> Result<Arc<Identity>, Refusal> {
        let Access { identity, resource } = match self.remembered.get(&hash(bearer)) {
            Some(access) => access,
            // Boxed, since every request's future would otherwise have room for it.
            None => Box::pin(self.look_up(bearer)).await?,
        };
        if identity.expires <= Some(now()) {
            Err(EXPIRED)
        } else if identity
            .revoked
            .as_ref()
            .is_some_and(|revoked| revoked.is_cancelled())
        {
            Err(REVOKED)
        } else if resource
            .zip(path)
            .is_some_and(|(own, path)| *own != *path.trim_end_matches('/'))
        {
            Err(Refusal::Invalid(
                "the token is for another of the gateway's endpoints",
            ))
        } else {
            Ok(identity)
        }
    }

    async fn look_up(&self, bearer: &[u8]) -> Result<Access, Refusal> {
        let text = str::from_utf8(bearer).map_err(|_| REVOKED)?;
        if super::Token::parse(text).is_some_and(|claimed| claimed.number <= now()) {
            return Err(EXPIRED);
        }
        self.remember(text).await.map_err(|denial| match denial {
            Denial::Lapsed(Lapse::Unavailable(_)) => Refusal::Unavailable,
            _ => REVOKED,
        })
    }

    pub(super) async fn remember(&self, text: &str) -> Result<Access, Denial> {
        let claimed = super::Token::parse(text).ok_or(super::UNKNOWN)?;
        let revoked = self.provider.revocations.watch(claimed.grant);
        let (grant, expires) = self.open(text, Kind::Access).await?;
        let identity = Identity {
            revoked: Some(revoked),
            ..self.provider.recall(&grant.sign_in, expires).await?
        };
        let access = Access {
            identity: Arc::new(identity),
            resource: grant.consent.resource.as_deref().map(Arc::from),
        };
        self.remembered
            .insert(hash(text.as_bytes()), access.clone());
        Ok(access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_20000_access_tokens_the_least_used_is_forgotten() {
        let remembered = cache(Duration::from_secs(3600));
        let access = Access {
            identity: Identity::named("author", Vec::new()),
            resource: None,
        };
        let key = |number: u32| hash(&number.to_be_bytes());
        for number in 0..=20_000 {
            remembered.insert(key(number), access.clone());
        }
        remembered.run_pending_tasks();
        assert_eq!(remembered.entry_count(), 20_000);
        assert!(!remembered.contains_key(&key(0)));
    }
}
