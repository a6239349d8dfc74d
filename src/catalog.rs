//! The catalog: what each user is offered on each endpoint.
//!
//! A [`Listing`] is what one server instance offers, and a [`Layout`] is what the configuration
//! fixes. A [`View`] combines them for one endpoint and one class of users. Views are immutable,
//! and are replaced when a listing changes.

pub mod built_in;
mod definition;
mod instructions;
mod layout;
mod list;
mod list_format;
mod listing;
mod listing_cache;
mod listing_set;
mod listing_store;
mod names;
mod pins;
mod retention;
mod search;
mod unmatched_rules;
mod uris;
mod view;

pub use definition::Tool;
pub use layout::{Endpoint, EndpointId, Layout, ServerId};
pub use list::ListKind;
pub use listing::{Listing, RawListing, ServerDescription};
pub use names::Naming;
pub use pins::{PinHold, ToolChange, recorded_tools};
pub use retention::{Retention, WantedRecords};
pub use uris::RouteError;
pub use view::{AccessLevel, Route, ToolAccess, View};

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};

use crate::identity::{Identity, Principal};
use crate::policy::UserClass;
use listing_set::Listings;
use listing_store::ListingStore;
use pins::Pins;

/// The table of user classes is cleared at this size. Only rules on claims create that many.
const MAX_CLASSES: usize = 100_000;
/// How many bytes of serialised lists all views together may cache.
const LIST_CACHE_BYTES: usize = 32 << 20;

/// The catalog of one configuration. Those of successive configurations share listings and pins.
pub struct Catalog {
    id: usize,
    pub pins: Arc<Pins>,
    /// The id of each user class seen so far.
    classes: Mutex<HashMap<UserClass, usize>>,
    changed: watch::Sender<()>,
    layout: Arc<Layout>,
    store: Arc<RwLock<ListingStore>>,
    list_budget: Arc<Semaphore>,
}

/// An id for a catalog or a user class. Ids are never reused, so a view or class of one
/// configuration cannot be mistaken for that of another.
fn next_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Catalog {
    pub fn new(layout: Layout) -> Catalog {
        let catalog = Catalog {
            id: next_id(),
            pins: Arc::default(),
            classes: Mutex::default(),
            changed: watch::Sender::new(()),
            store: Arc::default(),
            layout: Arc::new(layout),
            list_budget: Arc::new(Semaphore::new(LIST_CACHE_BYTES)),
        };
        catalog.reserve_servers(catalog.layout.server_count());
        catalog
    }

    /// The catalog of a reloaded configuration: a new layout over the same listings and pins. This
    /// catalog goes on serving the calls that began under it.
    pub fn reloaded(&self, layout: Layout) -> Catalog {
        self.reserve_servers(layout.server_count());
        Catalog {
            id: next_id(),
            pins: self.pins.clone(),
            classes: Mutex::default(),
            changed: self.changed.clone(),
            layout: Arc::new(layout),
            store: self.store.clone(),
            list_budget: self.list_budget.clone(),
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The view of `endpoint` for this user, which is built on first use and then cached.
    pub fn view(
        &self,
        endpoint: EndpointId,
        principal: &Principal,
        user: &Arc<Identity>,
    ) -> Arc<View> {
        let key = (endpoint, self.class_of(user));
        let store = self.store.read();
        let cache = store.cache_for(principal);
        if let Some(view) = cache.get(key) {
            return view;
        }
        let cache = cache.clone();
        drop(store);
        let build = || View::new(self, endpoint, user.clone(), cache.listings.clone());
        cache.get_or_build(key, self.layout.server_count(), build)
    }

    /// The id of the user's class. The rules decide everything alike for the users of one class.
    pub fn class_of(&self, user: &Identity) -> usize {
        let first = || (self.id, self.lookup_class(user));
        match *user.class.get_or_init(first) {
            (catalog, class) if catalog == self.id => class,
            _ => self.lookup_class(user),
        }
    }

    fn lookup_class(&self, user: &Identity) -> usize {
        let class = UserClass::of(self.layout.policy(), user);
        let mut numbers = self.classes.lock();
        if numbers.len() >= MAX_CLASSES {
            numbers.clear();
        }
        *numbers.entry(class).or_insert_with(next_id)
    }

    /// Drops all cached views. Call it when a pin has changed.
    pub fn rebuild_views(&self) {
        for cache in self.store.read().caches() {
            cache.clear();
        }
    }

    /// Wakes the receivers from [`Catalog::changes`].
    pub fn notify_changed(&self) {
        self.changed.send_replace(());
    }

    /// A receiver that fires once at first, and then whenever the catalog may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        let mut changes = self.changed.subscribe();
        changes.mark_changed();
        changes
    }

    /// Every distinct listing of a server that some user is shown.
    pub fn listings_of(&self, server: ServerId) -> Vec<Arc<Listing>> {
        let store = self.store.read();
        let sets = store.caches().map(|cache| &cache.listings);
        let listings = sets.filter_map(|set| set.get(server).cloned());
        let shown = listings.filter(|listing| !listing.is_sign_in);
        shown.unique_by(Arc::as_ptr).collect()
    }

    /// The server's listing from an instance that no user has touched.
    pub fn baseline(&self, server: ServerId) -> Option<Arc<Listing>> {
        self.store.read().baseline.listings.get(server).cloned()
    }

    /// The listing of `server` that `principal` is shown.
    pub fn listing(&self, server: ServerId, principal: &Principal) -> Option<Arc<Listing>> {
        let store = self.store.read();
        store.cache_for(principal).listings.get(server).cloned()
    }

    pub fn set_baseline(&self, server: ServerId, listing: Arc<Listing>) {
        self.change_store(|store| store.change_baseline(|all| all[server] = Some(listing)));
    }

    /// Sets the listing of `owner`'s own instance. `None` means that the instance has ended.
    pub fn set_own(&self, server: ServerId, owner: &Principal, listing: Option<Arc<Listing>>) {
        self.change_store(|store| store.set_own(server, owner, listing));
    }

    /// Grows the listings and pins so that every server id below `count` is valid.
    pub fn reserve_servers(&self, count: usize) {
        self.pins.reserve_servers(count);
        let grow = |listings: &mut Listings| listings.resize(count.max(listings.len()), None);
        self.change_store(|store| store.change_baseline(grow));
    }

    /// Forgets a server that has ended, so that another can reuse its id.
    pub fn remove_server(&self, server: ServerId) {
        self.change_store(|store| store.remove_server(server));
    }

    fn change_store(&self, change: impl FnOnce(&mut ListingStore)) {
        change(&mut self.store.write());
        self.notify_changed();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Condition, Effect, Pattern, Rule};

    #[test]
    fn classes_and_views_start_afresh_at_their_limits() {
        let mut config = crate::config::of_url("http://localhost/mcp", None).unwrap();
        let condition = Condition::compile("server == user.name", "").unwrap();
        config.policy.rules.push(Rule {
            when: Some(Arc::new(condition)),
            ..Rule::new(Effect::Deny, Pattern::new("*"), "own")
        });
        let catalog = Catalog::new(Layout::with_ids(
            &config,
            false,
            vec![ServerId(0)],
            ServerId(399),
        ));
        let users = (0..).map(|number| Identity::named(&format!("{number}"), Vec::new()));
        for (count, user) in (0..=MAX_CLASSES).zip(users) {
            catalog.class_of(&user);
            assert_eq!(catalog.classes.lock().len(), count % MAX_CLASSES + 1);
            if count <= 1000 {
                catalog.view(
                    Layout::MERGED,
                    &Principal::of_user(user.user.clone()),
                    &user,
                );
                let views = catalog.store.read().baseline.len();
                assert_eq!(views, count % 1000 + 1);
            }
        }
    }
}
