//! Listings in the store, which are offered until their server answers for itself.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::announce::{announce_changes, report_withheld};
use super::listed::ListingMessage;
use super::startup_barrier;
use crate::catalog::Listing;
use crate::credentials::BearerTokenCache;
use crate::identity::{Principal, User};
use crate::outbound::context::ServerContext;
use crate::state::{Space, digest};

const STORED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// Held while a baseline is stored. Nobody waits for these writes, and one at a time they hold up
/// no other use of the store.
static BASELINES: Mutex<()> = Mutex::const_new(());

/// Stores a baseline, or a user's own listing, in the background.
pub fn store_listing(
    context: &ServerContext,
    key: String,
    listing: &Arc<Listing>,
    user: Option<&User>,
) {
    let (vault, server) = (context.vault().clone(), context.name.to_string());
    let (listing, user) = (listing.clone(), user.cloned());
    context.cleanup().spawn(async move {
        let _turn;
        if user.is_none() {
            let started = startup_barrier::wait();
            _turn = BASELINES.lock().await;
            started.await;
        }
        let stored = (vault.store).put(Space::Listings, key, listing.to_stored(), STORED_FOR);
        if let Err(error) = stored.await {
            error.log("a listing could not be stored");
        }
        if let Some(user) = user.filter(|_| vault.store.is_shared()) {
            ListingMessage { server, user }.publish(&vault).await;
        }
    });
}

/// Lists what the server offered when the gateway last ran, until it answers for itself.
pub async fn restore_baseline(context: &ServerContext) {
    if let Some(listing) = stored(context, context.listing_key()).await {
        report_withheld(context, &listing, None);
        if !context.is_retired() {
            context.catalog().set_baseline(context.id, listing);
        }
    }
}

/// Like `restore_baseline`, for a user whose credential was `old` and is now `new`.
pub async fn restore_personal(
    context: &ServerContext,
    user: &User,
    old: Option<&BearerTokenCache>,
    new: Option<&BearerTokenCache>,
    should_announce: bool,
) {
    let owner = Principal::of_user(user.clone());
    if let Some(old) = old {
        // A failure is ignored, since the entry expires.
        let keys = vec![personal_key(context, user, old)];
        let _ = context.vault().store.remove(Space::Listings, keys).await;
    }
    let mut listing = None;
    if let Some(new) = new
        && let Some(own) = stored(context, personal_key(context, user, new)).await
    {
        let mut recent = context.recent_listings().into_iter();
        let alike = recent.find(|known| known.is_equivalent(&own));
        context.note_listing(listing.insert(alike.unwrap_or(own)));
    }
    // There is nothing to take away, and the user's instance may have listed while the store was asked.
    if old.is_none() && listing.is_none() {
        return;
    }
    let before = context.listing_for(&owner);
    context.catalog().set_own(context.id, &owner, listing);
    if should_announce {
        announce_changes(context, &owner, before.as_deref());
    }
}

pub fn personal_key(context: &ServerContext, user: &str, bearer: &BearerTokenCache) -> String {
    hex::encode(digest([&context.listing_key(), user, &bearer.id]))
}

async fn stored(context: &ServerContext, key: String) -> Option<Arc<Listing>> {
    let stored = context.vault().store.get(Space::Listings, key).await;
    let stored = stored.inspect_err(|error| error.log("a stored listing could not be read"));
    let stored = stored.ok()??;
    // In a task, so that a start with many servers checks their listings on every core.
    let validated_listing = tokio::spawn(async { Listing::from_stored(stored) });
    validated_listing.await.ok()?.map(Arc::new)
}
