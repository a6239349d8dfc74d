//! The grants that users give their clients: consent becomes an authorization code, and then access
//! tokens and rotating refresh tokens.

mod access;
mod record;
mod replica_sync;
mod token;

pub use record::{ClientFingerprint, Consent};
pub use token::ACCESS_PREFIX;

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use serde_json::{Value, json};

use super::api_keys::CredentialHash;
use super::audience::VerifiedToken;
use super::{GrantError, Provider, SignInError, SignInId};
use crate::identity::{User, owner};
use crate::oauth::Pkce;
use crate::state::{Space, StoreResult, VaultEntry, now, random};
use record::Grant;
use token::{GrantToken, GrantTokenKind};

const CODE_LIFETIME: Duration = Duration::from_secs(120);
const IDLE_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_PER_USER: usize = 100;

const UNKNOWN: GrantError = GrantError::Grant("it is not known, has expired or has been revoked");
const REUSED: GrantError = GrantError::Grant("it was used before, so its grant is revoked");

/// Issues, checks and revokes the gateway's own codes and tokens.
pub struct Grants {
    pub provider: Arc<Provider>,
    /// The access tokens that this process has seen, by their hash.
    cache: Cache<CredentialHash, VerifiedToken>,
}

impl Grants {
    pub fn new(provider: Arc<Provider>) -> Grants {
        let cache = access::new_cache(provider.config.token_lifetime);
        Grants { provider, cache }
    }

    /// Stores a consent as a new grant, and returns its authorization code.
    pub async fn grant(&self, sign_in: SignInId, consent: Consent) -> StoreResult<String> {
        let vault = &self.provider.vault;
        let known = vault.store.keys(Space::Grants, sign_in.owner.clone());
        let surplus = known.await?.into_iter().skip(MAX_PER_USER - 1);
        let key = format!("{}{}", sign_in.owner, hex::encode(random::<12>()));
        let grant = Grant {
            consent,
            since: now(),
            sign_in,
            secret: hex::encode(random::<32>()),
            generation: 0,
            rotations: Vec::new(),
        };
        vault
            .put(Space::Grants, &key, &grant, CODE_LIFETIME)
            .await?;
        // End the others last, so that a grant which cannot be stored ends none.
        for oldest in surplus {
            self.end(&oldest).await?;
        }
        Ok(grant.token(&key, GrantTokenKind::Code, 0))
    }

    /// Exchanges an authorization code for a token response. A second use revokes the grant.
    pub async fn redeem(
        &self,
        code: &str,
        client: &ClientFingerprint,
        pkce: &Pkce,
        redirect_uri: Option<&str>,
        resource: Option<&str>,
    ) -> Result<Value, GrantError> {
        loop {
            let (grant, _) = self.open(code, GrantTokenKind::Code).await?;
            grant.consent.client.verify(client)?;
            if pkce.challenge() != grant.consent.challenge {
                return Err(GrantError::Grant("the `code_verifier` is wrong"));
            } else if redirect_uri.is_some_and(|uri| uri != grant.consent.redirect_uri) {
                return Err(GrantError::Grant("it was sent to another `redirect_uri`"));
            } else if grant.generation > 0 {
                return Err(self.revoke_for_reuse(&grant).await?);
            }
            grant.check_resource(resource)?;
            let expires = self.revalidate_if_stale(&grant).await?;
            if let Some(issued) = self.rotate(&grant, resource, expires).await? {
                return Ok(issued);
            }
        }
    }

    /// Exchanges a refresh token for new tokens. Concurrent refreshes all get the same new refresh
    /// token, so it does not matter which response a client keeps.
    pub async fn refresh(
        &self,
        token: &str,
        client: &ClientFingerprint,
        resource: Option<&str>,
    ) -> Result<Value, GrantError> {
        loop {
            let (grant, generation) = self.open(token, GrantTokenKind::Refresh).await?;
            grant.consent.client.verify(client)?;
            grant.check_resource(resource)?;
            if grant.is_in_grace(generation, self.provider.config.refresh_grace) {
                let expires = self.revalidate_if_stale(&grant).await?;
                return self.issue(&grant.key, &grant, expires).await;
            } else if generation != grant.generation {
                return Err(self.revoke_for_reuse(&grant).await?);
            }
            let expires = self.provider.revalidate(&grant.sign_in, 0).await?;
            if let Some(issued) = self.rotate(&grant, resource, expires).await? {
                return Ok(issued);
            }
        }
    }

    /// Returns when the user's access expires. The provider's last answer is reused for half of the
    /// token lifetime.
    async fn revalidate_if_stale(&self, grant: &Grant) -> Result<u64, SignInError> {
        let max_age = self.provider.config.token_lifetime.as_secs() / 2 + 1;
        self.provider.revalidate(&grant.sign_in, max_age).await
    }

    /// Issues the grant's next tokens. `None` if another request changed the grant meanwhile.
    async fn rotate(
        &self,
        grant: &VaultEntry<Grant>,
        resource: Option<&str>,
        expires: u64,
    ) -> Result<Option<Value>, GrantError> {
        let (vault, next) = (&self.provider.vault, grant.rotated(resource));
        if vault.replace(grant, &next, IDLE_LIFETIME).await? {
            self.issue(&grant.key, &next, expires).await.map(Some)
        } else {
            Ok(None)
        }
    }

    /// Ends the grant of an access or refresh token. An unknown token is not an error, since its
    /// grant has ended already.
    pub async fn revoke(&self, text: &str, client: &ClientFingerprint) -> Result<(), GrantError> {
        let Some(token) = GrantToken::parse(text) else {
            return Ok(());
        };
        match self.open(text, token.kind).await {
            Ok((grant, _)) => {
                grant.consent.client.verify(client)?;
                Ok(self.end(&grant.key).await?)
            }
            Err(GrantError::Grant(_)) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    /// The user's grants that a client can still use, the most recently used first.
    pub async fn list_for_user(&self, user: &User) -> Result<Vec<VaultEntry<Grant>>, SignInError> {
        let (vault, owner, mut usable) = (&self.provider.vault, owner(user), Vec::new());
        let grants = vault.all::<Grant>(Space::Grants, &owner, 2 * MAX_PER_USER);
        for grant in grants.await? {
            match self.provider.current_identity(&grant.sign_in).await {
                Ok(_) if grant.generation > 0 => usable.push(grant),
                Ok(_) | Err(SignInError::Refused(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(usable)
    }

    /// Removes a grant, and revokes its cached tokens and open streams.
    pub async fn end(&self, key: &str) -> StoreResult<()> {
        let (provider, key) = (self.provider.clone(), key.to_owned());
        // Spawned, so that a caller who disconnects cannot stop this between the two steps.
        let ended = tokio::spawn(async move {
            let store = &provider.vault.store;
            store.remove(Space::Grants, vec![key.clone()]).await?;
            provider.revocations.revoke(&key);
            Ok(())
        });
        ended.await.map_err(std::io::Error::other)?
    }

    /// Ends a grant whose spent code or refresh token was used again. Two parties then hold it, and
    /// there is no telling which is the client.
    async fn revoke_for_reuse(&self, grant: &VaultEntry<Grant>) -> StoreResult<GrantError> {
        let known = self.provider.current_identity(&grant.sign_in).await;
        let user = known.ok().map(|known| known.name);
        let client = &grant.consent.client_name;
        tracing::warn!(
            user,
            client,
            "a spent code or refresh token was used again, so its grant is revoked"
        );
        self.end(&grant.key).await?;
        Ok(REUSED)
    }

    /// The body of a successful token response.
    async fn issue(&self, key: &str, grant: &Grant, expires: u64) -> Result<Value, GrantError> {
        let access_token = grant.token(key, GrantTokenKind::Access, expires);
        self.load_access_token(&access_token).await?;
        let lifetime = self.provider.config.token_lifetime.as_secs();
        Ok(json!({
            "access_token": access_token,
            "token_type": "Bearer",
            "expires_in": expires.saturating_sub(now()).min(lifetime),
            "refresh_token": grant.token(key, GrantTokenKind::Refresh, grant.generation),
        }))
    }

    /// Verifies a code or token, and returns its grant and its number.
    async fn open(
        &self,
        text: &str,
        kind: GrantTokenKind,
    ) -> Result<(VaultEntry<Grant>, u64), GrantError> {
        let token = GrantToken::parse(text).filter(|token| token.kind == kind);
        let (token, vault) = (token.ok_or(UNKNOWN)?, &self.provider.vault);
        let grant = vault.get::<Grant>(Space::Grants, token.grant).await?;
        let grant = grant.filter(|grant| token.is_written_as(text, &grant.secret));
        Ok((grant.ok_or(UNKNOWN)?, token.number))
    }
}
