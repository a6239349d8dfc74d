//! Putting an instance's listing in the catalog, for those who may see it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::announce::{announce, announce_changes, changed_lists, report_withheld};
use super::pins::{compare_with_pins, pin_if_first};
use super::store::{personal_key, store_listing};
use crate::catalog::{Listing, RawListing};
use crate::identity::Principal;
use crate::notifications::Audience;
use crate::outbound::context::{InstanceContext, ServerContext};
use crate::outbound::session::ServerLink;
use crate::protocol::Raw;

/// The largest listing that is validated on the async runtime. That takes under a millisecond, less
/// than starting a thread.
const MAX_CHECKED_IN_PLACE: u64 = 64 << 10;

/// The listing of one instance, which it keeps in step with the catalog.
pub struct InstanceListing {
    pub context: Arc<InstanceContext>,
    /// Also held while the instance gets its owner or ends, so that neither races with publishing.
    current: Mutex<Option<Arc<Listing>>>,
}

impl InstanceListing {
    pub fn new(context: Arc<InstanceContext>) -> InstanceListing {
        InstanceListing {
            context,
            current: Mutex::default(),
        }
    }

    pub fn get(&self) -> Option<Arc<Listing>> {
        self.current.lock().clone()
    }

    pub fn server(&self) -> &ServerContext {
        &self.context.server
    }

    /// Validates what was discovered, puts it in the catalog and the store, and notifies clients.
    /// Returns whether the listing has changed.
    pub async fn publish(
        &self,
        link: &ServerLink,
        discovered: RawListing,
        announced: [bool; 4],
    ) -> bool {
        let (server, catalog) = (&self.context.server, self.server().catalog());
        let personal = self.context.user_bearer.get();
        let baseline = server.baseline().filter(|baseline| !baseline.is_sign_in);
        let mut known: Vec<_> = baseline.into_iter().chain(self.get()).collect();
        if personal.is_some() {
            known.extend(server.recent_listings());
        }
        let Some(listing) = validated_listing(server, discovered, known).await else {
            return false;
        };
        let is_unused = || !link.connection.has_user_request.load(Ordering::Relaxed);
        if server.config.pin && (personal.is_some() || self.makes_baseline(is_unused())) {
            pin_if_first(server, &listing).await;
        }
        let mut own = self.current.lock();
        if self.context.stop.is_cancelled() {
            return false;
        }
        let previous = own.replace(listing.clone());
        let is_unseen = personal.is_none() || server.note_listing(&listing);
        if server.is_retired() {
            return false;
        }
        let (baseline, owner) = (server.baseline(), self.context.owner.get());
        let differs = |other: &Option<_>| other.as_ref().map(Arc::as_ptr) != Some(&*listing);
        let (has_changed, leaves_baseline) = (differs(&previous), differs(&baseline));
        if has_changed && leaves_baseline {
            report_withheld(server, &listing, previous.as_deref());
        }

        let is_unused = is_unused();
        let is_baseline = self.makes_baseline(is_unused);
        // Where there is no baseline, the first user's listing is the one that pins trust.
        let is_first = personal.is_some() && !catalog.pins.has_seen(server.id);
        let is_compared_already =
            (baseline.as_ref()).is_some_and(|known| known.source.eq_ignoring_ttl(&listing.source));
        if is_first {
            compare_with_pins(server, &listing, None, true);
        } else if is_baseline && !catalog.pins.has_seen(server.id)
            || !is_compared_already && (is_baseline || has_changed && is_unseen)
        {
            compare_with_pins(server, &listing, baseline.as_deref(), is_baseline);
        }
        let shown_to_owner = owner.and_then(|owner| server.listing_for(owner));
        let mut notified = [false; 4];
        if let Some(owner) = owner {
            catalog.set_own(server.id, owner, Some(listing.clone()));
        }
        if let (Some(bearer), Some(owner)) = (personal, owner)
            && has_changed
            && (owner.session.is_none() || is_unused)
        {
            catalog.set_own(server.id, &owner.user_wide(), Some(listing.clone()));
            let key = personal_key(server, &owner.user, bearer);
            store_listing(server, key, &listing, Some(&owner.user));
        }
        if is_baseline {
            if leaves_baseline {
                catalog.set_baseline(server.id, listing.clone());
            }
            if leaves_baseline || previous.is_none() && owner.is_none() {
                store_listing(server, server.listing_key(), &listing, None);
            }
            let announced = announced.map(|said| said && owner.is_none());
            notified = changed_lists(&listing, baseline.as_deref(), announced);
            announce(server, Audience::Everyone, notified);
        }
        if let Some(owner) = owner {
            let changed = changed_lists(&listing, shown_to_owner.as_deref(), announced);
            let untold = std::array::from_fn(|list| changed[list] && !notified[list]);
            announce(server, Audience::Only(owner), untold);
        }
        has_changed
    }

    fn makes_baseline(&self, is_unused: bool) -> bool {
        // A listing fetched before the server asked for a sign-in must not replace the sign-in
        // tool.
        self.context.user_bearer.get().is_none()
            && !self.server().credentials.is_required()
            && (self.context.owner.get().is_none() || is_unused && !self.server().has_user_folders)
    }

    /// Gives the instance to a user, whose listing it is from now on.
    pub fn give_to(&self, owner: Principal) {
        let (server, listing) = (self.server(), self.current.lock());
        if listing.is_some() {
            server.catalog().set_own(server.id, &owner, listing.clone());
        }
        let _ = self.context.owner.set(owner);
    }

    /// Ends the instance, and puts its owner back on the baseline.
    pub fn retire(&self) {
        let (server, listing) = (self.server(), self.current.lock());
        self.context.stop.cancel();
        // What a connected user is offered outlasts their instance.
        if let Some(owner) = self.context.owner.get()
            && (self.context.user_bearer.get().is_none() || owner.session.is_some())
        {
            server.catalog().set_own(server.id, owner, None);
            if listing.is_some() {
                announce_changes(server, owner, listing.as_deref());
            }
        }
    }
}

/// The listing for what was discovered: one of those `known` if it is alike, so that users whose
/// listings are the same share one set of views.
async fn validated_listing(
    server: &ServerContext,
    discovered: RawListing,
    known: Vec<Arc<Listing>>,
) -> Option<Arc<Listing>> {
    let alike = (known.iter()).filter(|known| known.source.eq_ignoring_ttl(&discovered));
    match alike.min_by_key(|known| known.source.ttl_ms != discovered.ttl_ms) {
        Some(same) if same.source.ttl_ms == discovered.ttl_ms => return Some(same.clone()),
        Some(alike) => return Some(Arc::new(alike.with_ttl(discovered.ttl_ms))),
        None => {}
    }
    let size: u64 = discovered.items.iter().flatten().map(Raw::size).sum();
    let is_compared = server.config.pin || server.catalog().pins.has_seen(server.id);
    let check = move || {
        let listing = Listing::new(discovered);
        if is_compared {
            let tools = listing.tool_names().filter_map(|name| listing.tool(name));
            // Fingerprints are cached, and computing them here keeps that work off the runtime.
            for tool in tools {
                tool.fingerprint();
            }
        }
        listing
    };
    let listing = match size {
        ..=MAX_CHECKED_IN_PLACE => check(),
        _ => tokio::task::spawn_blocking(check).await.ok()?,
    };
    let same = known.iter().find(|known| known.is_equivalent(&listing));
    Some(same.cloned().unwrap_or_else(|| Arc::new(listing)))
}
