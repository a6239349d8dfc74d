//! Users' own credentials for a server.

use std::collections::HashMap;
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
    /// A lock for each user whose credential or listing is being read from the store, so that no
    /// user waits for another's read.
    reloading: Mutex<HashMap<User, Arc<tokio::sync::Mutex<()>>>>,
}

impl UserCredentials {
    pub fn new(context: Arc<ServerContext>, pool: Arc<Mutex<InstancePool>>) -> UserCredentials {
        UserCredentials {
            context,
            pool,
            reloading: Default::default(),
        }
    }

    /// Waits for the user's other reads, and keeps later ones waiting until the guard is dropped.
    async fn lock<'a>(&'a self, user: &'a User) -> impl Send + use<'a> {
        let lock = Arc::clone(self.reloading.lock().entry(user.clone()).or_default());
        let entry = scopeguard::guard(lock, move |lock| {
            let mut locks = self.reloading.lock();
            drop(lock);
            if locks.get(user).map(Arc::strong_count) == Some(1) {
                locks.remove(user);
            }
        });
        let guard = Arc::clone(&entry).lock_owned().await;
        (guard, entry)
    }

    /// Reads the user's listing from the store, unless an instance of theirs has listed here.
    pub async fn reload_listing(&self, user: &User, bearer: &BearerTokenCache) {
        let _reloading = self.lock(user).await;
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
        let _reloading = self.lock(user).await;
        let known = self.context.credentials.cached_bearer(user);
        let read = self.context.credentials.read(user).await;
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
            let should_announce = known.is_some() || !self.context.credentials.is_in_use();
            let (old, new) = (previous.as_deref(), bearer.as_deref());
            restore_personal(&self.context, user, old, new, should_announce).await;
        }
        self.context.credentials.cache_bearer(user, bearer.clone());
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
        self.context.credentials.disconnect(user).await?;
        self.reload(user).await.map_err(|error| error.cause)?;
        Ok(())
    }

    /// Drops the cached credentials and listings of users who have long been absent.
    pub fn forget_absent_users(&self) {
        let reloading = self.reloading.lock();
        if reloading.is_empty() {
            for user in self.context.credentials.evict_idle() {
                let owner = Principal::of_user(user);
                self.context
                    .catalog()
                    .set_own(self.context.id, &owner, None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::outbound::context::ConfigServices;

    #[tokio::test]
    async fn a_read_from_the_store_holds_up_only_its_own_user() {
        let mut config = crate::config::of_url("http://127.0.0.1:1/mcp", None).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let services = ConfigServices::in_folder(&config, &folder);
        let id = services.catalog.layout().server_ids()[0];
        let context = ServerContext::new(id, config.servers.remove(0), services);
        let credentials = UserCredentials::new(Arc::new(context), Arc::default());
        let (slow, other) = ("slow".into(), "other".into());
        let reading = credentials.lock(&slow).await;
        assert!(credentials.reload(&other).await.is_ok());
        assert!(credentials.lock(&slow).now_or_never().is_none());
        drop(reading);
        assert!(credentials.reloading.lock().is_empty());
    }
}
