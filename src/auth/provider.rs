//! The team's OpenID provider: the authentication request, and the exchange of its code.

mod access_token;
mod sign_ins;
mod user_claims;

pub use sign_ins::SignInId;

use std::io;
use std::iter::chain;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use url::Url;

use super::claims::UserNaming;
use super::issuer::Issuer;
use super::revocations::Revocations;
use super::{GroupsClaims, SignInError};
use crate::config::{Auth, LoginConfig};
use crate::identity::Identity;
use crate::oauth::{
    AuthorizationResponse, ClientAuth, IssuerMetadata, OauthClient, OauthHttp, Pkce,
};
use crate::state::{Vault, random};

const METADATA_TTL: Duration = Duration::from_secs(3600);
/// How long a failed discovery is cached. Anyone can begin a sign-in, which must not become a way
/// to flood a provider that is down.
const FAILURE_TTL: Duration = Duration::from_secs(1);
/// The most code exchanges at once, since anyone can come back with a made-up code. Refreshes do
/// not wait for these.
const MAX_EXCHANGES: usize = 32;
const EXCHANGE_QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many finished attempts are remembered. To push one out costs a stranger far more than to
/// begin another.
const MAX_FINISHED: u64 = 10_000;
/// Scopes that are requested if the provider supports them, unless `scopes` is set.
const OPTIONAL_SCOPES: [&str; 2] = ["groups", "offline_access"];

/// The gateway as a relying party of the OpenID provider in `auth.login`.
pub struct Provider {
    pub config: LoginConfig,
    pub http: OauthHttp,
    /// The gateway's client at the provider.
    pub client: OauthClient,
    pub(super) vault: Vault,
    pub(super) revocations: Arc<Revocations>,
    pub(super) groups_claims: Arc<GroupsClaims>,
    keys: Arc<Issuer>,
    naming: UserNaming,
    cached_metadata: tokio::sync::Mutex<Option<CachedMetadata>>,
    exchanges: tokio::sync::Semaphore,
    /// The `state` of each attempt that has come back with a code, so that it is exchanged once.
    finished: Cache<String, ()>,
}

/// The outcome of the last discovery, and when it expires.
type CachedMetadata = (Result<Arc<IssuerMetadata>, String>, Instant);

/// The secrets of one authentication request. Only the browser that makes it may hold them.
#[derive(Serialize, Deserialize)]
pub struct SignInAttempt {
    pub state: String,
    nonce: String,
    pkce: Pkce,
    redirect_uri: String,
}

impl Provider {
    /// Returns `None` without `auth.login`. It does not wait for the provider, which may be down.
    /// It shares the revocations of `previous`, so that they still reach streams from before a
    /// reload.
    pub async fn start(
        auth: Option<&Auth>,
        vault: &Vault,
        groups_claims: Arc<GroupsClaims>,
        previous: Option<&Provider>,
    ) -> io::Result<Option<Arc<Provider>>> {
        let Some((auth, config)) = auth.and_then(|auth| Some((auth, auth.login.clone()?))) else {
            return Ok(None);
        };
        let secret = config.client_secret.clone();
        let client = OauthClient {
            id: config.client_id.clone(),
            authentication: secret.map_or(ClientAuth::None, ClientAuth::Secret),
        };
        Ok(Some(Arc::new(Provider {
            http: OauthHttp::new(&config.provider.extra_roots),
            client,
            vault: vault.clone(),
            groups_claims,
            revocations: previous.map_or_else(Arc::default, |known| known.revocations.clone()),
            keys: match previous.filter(|previous| previous.config.provider == config.provider) {
                Some(previous) => previous.keys.clone(),
                None => Issuer::start(config.provider.clone()).await?,
            },
            naming: UserNaming::new(auth),
            cached_metadata: Default::default(),
            exchanges: tokio::sync::Semaphore::new(MAX_EXCHANGES),
            finished: Cache::builder()
                .max_capacity(MAX_FINISHED)
                .eviction_policy(EvictionPolicy::lru())
                .build(),
            config,
        })))
    }

    /// The provider's metadata, from a cache. During an outage it is the last that was read.
    pub async fn metadata(&self) -> Result<Arc<IssuerMetadata>, String> {
        let mut cached_metadata = self.cached_metadata.lock().await;
        if let Some((metadata, until)) = &*cached_metadata
            && Instant::now() < *until
        {
            return metadata.clone();
        }
        let read = IssuerMetadata::discover_openid(&self.http, &self.config.provider.issuer).await;
        let until = Instant::now() + read.as_ref().map_or(FAILURE_TTL, |_| METADATA_TTL);
        let metadata = read.map(Arc::new).or_else(|cause| {
            let last = cached_metadata.take().and_then(|(last, _)| last.ok());
            last.ok_or(format!("the provider cannot be reached ({cause})"))
        });
        *cached_metadata = Some((metadata.clone(), until));
        metadata
    }

    /// Builds an authentication request: the URL to send the browser to, and the secrets that
    /// `finish` needs.
    pub async fn begin(&self, redirect_uri: String) -> Result<(Url, SignInAttempt), String> {
        let metadata = self.metadata().await?;
        let attempt = SignInAttempt {
            state: hex::encode(random::<16>()),
            nonce: hex::encode(random::<16>()),
            pkce: Pkce::random(),
            redirect_uri,
        };
        let scopes = self.scopes(&metadata);
        let scope = scopes.join(" ");
        let mut parameters = vec![
            ("client_id", &*self.client.id),
            ("redirect_uri", &attempt.redirect_uri),
            ("scope", &scope),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
        ];
        for (name, value) in &self.config.parameters {
            parameters.push((name, value));
        }
        // OpenID Connect lets a provider ignore `offline_access` without this.
        if scopes.contains(&"offline_access")
            && parameters.iter().all(|(name, _)| *name != "prompt")
        {
            parameters.push(("prompt", "consent"));
        }
        let url = metadata.authorization_url(&attempt.pkce, &parameters)?;
        Ok((url, attempt))
    }

    fn scopes(&self, metadata: &IssuerMetadata) -> Vec<&str> {
        let chosen = &self.config.provider.scopes;
        if chosen.is_empty() {
            let optional = OPTIONAL_SCOPES.into_iter();
            let supported = optional.filter(|scope| metadata.supports_scope(scope));
            return chain(["openid", "profile", "email"], supported).collect();
        }
        let others = chosen.iter().filter(|scope| *scope != "openid");
        chain(["openid"], others.map(String::as_str)).collect()
    }

    /// Exchanges the code that the browser came back with, and stores the user's sign-in.
    pub async fn finish(
        &self,
        attempt: &SignInAttempt,
        callback: &AuthorizationResponse,
    ) -> Result<(SignInId, Identity), SignInError> {
        let metadata = self.metadata().await.map_err(SignInError::Unavailable)?;
        let code = callback.code(&metadata).map_err(SignInError::Refused)?;
        let finished = self.finished.entry_by_ref(&attempt.state).or_insert(());
        if !finished.is_fresh() {
            return Err(SignInError::refused("it is finished already"));
        }
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &attempt.pkce.verifier),
            ("redirect_uri", &attempt.redirect_uri),
        ];
        let permit = tokio::time::timeout(EXCHANGE_QUEUE_TIMEOUT, self.exchanges.acquire()).await;
        let busy = |_| SignInError::Unavailable("too many sign-ins are under way".into());
        let _permit = permit.map_err(busy)?;
        let tokens = self.client.tokens(&self.http, &metadata, &form).await?;
        let claims = self.fetch_claims(&metadata, &tokens, None).await?;
        if !claims.has_claim("nonce", &attempt.nonce) {
            return Err(SignInError::refused("the ID token is from another sign-in"));
        }
        self.store_sign_in(claims, tokens).await
    }
}
