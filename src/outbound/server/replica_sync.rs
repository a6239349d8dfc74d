//! A server among replicas: reacting when another has changed its pins, or a user's credential or
//! listing.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Server;
use crate::cluster::Home;
use crate::identity::{Principal, User};
use crate::notifications::Audience;
use crate::outbound::error::UpstreamError;
use crate::outbound::listing::{ListingMessage, announce, sync_pins};

const LISTING_POLL: Duration = Duration::from_millis(50);

impl Server {
    /// Whether its calls belong at their user's home replica.
    pub fn needs_home(&self) -> bool {
        self.status.needs_home()
    }

    pub fn is_stateless(&self) -> bool {
        self.status.is_stateless()
    }

    /// Takes another replica's word that the server is stateless. Where each user signs in, this
    /// replica has no connection of its own to find that out.
    pub fn assume_stateless(&self) {
        if self.credentials().is_required() {
            self.status.set_stateless(true);
        }
    }

    pub async fn sync_pins(&self) {
        sync_pins(&self.context).await;
    }

    /// Reloads the credentials that another replica has changed: the one under `key`, or with
    /// `None` all.
    pub async fn sync_credential(self: &Arc<Self>, key: Option<&str>) {
        let credentials = self.credentials();
        if !self.may_start() || key.is_some_and(|key| !credentials.owns_key(key, None)) {
            return;
        }
        credentials.open().await;
        if !credentials.is_in_use() {
            return;
        }
        let mut users: HashSet<_> = credentials.cached_users().into_iter().collect();
        users.extend(self.context.hub().users());
        users.retain(|user| key.is_none_or(|key| credentials.owns_key(key, Some(user))));
        for user in users {
            let was_known = credentials.is_cached(&user);
            let Ok(bearer) = self.user_credentials.reload(&user).await else {
                return;
            };
            // A stream here may be that of a client which has listed elsewhere.
            if !was_known && (key.is_some() || bearer.is_some()) {
                self.announce_all_lists(&user);
            }
            if bearer.is_some() && self.lacks_listing(&user) {
                self.wake_if_at_home(user);
            }
        }
    }

    /// Loads the listing that another replica has stored for this user, and starts their instance
    /// if this is their home.
    pub async fn sync_listing(self: &Arc<Self>, user: &User) {
        self.restore_listing(user).await;
        self.wake_if_at_home(user.clone());
    }

    async fn restore_listing(&self, user: &User) {
        let was_known = self.credentials().is_cached(user);
        if !self.may_start() || !was_known && !self.context.hub().has_listener(user) {
            return;
        }
        let Ok(Some(bearer)) = self.user_credentials.reload(user).await else {
            return;
        };
        if !was_known {
            return self.announce_all_lists(user);
        }
        self.user_credentials.reload_listing(user, &bearer).await;
    }

    /// Calls `sync_listing` for each user who has connected, but is still offered only the
    /// sign-in tool.
    pub async fn sync_missing_listings(self: &Arc<Self>) {
        for user in self.credentials().cached_users() {
            if self.lacks_listing(&user) && self.credentials().is_connected(&user) {
                self.sync_listing(&user).await;
            }
        }
    }

    /// Starts the user's instance and returns true, or asks their home to do that and returns
    /// false. It serves browsers, which may come to any replica.
    pub async fn ensure_connected_anywhere(
        self: &Arc<Self>,
        user: &User,
    ) -> Result<bool, UpstreamError> {
        let caller = Principal::of_user(user.clone());
        let bearer = self.user_credentials.reload(user).await?;
        let is_elsewhere = match self.status.cluster_to_ask(&caller) {
            Some(cluster) => matches!(cluster.find(user).await, Ok(Home::There(_))),
            None => false,
        };
        let Some(bearer) = bearer.filter(|_| is_elsewhere) else {
            return self.ensure_connected(&caller).await.map(|()| true);
        };
        let token = bearer.token().await;
        token.map_err(|error| self.context.credential_error(error))?;
        let wanted = ListingMessage {
            server: self.name().to_string(),
            user: caller.user,
        };
        wanted.publish(self.context.vault()).await;
        Ok(false)
    }

    fn wake_if_at_home(self: &Arc<Self>, user: User) {
        let cluster = self.context.cluster();
        if cluster.is_some_and(|cluster| cluster.home_lease(&user).is_some()) {
            let server = self.clone();
            // An error shows at the user's next call.
            tokio::spawn(async move {
                server.user_credentials.reload(&user).await?;
                server.ensure_connected(&Principal::of_user(user)).await
            });
        }
    }

    /// Returns once the user has a listing other than the sign-in tool.
    pub async fn until_listed(&self, user: &User) {
        while self.lacks_listing(user) {
            tokio::time::sleep(LISTING_POLL).await;
        }
    }

    fn lacks_listing(&self, user: &User) -> bool {
        let listing = self.context.listing_for(&Principal::of_user(user.clone()));
        listing.is_none_or(|listing| listing.is_sign_in)
    }

    fn announce_all_lists(&self, user: &User) {
        let owner = Principal::of_user(user.clone());
        announce(&self.context, Audience::Only(&owner), [true; 4]);
    }
}
