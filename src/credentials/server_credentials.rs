//! The users who are connected to one server, and their bearers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::RwLock;

use super::source::TokenSource;
use super::{BearerTokenCache, Challenge, Credentials, store};
use crate::config::{ServerAuth, ServerConfig};
use crate::identity::User;
use crate::state::{Space, Store, StoreResult, now};

/// A user who has not called for this long is dropped from memory, and stays only in the store.
const IDLE_SECONDS: u64 = 3600;
/// The most issuer records to copy. There is one for each `clientId` that the server has ever had.
const MAX_ADOPTED_ISSUERS: usize = 1000;

/// One server's credentials: the service's bearer, and a cache of its users' bearers.
pub struct ServerCredentials {
    pub(super) source: Arc<TokenSource>,
    pub service: Option<Arc<BearerTokenCache>>,
    /// Whether the server takes no request without a user's credential.
    is_required: AtomicBool,
    /// Whether any user may have a credential. Until it is set, calls do not look for one.
    is_in_use: AtomicBool,
    users: RwLock<HashMap<User, CachedUser>>,
}

struct CachedUser {
    bearer: Option<Arc<BearerTokenCache>>,
    last_seen: AtomicU64,
}

impl ServerCredentials {
    pub fn new(config: &ServerConfig, shared: Arc<Credentials>) -> ServerCredentials {
        let source = Arc::new(TokenSource::new(config, shared));
        let is_service = matches!(config.auth, ServerAuth::ClientCredentials(_));
        ServerCredentials {
            service: is_service
                .then(|| Arc::new(BearerTokenCache::on_demand(source.clone(), None))),
            source,
            is_required: config.auth.is_per_user().into(),
            is_in_use: config.auth.is_per_user().into(),
            users: RwLock::default(),
        }
    }

    /// Reads whether anyone has connected before. While Redis is unavailable it assumes not, or
    /// every remote server would be unusable.
    pub async fn open(&self) {
        if matches!(self.source.resource.auth, ServerAuth::Detect) && !self.is_in_use() {
            let store = &self.source.store.vault.store;
            let prefix = self.source.store.key(store::KIND, &[]);
            let found = store.count(Space::Credentials, prefix).await;
            let is_in_use = found.map_or_else(|error| !error.is_unavailable(), |found| found > 0);
            self.is_in_use.fetch_or(is_in_use, Ordering::Relaxed);
        }
    }

    /// Whether a key in the store is that of this user's credential here, or of anyone's.
    pub fn owns_key(&self, key: &str, user: Option<&str>) -> bool {
        key.starts_with(&self.source.store.key(store::KIND, user.as_slice()))
    }

    pub fn cached_users(&self) -> Vec<User> {
        self.users.read().keys().cloned().collect()
    }

    /// Whether the user is cached. Unlike `cached_bearer`, this and `is_connected` do not count as
    /// activity.
    pub fn is_cached(&self, user: &str) -> bool {
        self.users.read().contains_key(user)
    }

    pub fn is_connected(&self, user: &str) -> bool {
        let users = self.users.read();
        users.get(user).is_some_and(|known| known.bearer.is_some())
    }

    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Ordering::Relaxed)
    }

    pub fn is_required(&self) -> bool {
        self.is_required.load(Ordering::Relaxed)
    }

    /// Notes that the server requires a user's credential. Returns whether that is a change.
    pub fn mark_required(&self) -> bool {
        self.is_in_use.store(true, Ordering::Relaxed);
        !self.is_required.swap(true, Ordering::Relaxed)
    }

    /// Notes that the server no longer requires one, unless the settings do. Returns whether that
    /// is a change.
    pub fn clear_required(&self) -> bool {
        !self.source.resource.auth.is_per_user() && self.is_required.swap(false, Ordering::Relaxed)
    }

    /// Whether users can have credentials of their own here, now or once the server asks.
    pub fn accepts_user_credentials(&self) -> bool {
        self.source.resource.auth.is_per_user()
            || matches!(self.source.resource.auth, ServerAuth::Detect)
    }

    /// Stores the server's challenge to a request that had no token.
    pub fn note_challenge(&self, challenge: Option<Challenge>) {
        *self.source.resource.challenge.lock() = challenge;
    }

    /// Whether the server has asked for a token, though it takes some requests without one.
    pub fn has_challenged(&self) -> bool {
        self.source.resource.challenge.lock().is_some()
    }

    /// Copies from another store which issuer each of the server's clients belongs to. No
    /// credential is copied.
    pub async fn adopt_issuers(&self, from: &Store) -> StoreResult<()> {
        let to = &self.source.store.vault.store;
        let prefix = self.source.store.key("issuer", &[]);
        let issuers = from.all(Space::Credentials, prefix, MAX_ADOPTED_ISSUERS);
        for (key, sealed) in issuers.await? {
            let put = to.put(Space::Credentials, key, sealed, Store::FOREVER);
            put.await?;
        }
        Ok(())
    }

    /// The issuer at which users would sign in, or why there is none.
    pub async fn find_issuer(&self) -> Result<String, String> {
        Ok(self.source.resource.discover().await?.metadata.issuer)
    }

    /// The user's cached bearer, if any. The outer `None` means that the user is not cached.
    pub fn cached_bearer(&self, user: &str) -> Option<Option<Arc<BearerTokenCache>>> {
        let users = self.users.read();
        let known = users.get(user)?;
        known.last_seen.store(now(), Ordering::Relaxed);
        Some(known.bearer.clone())
    }

    /// Reads the user's bearer from the store. It returns the cached one if that is still the same
    /// credential.
    pub async fn read(&self, user: &User) -> StoreResult<Option<Arc<BearerTokenCache>>> {
        let (source, known) = (self.source.clone(), self.cached_bearer(user).flatten());
        if matches!(source.resource.auth, ServerAuth::TokenExchange(_)) {
            let on_demand = || Arc::new(BearerTokenCache::on_demand(source, Some(user.clone())));
            return Ok(Some(known.unwrap_or_else(on_demand)));
        }
        let Some(stored) = source.store.get(user).await? else {
            return Ok(None);
        };
        let same = known.filter(|known| known.id == stored.id && !known.ended.is_cancelled());
        let loaded = || Arc::new(BearerTokenCache::from_stored(source, user.clone(), &stored));
        Ok(Some(same.unwrap_or_else(loaded)))
    }

    /// Caches the user's bearer, or that they have none.
    pub fn cache_bearer(&self, user: &User, bearer: Option<Arc<BearerTokenCache>>) {
        self.is_in_use.fetch_or(bearer.is_some(), Ordering::Relaxed);
        let last_seen = now().into();
        let known = CachedUser { bearer, last_seen };
        self.users.write().insert(user.clone(), known);
    }

    /// Evicts idle users whose bearer no instance holds, and returns them.
    pub fn evict_idle(&self) -> Vec<User> {
        let cutoff = now().saturating_sub(IDLE_SECONDS);
        let is_idle = |_: &User, known: &mut CachedUser| {
            let holders = known.bearer.as_ref().map_or(1, Arc::strong_count);
            *known.last_seen.get_mut() < cutoff && holders == 1
        };
        let mut users = self.users.write();
        users.extract_if(is_idle).map(|(user, _)| user).collect()
    }
}
