//! What each user is offered on each endpoint: immutable views, swapped when a listing changes.

mod definition;
mod instructions;
mod layout;
mod listing;
mod names;
mod serialise;
mod uris;
mod view;

pub use definition::Tool;
pub use layout::{Endpoint, EndpointId, Layout, ServerId};
pub use listing::{Description, Discovered, List, Listing};
pub use uris::Unrouted;
pub use view::{Route, View};

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use crate::identity::{Principal, User};

type Listings = Vec<Option<Arc<Listing>>>;

pub struct Catalog {
    layout: Arc<Layout>,
    shelves: RwLock<Shelves>,
}

struct Shelves {
    /// The listings that come from instances which no user has touched.
    baseline: Arc<Shelf>,
    /// The listings of users' own instances.
    own: HashMap<User, HashMap<Principal, HashMap<ServerId, Arc<Listing>>>>,
    /// Only for those whose listings differ from the baseline, so that most users share views.
    personal: HashMap<Principal, Arc<Shelf>>,
}

/// One listing for each server, and the views of them that have been asked for.
struct Shelf {
    listings: Listings,
    views: Vec<OnceLock<Arc<View>>>,
}

impl Catalog {
    pub fn new(layout: Layout) -> Catalog {
        let baseline = Shelf::new(vec![None; layout.server_count()], &layout);
        let (own, personal) = Default::default();
        Catalog {
            layout: Arc::new(layout),
            shelves: RwLock::new(Shelves {
                baseline,
                own,
                personal,
            }),
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn view(&self, endpoint: EndpointId, who: &Principal) -> Arc<View> {
        let shelves = self.shelves.read();
        let shelf = shelves.of(who);
        if let Some(view) = shelf.views[endpoint].get() {
            return view.clone();
        }
        let shelf = shelf.clone();
        drop(shelves);
        let build = || {
            Arc::new(View::new(
                self.layout.clone(),
                endpoint,
                shelf.listings.clone(),
            ))
        };
        shelf.views[endpoint].get_or_init(build).clone()
    }

    pub fn baseline(&self, server: ServerId) -> Option<Arc<Listing>> {
        self.shelves.read().baseline.listings[server].clone()
    }

    /// The listing of `server` that `who` is shown.
    pub fn listing(&self, server: ServerId, who: &Principal) -> Option<Arc<Listing>> {
        self.shelves.read().of(who).listings[server].clone()
    }

    pub fn set_baseline(&self, server: ServerId, listing: Arc<Listing>) {
        let mut shelves = self.shelves.write();
        let mut listings = shelves.baseline.listings.clone();
        listings[server] = Some(listing);
        shelves.baseline = Shelf::new(listings, &self.layout);
        for user in shelves.own.keys().cloned().collect::<Vec<_>>() {
            shelves.restock(&user, &self.layout);
        }
    }

    /// Sets the listing of an instance of `owner`'s, or with `None` says that it has ended.
    pub fn set_own(&self, server: ServerId, owner: &Principal, listing: Option<Arc<Listing>>) {
        let mut shelves = self.shelves.write();
        let owners = shelves.own.entry(owner.user.clone()).or_default();
        let listings = owners.entry(owner.clone()).or_default();
        match listing {
            Some(listing) => listings.insert(server, listing),
            None => listings.remove(&server),
        };
        if listings.is_empty() {
            owners.remove(owner);
            if owners.is_empty() {
                shelves.own.remove(&owner.user);
            }
            shelves.personal.remove(owner);
        }
        shelves.restock(&owner.user, &self.layout);
    }
}

impl Shelf {
    fn new(listings: Listings, layout: &Layout) -> Arc<Shelf> {
        let views = layout.endpoints().iter().map(|_| OnceLock::new()).collect();
        Arc::new(Shelf { listings, views })
    }

    fn holds(&self, listings: &Listings) -> bool {
        let address = |listing: &Option<Arc<Listing>>| listing.as_ref().map(Arc::as_ptr);
        self.listings
            .iter()
            .map(address)
            .eq(listings.iter().map(address))
    }
}

impl Shelves {
    fn of(&self, who: &Principal) -> &Arc<Shelf> {
        if self.personal.is_empty() {
            return &self.baseline;
        }
        let own = self
            .personal
            .get(who)
            .or_else(|| self.personal.get(&who.user_wide()));
        own.unwrap_or(&self.baseline)
    }

    /// Rebuilds the shelves of a user and their sessions.
    fn restock(&mut self, user: &User, layout: &Layout) {
        let Some(owners) = self.own.get(user) else {
            return;
        };
        let mut in_order: Vec<_> = owners.iter().collect();
        // A session's shelf starts from its user's.
        in_order.sort_by_key(|(owner, _)| owner.session.is_some());
        for (owner, own) in in_order {
            let old = self.personal.remove(owner);
            let below = self.of(owner);
            let mut listings = below.listings.clone();
            for (server, listing) in own {
                listings[*server] = Some(listing.clone());
            }
            if !below.holds(&listings) {
                let kept = old.filter(|shelf| shelf.holds(&listings));
                let shelf = kept.unwrap_or_else(|| Shelf::new(listings, layout));
                self.personal.insert(owner.clone(), shelf);
            }
        }
    }
}
