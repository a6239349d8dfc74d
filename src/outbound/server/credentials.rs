//! Users' own credentials for a server.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::pool::InstancePool;
use crate::credentials::BearerTokenCache;
use crate::identity::{Principal, User};
use crate::outbound::context::ServerContext;
use crate::outbound::error::UpstreamError;
use crate::outbound::instance::Instance;
use crate::outbound::listing::restore_personal;

/// How often the store is read while a user connects. They may do so through another process that
/// shares it.
const CONNECTION_POLL: Duration = Duration::from_millis(200);

/// Keeps each user's instances and listing in step with their stored credential.
pub struct UserCredentials {
    context: Arc<ServerContext>,
    pool: Arc<Mutex<InstancePool>>,
    /// Held while a user's credential or listing is read from the store.
    reloading: tokio::sync::Mutex<()>,
}

impl UserCredentials {
    pub fn new(context: Arc<ServerContext>, pool: Arc<Mutex<InstancePool>>) -> UserCredentials {
        UserCredentials {
            context,
            pool,
            reloading: Default::default(),
        }
    }

    /// Reads the user's listing from the store, unless an instance of theirs has listed here.
    pub async fn reload_listing(&self, user: &User, bearer: &BearerTokenCache) {
        let _reloading = self.reloading.lock().await;
        let has_listed =
            |one: &Arc<Instance>| one.context.belongs_to(user) && one.listing.get().is_some();
        let instances = self.pool.lock().all();
        if !instances.iter().any(has_listed) && !bearer.ended.is_cancelled() {
            restore_personal(&self.context, user, None, Some(bearer), true).await;
        }
    }

    /// Reads the user's credential from the store, and returns it. If it has changed, ends their
    /// instances and replaces their listing.
    pub async fn reload(
        &self,
        user: &User,
    ) -> Result<Option<Arc<BearerTokenCache>>, UpstreamError> {
        let _reloading = self.reloading.lock().await;
        let known = self.context.keyring.cached_bearer(user);
        let read = self.context.keyring.read(user).await;
        let bearer = read.map_err(|error| self.context.credential_error(error.into()))?;
        let previous = known.clone().flatten();
        if previous.as_ref().map(Arc::as_ptr) != bearer.as_ref().map(Arc::as_ptr) {
            if let Some(previous) = &previous {
                previous.ended.cancel();
            }
            self.pool
                .lock()
                .remove_all(|instance| instance.belongs_to(user));
            // A user whom this process does not know has been sent nothing that could now be stale.
            let should_announce = known.is_some() || !self.context.keyring.is_in_use();
            let (old, new) = (previous.as_deref(), bearer.as_deref());
            restore_personal(&self.context, user, old, new, should_announce).await;
        }
        self.context.keyring.cache_bearer(user, bearer.clone());
        Ok(bearer)
    }

    /// Returns once the user has a credential other than the one with the id `before`.
    pub async fn until_connected(&self, user: &User, before: Option<&str>) {
        loop {
            let bearer = self.reload(user).await.ok().flatten();
            if let Some(bearer) = bearer
                && (Some(&*bearer.id) != before
                    || bearer.id.is_empty() && bearer.token().await.is_ok())
            {
                return;
            }
            sleep(CONNECTION_POLL).await;
        }
    }

    pub async fn disconnect(&self, user: &User) -> Result<(), String> {
        // The credential is loaded first, so that their clients are told and their stored listing
        // is removed.
        self.reload(user).await.map_err(|error| error.cause)?;
        self.context.keyring.disconnect(user).await?;
        self.reload(user).await.map_err(|error| error.cause)?;
        Ok(())
    }

    /// Drops the cached credentials and listings of users who have long been absent.
    pub fn forget_absent_users(&self) {
        if let Ok(_reloading) = self.reloading.try_lock() {
            for user in self.context.keyring.evict_idle() {
                let owner = Principal::of_user(user);
                self.context
                    .catalog()
                    .set_own(self.context.id, &owner, None);
            }
        }
    }
}
