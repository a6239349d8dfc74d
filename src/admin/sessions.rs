//! The dashboard's session tokens, and the codes in the links that begin a session. They are kept
//! in the store if replicas share one. Otherwise, or while it is unreachable, they are in memory
//! and end with the process.

pub mod token_lease;

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::time::Instant;

use crate::auth::SignInId;
use crate::state::{Space, StoreResult, Vault, VaultEntry, digest, random};

pub const CODE_LIFETIME: Duration = Duration::from_secs(600);
pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MAX_TOKENS: usize = 1024;
const SECRET_BYTES: usize = 16;

/// The credential that a session was begun with. It is checked again on each request, so the
/// session ends with it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AdminCredential {
    /// An admin token, by its digest.
    Operator([u8; 32]),
    /// An admin token that is not named. Only earlier versions store this.
    AdminToken,
    Bearer(#[serde(serialize_with = "expose", deserialize_with = "conceal")] SecretString),
    Provider(SignInId),
}

impl AdminCredential {
    pub fn is_operator(&self) -> bool {
        matches!(self, Self::Operator(_) | Self::AdminToken)
    }
}

/// Random tokens that each stand for a credential for a while. Only their hashes are kept.
pub struct TokenStore {
    /// The prefix of their keys in the store.
    key_prefix: &'static str,
    lifetime: Duration,
    shared: Option<Vault>,
    entries: Mutex<HashMap<[u8; 32], (AdminCredential, Instant)>>,
}

impl TokenStore {
    pub fn new(key_prefix: &'static str, lifetime: Duration, vault: &Vault) -> TokenStore {
        TokenStore {
            key_prefix,
            lifetime,
            shared: vault.store.is_shared().then(|| vault.clone()),
            entries: Mutex::default(),
        }
    }

    pub async fn issue(&self, credential: AdminCredential) -> String {
        if let Some(vault) = &self.shared {
            match self.issue_shared(vault, &credential).await {
                Ok(secret) => return secret,
                Err(error) => error.log("a dashboard token is valid on this replica only"),
            }
        }
        self.issue_locally(credential)
    }

    async fn issue_shared(
        &self,
        vault: &Vault,
        credential: &AdminCredential,
    ) -> StoreResult<String> {
        let known = vault.store.keys(Space::Passes, self.key_prefix.into());
        let oldest = known.await?.into_iter().skip(MAX_TOKENS - 1);
        vault.store.remove(Space::Passes, oldest.collect()).await?;
        let secret = hex::encode(random::<SECRET_BYTES>());
        let (key, lifetime) = (self.key(secret.as_bytes()), self.lifetime);
        vault.put(Space::Passes, &key, credential, lifetime).await?;
        Ok(secret)
    }

    /// Issues a token that is valid only on this replica.
    pub fn issue_locally(&self, credential: AdminCredential) -> String {
        let (secret, now) = (hex::encode(random::<SECRET_BYTES>()), Instant::now());
        let mut entries = self.entries.lock();
        entries.retain(|_, (_, until)| *until > now);
        if entries.len() >= MAX_TOKENS
            && let Some((&oldest, _)) = entries.iter().min_by_key(|(_, (_, until))| *until)
        {
            entries.remove(&oldest);
        }
        entries.insert(digest([&secret]), (credential, now + self.lifetime));
        secret
    }

    pub async fn get(&self, secret: &[u8]) -> StoreResult<Option<AdminCredential>> {
        let here = self.entries.lock().get(&digest([secret])).cloned();
        match here {
            Some(entry) => Ok(unless_expired(entry)),
            None => Ok(self.stored(secret).await?.map(|(_, entry)| entry.value)),
        }
    }

    /// Like `get`, but also ends the token.
    pub async fn take(&self, secret: &[u8]) -> StoreResult<Option<AdminCredential>> {
        let here = self.entries.lock().remove(&digest([secret]));
        if let Some(entry) = here {
            return Ok(unless_expired(entry));
        }
        match self.stored(secret).await? {
            Some((vault, entry)) => Ok(vault.take(&entry).await?.then_some(entry.value)),
            None => Ok(None),
        }
    }

    async fn stored(
        &self,
        secret: &[u8],
    ) -> StoreResult<Option<(&Vault, VaultEntry<AdminCredential>)>> {
        let is_well_formed = secret.len() == 2 * SECRET_BYTES;
        let Some(vault) = self.shared.as_ref().filter(|_| is_well_formed) else {
            return Ok(None);
        };
        let entry = vault.get(Space::Passes, &self.key(secret)).await?;
        Ok(entry.map(|entry| (vault, entry)))
    }

    fn key(&self, secret: &[u8]) -> String {
        format!("{}{}", self.key_prefix, hex::encode(digest([secret])))
    }
}

fn expose<S: Serializer>(secret: &SecretString, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(secret.expose_secret())
}

fn conceal<'a, D: Deserializer<'a>>(from: D) -> Result<SecretString, D::Error> {
    String::deserialize(from).map(Into::into)
}

fn unless_expired((credential, until): (AdminCredential, Instant)) -> Option<AdminCredential> {
    (until > Instant::now()).then_some(credential)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operators_session_from_an_earlier_version_opens() {
        let stored: AdminCredential = serde_json::from_str(r#""adminToken""#).unwrap();
        assert!(stored.is_operator());
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_ends_when_it_is_taken_expires_or_is_evicted() {
        let folder = tempfile::tempdir().unwrap();
        let store = crate::state::Store::open(&folder.path().join("state.db")).unwrap();
        let vault = Vault::new(store, crate::state::Sealer::new(&["one".into()]).unwrap());
        let tokens = TokenStore::new("code/", CODE_LIFETIME, &vault);
        let issue = || {
            tokens
                .issue_locally(AdminCredential::Operator([0; 32]))
                .into_bytes()
        };
        let has = async |secret: &[u8]| tokens.get(secret).await.unwrap().is_some();
        let takes = async |secret: &[u8]| tokens.take(secret).await.unwrap().is_some();
        let (taken, expired) = (issue(), issue());
        assert!(takes(&taken).await && !takes(&taken).await);
        assert!(has(&expired).await);
        tokio::time::advance(CODE_LIFETIME).await;
        assert!(!has(&expired).await && !takes(&expired).await);

        let oldest = issue();
        tokio::time::advance(Duration::from_secs(1)).await;
        let newer: Vec<_> = (0..MAX_TOKENS).map(|_| issue()).collect();
        assert!(!has(&oldest).await);
        for secret in newer {
            assert!(has(&secret).await);
        }
    }
}
