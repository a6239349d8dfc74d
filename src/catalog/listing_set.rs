//! One listing for each server, and the resource URIs that those listings claim.

use std::sync::{Arc, OnceLock};

use super::uris::UriOwners;
use super::{ListKind, Listing, ServerId};

/// Listings by server id. A server that has not been listed yet has `None`.
pub type Listings = Vec<Option<Arc<Listing>>>;

#[derive(Default)]
pub struct ListingSet {
    pub all: Listings,
    claims: OnceLock<UriOwners>,
}

impl ListingSet {
    pub fn new(all: Listings) -> Arc<ListingSet> {
        let claims = OnceLock::new();
        Arc::new(ListingSet { all, claims })
    }

    pub fn get(&self, server: ServerId) -> Option<&Arc<Listing>> {
        self.all[server].as_ref()
    }

    /// Which servers list which URIs and templates. It is built on first use.
    pub fn claims(&self) -> &UriOwners {
        self.claims.get_or_init(|| {
            let mut claims = UriOwners::default();
            for (server, listing) in self.all.iter().enumerate() {
                let Some(listing) = listing else { continue };
                for item in listing.items(ListKind::Resources) {
                    claims.add_uri(ServerId(server), &item.key);
                }
                for item in listing.items(ListKind::Templates) {
                    claims.add_template(ServerId(server), &item.key);
                }
            }
            claims
        })
    }
}
