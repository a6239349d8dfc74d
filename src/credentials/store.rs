//! Users' credentials for a server, as they are stored in the vault.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::store_failure;
use crate::config::{ServerAuth, ServerConfig, TokenPlacement, TransportConfig};
use crate::oauth::{IssuerMetadata, TokenResponse};
use crate::state::{Space, Store, StoreResult, Vault, VaultEntry, digest, now, random};

/// The first part of the keys of users' credentials.
pub const KIND: &str = "user";

/// A user's credential for one server. Existing stores hold it, so members may only be added.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredCredential {
    /// A random id. It is new each time the user connects, which may be with another account.
    pub id: String,
    pub since: u64,
    pub token: String,
    pub obtained: u64,
    pub expires: Option<u64>,
    /// `None` for a token that the user entered.
    pub grant: Option<UpstreamGrant>,
}

/// A user's OAuth grant at a server's issuer. It keeps the issuer's endpoints as they were, so that
/// the server cannot later direct the refresh token elsewhere.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpstreamGrant {
    pub metadata: IssuerMetadata,
    pub registration: Registration,
    pub resource: String,
    /// The scopes that were requested.
    pub scopes: Vec<String>,
    pub refresh_token: Option<String>,
}

/// The gateway's client at an issuer, with the members of RFC 7591's response.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Registration {
    pub client_id: String,
    pub client_secret: Option<String>,
    pub token_endpoint_auth_method: Option<String>,
    /// The registration's key in the store, if it is a dynamic one.
    #[serde(default, rename = "made_as")]
    pub store_key: Option<String>,
}

impl StoredCredential {
    pub fn new(
        token: String,
        expires: Option<u64>,
        grant: Option<UpstreamGrant>,
    ) -> StoredCredential {
        StoredCredential {
            id: hex::encode(random::<16>()),
            since: now(),
            token,
            obtained: now(),
            expires,
            grant,
        }
    }

    /// The scopes that were requested.
    pub fn scopes(&self) -> Vec<String> {
        let grant = self.grant.as_ref();
        grant.map(|grant| grant.scopes.clone()).unwrap_or_default()
    }

    pub fn refreshed(&self, tokens: TokenResponse) -> StoredCredential {
        let mut refreshed = StoredCredential {
            token: tokens.access_token,
            obtained: now(),
            expires: tokens.expires,
            ..self.clone()
        };
        if let Some(grant) = &mut refreshed.grant {
            grant.refresh_token = tokens.refresh_token.or(grant.refresh_token.take());
        }
        refreshed
    }
}

/// One server's part of the vault's space for credentials.
pub struct CredentialStore {
    pub vault: Vault,
    /// A digest of the server's name, where its credentials are sent, and their kind, so an entry
    /// that is pointed elsewhere finds none. It is part of stored keys, and so must never change.
    server_id: String,
}

impl CredentialStore {
    pub fn new(config: &ServerConfig, vault: Vault) -> CredentialStore {
        let destination = match &config.transport {
            TransportConfig::Process(process) => process.command.clone(),
            TransportConfig::Remote(remote) => remote.url.origin().ascii_serialization(),
        };
        let kind = match &config.auth {
            ServerAuth::UserToken(token) => match &token.placement {
                TokenPlacement::Header { .. } => "header",
                TokenPlacement::Variable(name) => name,
            },
            _ => "oauth",
        };
        let server_id = short_digest(&[&config.name, &destination, kind]);
        CredentialStore { vault, server_id }
    }

    /// Builds `<kind>/<server>/<part>/…`, which is also the prefix of the keys that have further
    /// parts.
    pub fn key(&self, kind: &str, parts: &[&str]) -> String {
        let parts = parts.iter().map(|part| short_digest(&[part]) + "/");
        format!("{kind}/{}/{}", self.server_id, parts.collect::<String>())
    }

    /// Reads a record other than a user's credential. The error is a cause to show to users.
    pub async fn read<T: DeserializeOwned>(
        &self,
        key: &str,
    ) -> Result<Option<VaultEntry<T>>, String> {
        let entry = self.vault.get(Space::Credentials, key).await;
        entry.map_err(store_failure)
    }

    /// Writes a record other than a user's credential. The error is a cause to show to users.
    pub async fn write(
        &self,
        key: &str,
        value: &impl Serialize,
        lifetime: Duration,
    ) -> Result<(), String> {
        let written = self.vault.put(Space::Credentials, key, value, lifetime);
        written.await.map_err(store_failure)
    }

    pub async fn get(&self, user: &str) -> StoreResult<Option<VaultEntry<StoredCredential>>> {
        let prefix = self.key(KIND, &[user]);
        Ok(self.vault.all(Space::Credentials, &prefix, 1).await?.pop())
    }

    /// Makes `new` the user's only credential, or removes theirs. Returns the one that it replaces.
    pub async fn set(
        &self,
        user: &str,
        new: Option<&StoredCredential>,
    ) -> StoreResult<Option<StoredCredential>> {
        let (vault, prefix) = (&self.vault, self.key(KIND, &[user]));
        let _lock = vault.lock(&prefix).await?;
        let old = self.get(user).await?;
        let mut others = vault.store.keys(Space::Credentials, prefix).await?;
        if let Some(new) = new {
            let issuer = new.grant.as_ref().map(|grant| &*grant.metadata.issuer);
            let key = self.key(KIND, &[user, issuer.unwrap_or_default()]);
            let put = vault.put(Space::Credentials, &key, new, Store::FOREVER);
            put.await?;
            others.retain(|other| *other != key);
        }
        vault.store.remove(Space::Credentials, others).await?;
        Ok(old.map(|old| old.value))
    }
}

fn short_digest(parts: &[&str]) -> String {
    hex::encode(&digest(parts)[..16])
}
