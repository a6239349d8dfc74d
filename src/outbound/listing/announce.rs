//! Replacing a server's baseline, and telling clients which lists have changed.

use std::sync::Arc;

use itertools::Itertools;

use crate::catalog::{ListKind, Listing};
use crate::identity::Principal;
use crate::notifications::{Audience, Notification};
use crate::outbound::context::ServerContext;
use crate::protocol::Object;

/// The most log lines of one kind that one listing gives.
pub const MAX_REPORTED: usize = 100;

/// Flags the lists that differ from `before`, or that the server has announced as changed.
pub fn changed_lists(
    listing: &Listing,
    before: Option<&Listing>,
    announced: [bool; 4],
) -> [bool; 4] {
    ListKind::ALL.map(|list| announced[list as usize] || listing.differs_in(list, before))
}

/// Broadcasts `list_changed` for each flagged list.
pub fn announce(context: &ServerContext, audience: Audience, changed: [bool; 4]) {
    let lists = ListKind::ALL.iter().filter(|list| changed[**list as usize]);
    for method in lists.map(|list| list.changed()).dedup() {
        let notification = Notification {
            server: context.id,
            method,
            params: Object::new(),
        };
        context.hub().broadcast(audience, &notification);
    }
}

/// Tells an owner how the listing that they are now shown differs from `before`.
pub fn announce_changes(context: &ServerContext, owner: &Principal, before: Option<&Listing>) {
    if let Some(now) = context.listing_for(owner) {
        let changed = changed_lists(&now, before, [false; 4]);
        announce(context, Audience::Only(owner), changed);
    }
}

/// Logs the items that are newly withheld.
pub fn report_withheld(context: &ServerContext, listing: &Listing, before: Option<&Listing>) {
    let is_new = |item: &_| before.is_none_or(|before| !before.withheld.contains(item));
    let new = listing.withheld.iter().filter(|item| is_new(item));
    for item in new.take(MAX_REPORTED) {
        let [name, cause] = [&item.name, &item.cause].map(|text| context.masked_excerpt(text));
        tracing::warn!(server = &*context.name, name, cause, "withheld");
    }
}

/// Sets the baseline, and tells all clients what has changed.
pub fn replace_baseline(context: &ServerContext, listing: Arc<Listing>) {
    let before = context.baseline();
    let changed = changed_lists(&listing, before.as_deref(), [false; 4]);
    context.catalog().set_baseline(context.id, listing);
    announce(context, Audience::Everyone, changed);
}
