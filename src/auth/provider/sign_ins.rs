//! Storing and refreshing sign-ins at the provider. A user has one, on which all their grants and
//! browser sessions depend.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::user_claims::UserClaims;
use super::{Provider, SignInError};
use crate::identity::{Identity, User, owner};
use crate::oauth::TokenResponse;
use crate::state::{Space, VaultEntry, now, random};

/// How long a sign-in is stored after its last refresh.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// A token that expires this soon is refreshed before it is handed out.
const STALE_SECONDS: u64 = 30;

/// The id of a sign-in. Its serial is new after a sign-in has ended, so signing in again does not
/// revive the old one's grants and sessions.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignInId {
    pub owner: String,
    serial: String,
}

/// A user's tokens at the provider, as subject tokens for token exchange.
pub struct ProviderTokens {
    /// `None` if it has expired and the provider does not renew it.
    pub id_token: Option<String>,
    pub access_token: String,
}

/// A sign-in as it was read from the vault.
type SignIn = VaultEntry<SignInRecord>;

/// The stored form of a sign-in.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SignInRecord {
    serial: String,
    person: UserClaims,
    access_token: String,
    access_expires: Option<u64>,
    refresh_token: Option<String>,
    /// When the provider last confirmed the user.
    confirmed: u64,
    /// The number of refresh attempts. Callers that waited for the lock during one share its
    /// outcome.
    round: u64,
    /// Why the last attempt failed, if it did.
    failure: Option<String>,
}

fn ended() -> SignInError {
    SignInError::refused("the sign-in at the provider has ended")
}

impl Provider {
    /// The user's tokens at the provider, refreshed if they are stale.
    pub async fn tokens(self: &Arc<Self>, user: &User) -> Result<ProviderTokens, SignInError> {
        let mut sign_in = self.load(&owner(user)).await?;
        let access_expires = sign_in.access_expires.unwrap_or(u64::MAX);
        let is_stale =
            access_expires.min(sign_in.person.id_token_expires()) < now() + STALE_SECONDS;
        let is_recent = now() < sign_in.confirmed + STALE_SECONDS;
        if access_expires <= now() || is_stale && !is_recent {
            sign_in = self.refresh_once(sign_in).await?;
        }
        let person = sign_in.value.person;
        Ok(ProviderTokens {
            id_token: (person.id_token_expires() > now()).then_some(person.id_token),
            access_token: sign_in.value.access_token,
        })
    }

    /// The user's identity from the stored claims, for a credential that ends at `expires`.
    pub async fn stored_identity(
        &self,
        id: &SignInId,
        expires: u64,
    ) -> Result<Identity, SignInError> {
        self.identity_of(&self.load_by_id(id).await?, expires)
    }

    /// The same, for a credential that would be issued now.
    pub async fn current_identity(&self, id: &SignInId) -> Result<Identity, SignInError> {
        self.stored_identity(id, self.access_expiry(now())).await
    }

    /// Asks the provider whether the user is still admitted, unless it said so less than `max_age`
    /// seconds ago. Returns when their access expires.
    pub async fn revalidate(
        self: &Arc<Self>,
        id: &SignInId,
        max_age: u64,
    ) -> Result<u64, SignInError> {
        let sign_in = self.load_confirmed(id, max_age).await?;
        Ok(self.access_expiry(sign_in.confirmed))
    }

    /// The identity for a browser session. The provider is asked again once in each token lifetime,
    /// as it is for a client.
    pub async fn browser_identity(
        self: &Arc<Self>,
        id: &SignInId,
    ) -> Result<Identity, SignInError> {
        let max_age = self.config.token_lifetime.as_secs();
        let sign_in = self.load_confirmed(id, max_age).await?;
        self.identity_of(&sign_in, self.access_expiry(now()))
    }

    /// Reads a sign-in, and refreshes it if the provider confirmed it `max_age` seconds ago or more.
    async fn load_confirmed(
        self: &Arc<Self>,
        id: &SignInId,
        max_age: u64,
    ) -> Result<SignIn, SignInError> {
        let sign_in = self.load_by_id(id).await?;
        if now().saturating_sub(sign_in.confirmed) < max_age {
            return Ok(sign_in);
        }
        self.refresh_once(sign_in).await
    }

    /// Stores a new sign-in. If the same subject already has one, it keeps its id.
    pub(super) async fn store_sign_in(
        &self,
        person: UserClaims,
        tokens: TokenResponse,
    ) -> Result<(SignInId, Identity), SignInError> {
        let identity = self.identity(&person, self.access_expiry(now()))?;
        let owner = owner(&identity.user);
        let _lock = self.vault.lock(&lock_key(&owner)).await?;
        let stored: Option<SignIn> = self.vault.get(Space::SignIns, &owner).await?;
        // A name such as an email address may have passed to another person.
        let previous = stored
            .map(|entry| entry.value)
            .filter(|previous| previous.person.subject() == person.subject());
        let is_new = previous.is_none();
        let (serial, round, refresh_token) = match previous {
            Some(previous) => (previous.serial, previous.round + 1, previous.refresh_token),
            None => (hex::encode(random::<8>()), 0, None),
        };
        let sign_in = SignInRecord {
            serial: serial.clone(),
            person,
            access_token: tokens.access_token,
            access_expires: tokens.expires,
            // Some providers give one only the first time.
            refresh_token: tokens.refresh_token.or(refresh_token),
            confirmed: now(),
            round,
            failure: None,
        };
        if sign_in.refresh_token.is_none() {
            tracing::warn!(
                user = identity.name,
                "the provider gave no refresh token, so this sign-in ends with its access token"
            );
        }
        self.vault
            .put(Space::SignIns, &owner, &sign_in, LIFETIME)
            .await?;
        if is_new {
            self.revocations.revoke(&owner);
        }
        Ok((SignInId { owner, serial }, identity))
    }

    /// Refreshes a sign-in under its lock, unless another caller has done so since `seen` was read.
    async fn refresh_once(self: &Arc<Self>, seen: SignIn) -> Result<SignIn, SignInError> {
        let provider = self.clone();
        // Spawned, or a client that disconnects would lose the rotated refresh token.
        let result = tokio::spawn(async move {
            let _lock = provider.vault.lock(&lock_key(&seen.key)).await?;
            let mut latest = provider.load(&seen.key).await?;
            if latest.serial != seen.serial {
                return Err(ended());
            } else if latest.round == seen.round {
                provider.refresh_and_store(&mut latest).await?;
            }
            match latest.failure.clone() {
                Some(cause) => Err(SignInError::Unavailable(cause)),
                None => Ok(latest),
            }
        });
        result
            .await
            .unwrap_or_else(|error| Err(SignInError::Unavailable(error.to_string())))
    }

    /// Makes one refresh attempt and stores its outcome. A sign-in that is refused is removed.
    async fn refresh_and_store(&self, entry: &mut SignIn) -> Result<(), SignInError> {
        let identify = |entry: &SignIn| self.identity_of(entry, self.access_expiry(now()));
        let user = identify(entry).map(|known| known.name).ok();
        let refreshed = self.refresh_at_provider(&mut entry.value).await;
        entry.value.round += 1;
        match refreshed.and_then(|()| identify(entry)) {
            Ok(_) => (entry.value.confirmed, entry.value.failure) = (now(), None),
            Err(SignInError::Unavailable(cause)) => {
                tracing::warn!(user, cause, "the provider could not be asked about a user");
                entry.value.failure = Some(cause);
            }
            Err(SignInError::Refused(cause)) => {
                tracing::info!(user, cause, "a sign-in has ended");
                let keys = vec![entry.key.clone()];
                self.vault.store.remove(Space::SignIns, keys).await?;
                self.revocations.revoke(&entry.key);
                return Err(SignInError::Refused(cause));
            }
        }
        // The provider may have rotated its token, which exists nowhere else.
        let (vault, record) = (&self.vault, &entry.value);
        let write = || vault.put(Space::SignIns, &entry.key, record, LIFETIME);
        match vault.store.retry_during_outage(write).await {
            Ok(()) => Ok(()),
            Err(_) => Ok(vault.rescue(entry, record).await?),
        }
    }

    /// Gets fresh claims, with the refresh token or else from UserInfo. `sign_in` has the newest
    /// tokens afterwards, even if a later step fails.
    async fn refresh_at_provider(&self, sign_in: &mut SignInRecord) -> Result<(), SignInError> {
        let metadata = self.metadata().await.map_err(SignInError::Unavailable)?;
        sign_in.person = match &sign_in.refresh_token {
            Some(token) => {
                let form = [("grant_type", "refresh_token"), ("refresh_token", token)];
                let tokens = self.client.tokens(&self.http, &metadata, &form).await?;
                let previous = Some(&sign_in.person);
                let claims = self.fetch_claims(&metadata, &tokens, previous).await;
                sign_in.access_token = tokens.access_token;
                sign_in.access_expires = tokens.expires;
                sign_in.refresh_token = tokens.refresh_token.or(sign_in.refresh_token.take());
                claims?
            }
            None if self.has_userinfo(&metadata)
                && sign_in.access_expires.is_none_or(|expires| now() < expires) =>
            {
                let result =
                    self.with_userinfo(&metadata, sign_in.person.clone(), &sign_in.access_token);
                let person = result.await?.ok_or_else(ended)?;
                self.check_confirmed(&sign_in.person, &person)?;
                person
            }
            None => return Err(SignInError::refused("the provider gave no refresh token")),
        };
        Ok(())
    }

    /// The identity of a sign-in. It has ended if a change of claims or configuration would make it
    /// another user's.
    fn identity_of(&self, sign_in: &SignIn, expires: u64) -> Result<Identity, SignInError> {
        let identity = self.identity(&sign_in.person, expires)?;
        let is_same_user = owner(&identity.user) == sign_in.key;
        is_same_user.then_some(identity).ok_or_else(ended)
    }

    async fn load_by_id(&self, id: &SignInId) -> Result<SignIn, SignInError> {
        let sign_in = self.load(&id.owner).await?;
        let is_same = sign_in.serial == id.serial;
        is_same.then_some(sign_in).ok_or_else(ended)
    }

    /// Reads a user's sign-in. One from an earlier `issuer` counts as ended, or its tokens would be
    /// sent to this one.
    async fn load(&self, owner: &str) -> Result<SignIn, SignInError> {
        let stored: Option<SignIn> = self.vault.get(Space::SignIns, owner).await?;
        let issuer = &self.config.provider.issuer;
        let current = stored.filter(|sign_in| sign_in.person.has_claim("iss", issuer));
        current.ok_or_else(ended)
    }

    /// When access expires, rounded up to a second. It counts from the provider's last confirmation
    /// and not from a token's issue, so that no way of getting a token prolongs it.
    fn access_expiry(&self, confirmed: u64) -> u64 {
        confirmed + self.config.token_lifetime.as_secs() + 1
    }
}

fn lock_key(owner: &str) -> String {
    format!("sign-in/{owner}")
}
