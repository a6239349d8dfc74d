//! Holds every current listing, and caches the views that are built from each set of them.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;

use super::listing_set::{ListingSet, Listings};
use super::{EndpointId, Listing, ServerId, View};
use crate::identity::{Principal, User};

/// A cache is cleared when its views times the number of servers reaches this.
const MAX_CACHED_SERVER_VIEWS: usize = 400_000;

/// The baseline listings and those of users' own instances. It outlives reloads.
#[derive(Default)]
pub struct ListingStore {
    /// The listings from instances that no user has touched.
    pub baseline: Arc<ViewCache>,
    /// The listings of users' own instances.
    own: HashMap<User, HashMap<Principal, HashMap<ServerId, Arc<Listing>>>>,
    /// A cache for each principal whose listings differ from the baseline. Most users have none,
    /// and share the baseline's views.
    personal: HashMap<Principal, Arc<ViewCache>>,
    /// The personal caches by the addresses of their listings, so that users with the same
    /// listings share views too.
    by_contents: HashMap<Vec<usize>, Weak<ViewCache>>,
}

impl ListingStore {
    pub fn caches(&self) -> impl Iterator<Item = &Arc<ViewCache>> {
        self.personal.values().chain([&self.baseline])
    }

    /// The cache of the session if it has one, else that of its user, else the baseline.
    pub fn cache_for(&self, principal: &Principal) -> &Arc<ViewCache> {
        if self.personal.is_empty() {
            return &self.baseline;
        }
        let own = self.personal.get(principal);
        let own = own.or_else(|| self.personal.get(&principal.user_wide()));
        own.unwrap_or(&self.baseline)
    }

    /// Removes all listings of a server.
    pub fn remove_server(&mut self, server: ServerId) {
        let all = self.own.values().flatten();
        let owners = all.filter(|(_, listings)| listings.contains_key(&server));
        for owner in Vec::from_iter(owners.map(|(owner, _)| owner.clone())) {
            self.set_own(server, &owner, None);
        }
        self.change_baseline(|listings| listings[server] = None);
    }

    pub fn change_baseline(&mut self, change: impl FnOnce(&mut Listings)) {
        let mut listings = self.baseline.listings.all.clone();
        change(&mut listings);
        self.baseline = ViewCache::new(listings);
        for user in self.own.keys().cloned().collect::<Vec<_>>() {
            self.rebuild_user(&user);
        }
    }

    pub fn set_own(&mut self, server: ServerId, owner: &Principal, listing: Option<Arc<Listing>>) {
        let owners = self.own.entry(owner.user.clone()).or_default();
        let listings = owners.entry(owner.clone()).or_default();
        match listing {
            Some(listing) => listings.insert(server, listing),
            None => listings.remove(&server),
        };
        if listings.is_empty() {
            owners.remove(owner);
            if owners.is_empty() {
                self.own.remove(&owner.user);
            }
            self.personal.remove(owner);
        }
        self.rebuild_user(&owner.user);
    }

    /// Rebuilds the caches of a user and their sessions.
    fn rebuild_user(&mut self, user: &User) {
        let Some(owners) = self.own.get(user) else {
            return;
        };
        let mut in_order: Vec<_> = owners.iter().collect();
        // A session's listings are laid over its user's, so the user comes first.
        in_order.sort_by_key(|(owner, _)| owner.session.is_some());
        for (owner, own) in in_order {
            let _old = self.personal.remove(owner);
            let base = self.cache_for(owner);
            let mut listings = base.listings.all.clone();
            for (server, listing) in own {
                listings[*server] = Some(listing.clone());
            }
            let key = addresses(&listings);
            if key != addresses(&base.listings.all) {
                let shared = self.by_contents.get(&key).and_then(Weak::upgrade);
                let cache = shared.unwrap_or_else(|| ViewCache::new(listings));
                if self.by_contents.len() > 2 * self.personal.len() {
                    self.by_contents.retain(|_, cache| cache.strong_count() > 0);
                }
                self.by_contents.insert(key, Arc::downgrade(&cache));
                self.personal.insert(owner.clone(), cache);
            }
        }
    }
}

fn addresses(listings: &Listings) -> Vec<usize> {
    let address = |listing: &Arc<Listing>| Arc::as_ptr(listing).addr();
    let slots = listings.iter().map(Option::as_ref);
    slots.map(|listing| listing.map_or(0, address)).collect()
}

/// An endpoint and the id of a user class.
type ViewKey = (EndpointId, usize);

/// One set of listings, and the views of it that have been requested.
#[derive(Default)]
pub struct ViewCache {
    pub listings: Arc<ListingSet>,
    views: RwLock<HashMap<ViewKey, Arc<OnceLock<Arc<View>>>>>,
}

impl ViewCache {
    fn new(listings: Listings) -> Arc<ViewCache> {
        Arc::new(ViewCache {
            listings: Arc::new(ListingSet::new(listings, OnceLock::new())),
            views: RwLock::default(),
        })
    }

    pub fn get(&self, key: ViewKey) -> Option<Arc<View>> {
        self.views.read().get(&key)?.get().cloned()
    }

    /// Builds the view outside the lock, and only once however many callers want it.
    pub fn get_or_build(
        &self,
        key: ViewKey,
        servers: usize,
        build: impl FnOnce() -> View,
    ) -> Arc<View> {
        let mut views = self.views.write();
        if views.len() * servers >= MAX_CACHED_SERVER_VIEWS {
            views.clear();
        }
        let view = views.entry(key).or_default().clone();
        drop(views);
        view.get_or_init(|| Arc::new(build())).clone()
    }

    pub fn clear(&self) {
        self.views.write().clear();
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.views.read().len()
    }
}
