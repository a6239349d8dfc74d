//! Connecting a user to a server and disconnecting them: connect links, the authorization code
//! flow, and pasted tokens.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::store::{StoredCredential, UpstreamGrant};
use super::{CONNECT_PATH, ServerCredentials, store_failure};
use crate::identity::Identity;
use crate::oauth::{AuthorizationResponse, Pkce, TokenError};
use crate::state::{Binding, Purpose, random};

const LINK_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const AUTHORIZATION_LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_TOKEN: usize = 16 << 10;
const OFFLINE_ACCESS: &str = "offline_access";

/// An authorization request whose browser has not returned yet. A user has at most one for each
/// server.
#[derive(Serialize, Deserialize)]
struct PendingAuthorization {
    state: String,
    pkce: Pkce,
    redirect_uri: String,
    grant: UpstreamGrant,
}

/// What the account page shows of a user's credential.
pub struct ConnectionStatus {
    pub since: u64,
    pub scopes: Vec<String>,
}

impl ServerCredentials {
    /// The URL at which a user connects. It grants nothing: its ticket only says whom it is for,
    /// and which scopes to add.
    pub fn link(&self, user: &str, scopes: &[String]) -> Result<String, String> {
        let (source, sealer) = (&self.source, self.source.store.vault.sealer());
        let scopes = scopes.join(" ");
        let ticket = sealer.seal(self.binding(user), scopes.as_bytes(), LINK_LIFETIME);
        let url = source.shared.url(CONNECT_PATH, &source.resource.name)?;
        Ok(format!("{url}?for={ticket}"))
    }

    /// The connect link for a client's user, who may have no account at the provider.
    pub fn link_for(&self, identity: &Identity, scopes: &[String]) -> Result<String, String> {
        let has_own_key =
            identity.revoked.is_none() && self.source.shared.provider.load().is_some();
        Ok(self.link(&identity.user, scopes)? + if has_own_key { "&by=key" } else { "" })
    }

    /// The scopes of a ticket that was made for this user.
    pub fn open_ticket(&self, user: &str, ticket: &str) -> Option<Vec<String>> {
        let sealer = self.source.store.vault.sealer();
        let scopes = String::from_utf8(sealer.open(self.binding(user), ticket.as_bytes())?).ok()?;
        Some(scopes.split_whitespace().map(str::to_owned).collect())
    }

    fn binding<'a>(&'a self, user: &'a str) -> Binding<'a> {
        Binding {
            purpose: Purpose::Link,
            user,
            subject: self.source.resource.name.as_bytes(),
        }
    }

    pub async fn connection(&self, user: &str) -> Result<Option<ConnectionStatus>, String> {
        let stored = self.source.store.get(user).await.map_err(store_failure)?;
        Ok(stored.map(|stored| ConnectionStatus {
            since: stored.since,
            scopes: stored.scopes(),
        }))
    }

    /// Begins an authorization code flow, and returns the URL to send the user's browser to.
    pub async fn begin(&self, user: &str, more_scopes: Vec<String>) -> Result<Url, String> {
        let (source, store) = (&self.source, &self.source.store);
        let discovery = source.resource.discover().await?;
        let settings = source.resource.settings();
        if !discovery.metadata.supports_pkce() && !settings.assumes_pkce {
            return Err(
                "its issuer does not offer PKCE with S256, without which a code can be stolen; \
                 if it has that and does not say so, an operator can set `auth.oauth.assumePkce`"
                    .into(),
            );
        }
        let stored = store.get(user).await.map_err(store_failure)?;
        let previous = stored.and_then(|stored| stored.value.grant);
        let previous = previous.filter(|grant| grant.metadata.issuer == discovery.metadata.issuer);
        let first = if self.is_required() || !settings.scopes.is_empty() {
            discovery.scopes
        } else if more_scopes.is_empty() {
            // Not the challenge's scopes: the latest 401 of a partly public server may have
            // answered another user's call.
            discovery.scopes_supported
        } else {
            Vec::new()
        };
        let previous = previous.map(|grant| grant.scopes).unwrap_or_default();
        let mut scopes = [first, more_scopes, previous].concat();
        // On its own, `offline_access` would replace the issuer's default scopes.
        if !scopes.is_empty() && discovery.metadata.supports_scope(OFFLINE_ACCESS) {
            scopes.push(OFFLINE_ACCESS.into());
        }
        scopes.sort();
        scopes.dedup();
        let scope = scopes.join(" ");
        // OpenID Connect gives a refresh token only with consent.
        let is_offline = scopes.iter().any(|scope| scope == OFFLINE_ACCESS);
        let prompt = if is_offline { "consent" } else { "" };
        let pending = PendingAuthorization {
            state: hex::encode(random::<32>()),
            pkce: Pkce::random(),
            redirect_uri: source.redirect_uri()?,
            grant: UpstreamGrant {
                registration: source.register(&discovery.metadata, &scope).await?,
                metadata: discovery.metadata,
                resource: discovery.resource,
                scopes,
                refresh_token: None,
            },
        };
        let key = store.key("visit", &[user]);
        store.write(&key, &pending, AUTHORIZATION_LIFETIME).await?;
        let mut parameters = vec![
            ("client_id", &*pending.grant.registration.client_id),
            ("redirect_uri", &pending.redirect_uri),
            ("state", &pending.state),
            ("resource", &pending.grant.resource),
            ("scope", &scope),
            ("prompt", prompt),
        ];
        for (name, value) in &settings.parameters {
            parameters.retain(|(usual, _)| usual != name);
            parameters.push((name, value));
        }
        let metadata = &pending.grant.metadata;
        metadata.authorization_url(&pending.pkce, &parameters)
    }

    /// Exchanges the code that the browser returns with and stores the grant, if this same user
    /// began the flow.
    pub async fn finish(&self, user: &str, callback: &AuthorizationResponse) -> Result<(), String> {
        let source = &*self.source;
        let (resource, store) = (&source.resource, &source.store);
        let key = store.key("visit", &[user]);
        let entry = store.read::<PendingAuthorization>(&key).await?;
        let entry = entry.filter(|pending| pending.state == callback.state);
        let unknown = "this sign-in was begun by another user, or has expired or been replaced";
        let entry = entry.ok_or(unknown)?;
        if !store.vault.take(&entry).await.map_err(store_failure)? {
            return Err(unknown.into());
        }
        let pending = entry.value;
        let mut grant = pending.grant;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", callback.code(&grant.metadata)?),
            ("code_verifier", &pending.pkce.verifier),
            ("redirect_uri", &pending.redirect_uri),
            ("resource", &grant.resource),
        ];
        let client = source.client(&grant).await?;
        let tokens = client.tokens(&resource.http, &grant.metadata, &form).await;
        if matches!(&tokens, Err(TokenError::Refused { code, .. }) if code == "invalid_client") {
            source.forget_registration(&grant.registration).await;
        }
        let tokens = tokens.map_err(|error| error.to_string())?;
        if resource.settings().client.is_some() {
            source.remember_issuer(&client, &grant.metadata).await?;
        }
        grant.refresh_token = tokens.refresh_token;
        let stored = StoredCredential::new(tokens.access_token, tokens.expires, Some(grant));
        // The grant that it replaces is not revoked, since at many issuers the two are one.
        let replaced = store.set(user, Some(&stored)).await;
        replaced.map(drop).map_err(store_failure)
    }

    /// Stores a token that the user pasted.
    pub async fn store_token(&self, user: &str, pasted: &str) -> Result<(), String> {
        let pasted = pasted.trim();
        let token = match pasted.split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim_start(),
            _ => pasted,
        };
        if token.is_empty() || token.len() > MAX_TOKEN {
            return Err("a token has from 1 to 16,384 characters".into());
        } else if !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            let reason =
                "the token has a line break or a character that is not ASCII; copy it again";
            return Err(reason.into());
        }
        let stored = StoredCredential::new(token.to_owned(), None, None);
        let replaced = self.source.store.set(user, Some(&stored)).await;
        replaced.map(drop).map_err(store_failure)
    }

    /// Removes the user's credential, and asks its issuer to revoke it.
    pub async fn disconnect(&self, user: &str) -> Result<(), String> {
        let source = self.source.clone();
        let removed = source.store.set(user, None).await.map_err(store_failure)?;
        let Some((token, Some(grant))) = removed.map(|stored| (stored.token, stored.grant)) else {
            return Ok(());
        };
        self.source.shared.cleanup.spawn(async move {
            let (http, server) = (&source.resource.http, &source.resource.name);
            let revoke = async {
                let token = grant.refresh_token.as_ref().unwrap_or(&token);
                let client = source.client(&grant).await?;
                client.revoke(http, &grant.metadata, token).await
            };
            if let Err(cause) = revoke.await {
                tracing::warn!(server, cause, "a grant could not be revoked");
            }
        });
        Ok(())
    }
}
