//! Where one server's tokens come from, and how a user's stored credential is refreshed.

use std::sync::Arc;

use super::resource::ProtectedResource;
use super::store::{CredentialStore, KIND, StoredCredential};
use super::{CredentialError, Credentials};
use crate::config::ServerConfig;
use crate::oauth::TokenError;
use crate::state::{VaultEntry, now};

/// Obtains tokens for one server from its authorization server.
pub struct TokenSource {
    pub resource: ProtectedResource,
    pub store: CredentialStore,
    pub shared: Arc<Credentials>,
}

impl TokenSource {
    pub fn new(config: &ServerConfig, shared: Arc<Credentials>) -> TokenSource {
        TokenSource {
            resource: ProtectedResource::new(config),
            store: CredentialStore::new(config, shared.vault.clone()),
            shared,
        }
    }

    /// Returns the credential `id` with a token other than `stale`, or `None` if it has ended. All
    /// who share the store refresh under one lock, since an issuer may treat a refresh token's
    /// reuse as theft.
    pub async fn refresh(
        &self,
        user: &str,
        id: &str,
        stale: &str,
    ) -> Result<Option<StoredCredential>, CredentialError> {
        let vault = &self.store.vault;
        let _lock = vault.lock(&self.store.key(KIND, &[user])).await?;
        let Some(stored) = self.store.get(user).await?.filter(|stored| stored.id == id) else {
            return Ok(None);
        };
        let has_expired = stored.expires.is_some_and(|expires| expires <= now());
        if stored.token != stale && !has_expired {
            return Ok(Some(stored.value));
        }
        let grant = stored.grant.as_ref();
        let refresh_token = grant.and_then(|grant| grant.refresh_token.as_ref());
        let Some((grant, refresh_token)) = grant.zip(refresh_token) else {
            if !has_expired {
                let cause = "it no longer takes your credential";
                return Err(CredentialError::sign_in(cause));
            }
            vault.take(&stored).await?;
            return Ok(None);
        };
        let form = [
            ("grant_type", "refresh_token"),
            ("refresh_token", refresh_token),
            ("resource", &grant.resource),
        ];
        let client = self.client(grant).await.map_err(CredentialError::sign_in)?;
        let tokens = client.tokens(&self.resource.http, &grant.metadata, &form);
        match tokens.await {
            Ok(tokens) => {
                let refreshed = stored.refreshed(tokens);
                vault.renew(&stored, &refreshed).await?;
                // That write changed nothing if a new `secret` resealed the entry during the
                // request.
                let is_old = |entry: &VaultEntry<StoredCredential>| {
                    entry.id == id && entry.token == stored.token
                };
                if let Some(missed) = self.store.get(user).await?.filter(is_old) {
                    vault.renew(&missed, &refreshed).await?;
                }
                Ok(Some(refreshed))
            }
            Err(TokenError::Unavailable(cause)) => Err(cause.into()),
            Err(TokenError::Refused { code, message }) => {
                let has_ended = match &*code {
                    // A wrong secret in the configuration must not cost everyone their grant.
                    "invalid_client" if self.configured_client(&grant.registration).is_some() => {
                        let cause =
                            format!("its issuer refused the gateway's client with {message}");
                        return Err(cause.into());
                    }
                    "invalid_client" => self.forget_registration(&grant.registration).await,
                    code => code == "invalid_grant",
                };
                if !has_ended {
                    let cause = format!("its issuer refused to renew your sign-in with {message}");
                    return Err(CredentialError::sign_in(cause));
                }
                vault.take(&stored).await?;
                Ok(None)
            }
        }
    }
}
