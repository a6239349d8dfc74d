//! One listing for each server, and the resource URIs that those listings claim.

use std::sync::{Arc, OnceLock};

use super::uris::UriOwners;
use super::{ListKind, Listing, ServerId};

/// Listings by server id. A server that has not been listed yet has `None`.
pub type Listings = Vec<Option<Arc<Listing>>>;

#[derive(Default, derive_more::Constructor)]
pub struct ListingSet {
    pub all: Listings,
    uri_owners: OnceLock<UriOwners>,
}

impl ListingSet {
    pub fn get(&self, server: ServerId) -> Option<&Arc<Listing>> {
        self.all[server].as_ref()
    }

    /// Which servers list which URIs and templates. It is built on first use.
    pub fn uri_owners(&self) -> &UriOwners {
        self.uri_owners.get_or_init(|| {
            let mut owners = UriOwners::default();
            for (server, listing) in self.all.iter().enumerate() {
                let Some(listing) = listing else { continue };
                for item in listing.items(ListKind::Resources) {
                    owners.add_uri(ServerId(server), &item.key);
                }
                for item in listing.items(ListKind::Templates) {
                    owners.add_template(ServerId(server), &item.key);
                }
            }
            owners
        })
    }
}
