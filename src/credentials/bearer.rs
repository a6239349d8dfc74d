//! Keeping one access token fresh, with one renewal for all concurrent callers.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use parking_lot::RwLock;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::source::TokenSource;
use super::store::StoredCredential;
use super::{Challenge, CredentialError};
use crate::config::{ServerAuth, TokenPlacement};
use crate::identity::User;
use crate::oauth::TokenResponse;
use crate::state::now;
use crate::telemetry::MaskedToken;

/// A token is renewed this long before it expires, or halfway through its life if that is later.
const RENEW_EARLY_SECONDS: u64 = 60;
/// How long later callers get a failed renewal's error, without a new attempt.
const FAILURE_TTL: Duration = Duration::from_secs(2);
/// A replacement token that is refused within this time is not replaced again, since the server
/// would refuse the next too.
const REFUSAL_WINDOW: Duration = Duration::from_secs(10);

/// Caches and renews one user's access token for one server, or the service's.
pub struct BearerTokenCache {
    /// `None` for the service.
    pub user: Option<User>,
    /// The id of the stored credential, which is new each time the user connects. Empty if nothing
    /// is stored.
    pub id: String,
    /// Cancelled when the credential has ended.
    pub ended: CancellationToken,
    source: Arc<TokenSource>,
    /// The scopes that the grant requested.
    scopes: Vec<String>,
    token: RwLock<Option<Arc<AccessToken>>>,
    /// Locked during a renewal. It holds the last failure and its time.
    renewing: Arc<tokio::sync::Mutex<Option<(Instant, CredentialError)>>>,
}

/// An access token, and the header that carries it.
pub struct AccessToken {
    pub secret: MaskedToken,
    pub header: (HeaderName, HeaderValue),
    renew_at: u64,
    expires: u64,
    /// When this token replaced one that the server refused.
    since_refusal: Option<Instant>,
}

impl BearerTokenCache {
    /// A bearer whose tokens are fetched when needed, and never stored.
    pub(super) fn on_demand(source: Arc<TokenSource>, user: Option<User>) -> BearerTokenCache {
        let (id, ended, scopes, token, renewing) = Default::default();
        BearerTokenCache {
            user,
            id,
            ended,
            source,
            scopes,
            token,
            renewing,
        }
    }

    pub(super) fn from_stored(
        source: Arc<TokenSource>,
        user: User,
        stored: &StoredCredential,
    ) -> BearerTokenCache {
        let token = AccessToken::new(&source, &stored.token, stored.obtained, stored.expires);
        BearerTokenCache {
            id: stored.id.clone(),
            scopes: stored.scopes(),
            token: RwLock::new(token.map(Arc::new)),
            ..BearerTokenCache::on_demand(source, Some(user))
        }
    }

    /// The current token, without renewing it, for callers that cannot wait.
    pub fn last(&self) -> Option<Arc<AccessToken>> {
        self.token.read().clone()
    }

    /// A valid token, renewed if that is due. If renewal fails, the old one serves until it
    /// expires.
    pub async fn token(self: &Arc<Self>) -> Result<Arc<AccessToken>, CredentialError> {
        match self.last() {
            _ if self.ended.is_cancelled() => Err(has_ended()),
            Some(token) if now() < token.renew_at => Ok(token),
            last => match (self.renew(last.clone(), false).await, last) {
                (Err(_), Some(token)) if now() < token.expires && !self.ended.is_cancelled() => {
                    Ok(token)
                }
                (result, _) => result,
            },
        }
    }

    /// Replaces a token that the server answered with 401. `None` if it was itself a recent
    /// replacement.
    pub async fn replace(
        self: &Arc<Self>,
        refused: Arc<AccessToken>,
    ) -> Option<Result<Arc<AccessToken>, CredentialError>> {
        if let Some(since) = refused.since_refusal
            && since.elapsed() < REFUSAL_WINDOW
        {
            return None;
        }
        Some(self.renew(Some(refused), true).await)
    }

    /// Whether the user connected this credential, and so can fix a refusal by connecting again.
    pub fn is_entered_by_user(&self) -> bool {
        !self.id.is_empty()
    }

    /// The error for an `insufficient_scope` challenge. A user is never asked for the same scope
    /// twice.
    pub fn step_up(&self, challenge: Challenge) -> CredentialError {
        let needs = match challenge.scopes.join(" ") {
            scopes if scopes.is_empty() => "it needs more rights for this".to_owned(),
            scopes => format!("it needs the scope `{scopes:.300}` for this"),
        };
        let was_requested = |scope| self.scopes.contains(scope);
        let advice = match &self.source.resource.auth {
            ServerAuth::UserToken(_) => return CredentialError::sign_in(needs),
            ServerAuth::ClientCredentials(_) | ServerAuth::TokenExchange(_) => {
                "; an operator can add to the server's `scopes`"
            }
            _ if challenge.scopes.iter().all(was_requested) => {
                ", which your account there was not granted when you connected"
            }
            _ => {
                let (cause, scopes) = (needs, challenge.scopes);
                return CredentialError::SignIn { cause, scopes };
            }
        };
        CredentialError::Other(needs + advice)
    }

    async fn renew(
        self: &Arc<Self>,
        stale: Option<Arc<AccessToken>>,
        was_refused: bool,
    ) -> Result<Arc<AccessToken>, CredentialError> {
        let mut failure = self.renewing.clone().lock_owned().await;
        if let Some(token) = self.last()
            && stale.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &token))
        {
            return Ok(token);
        } else if let Some((at, error)) = &*failure
            && at.elapsed() < FAILURE_TTL
        {
            return Err(error.clone());
        }
        // Spawned, so that a rotated token is not lost if the caller is cancelled.
        let bearer = self.clone();
        let renewal = self.source.shared.cleanup.spawn(async move {
            let obtained = bearer.obtain(stale.as_deref()).await;
            let error = obtained.as_ref().err().cloned();
            *failure = error.map(|error| (Instant::now(), error));
            let token = Arc::new(AccessToken {
                since_refusal: was_refused.then(Instant::now),
                ..obtained?
            });
            *bearer.token.write() = Some(token.clone());
            Ok(token)
        });
        renewal
            .await
            .unwrap_or_else(|error| Err(error.to_string().into()))
    }

    async fn obtain(&self, stale: Option<&AccessToken>) -> Result<AccessToken, CredentialError> {
        let source = &*self.source;
        let fetched = |tokens: TokenResponse| {
            AccessToken::new(source, &tokens.access_token, now(), tokens.expires)
        };
        let token = match (&self.user, &source.resource.auth) {
            (None, _) => fetched(source.service_token().await?),
            (Some(user), ServerAuth::TokenExchange(config)) => {
                fetched(source.exchange(user, config).await?)
            }
            (Some(user), _) => {
                let stale = stale.map_or("", |token| token.secret.expose());
                let Some(stored) = source.refresh(user, &self.id, stale).await? else {
                    self.ended.cancel();
                    return Err(has_ended());
                };
                AccessToken::new(source, &stored.token, stored.obtained, stored.expires)
            }
        };
        Ok(token.ok_or("its issuer gave a token that no header can carry".to_owned())?)
    }
}

fn has_ended() -> CredentialError {
    CredentialError::sign_in("your sign-in there has ended")
}

impl AccessToken {
    fn new(
        source: &TokenSource,
        secret: &str,
        obtained: u64,
        expires: Option<u64>,
    ) -> Option<AccessToken> {
        let (name, prefix) = match source.resource.auth.placement() {
            Some(TokenPlacement::Header { name, prefix }) => (name.clone(), &**prefix),
            _ => (AUTHORIZATION, "Bearer "),
        };
        let mut value = HeaderValue::try_from(format!("{prefix}{secret}")).ok()?;
        value.set_sensitive(true);
        let expires = expires.unwrap_or(u64::MAX);
        Some(AccessToken {
            secret: MaskedToken::new(secret),
            header: (name, value),
            renew_at: expires - (expires.saturating_sub(obtained) / 2).min(RENEW_EARLY_SECONDS),
            expires,
            since_refusal: None,
        })
    }
}
