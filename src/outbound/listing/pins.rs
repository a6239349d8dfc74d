//! Keeping a server's pins and the store in step.

use std::sync::Arc;
use std::time::Duration;

use super::announce::{MAX_REPORTED, announce};
use super::startup_barrier;
use crate::catalog::Listing;
use crate::notifications::Audience;
use crate::outbound::context::ServerContext;
use crate::state::StoreError;

const RETRY_DELAY: Duration = Duration::from_secs(1);
const NOT_RECORDED: &str = "tools' definitions could not be recorded";

/// Stores a pinned server's first listing, before anybody is shown it. Should that fail, its
/// tools are held until the store takes it.
pub async fn pin_if_first(context: &Arc<ServerContext>, listing: &Arc<Listing>) {
    let pins = &context.catalog().pins;
    if context.is_retired() {
        return;
    }
    if !pins.has_seen(context.id) {
        pins.record(context.id, listing.clone(), true);
        // On a task of its own, since the instance may end before the record is stored.
        let _ = tokio::spawn(store_first_pins(context.clone())).await;
    } else if pins.is_unconfirmed(context.id) && !pins.is_unread(context.id) {
        sync_pins(context).await;
    }
}

async fn store_first_pins(context: Arc<ServerContext>) {
    let Err(error) = try_sync_pins(&context).await else {
        return;
    };
    error.log(NOT_RECORDED);
    // When Redis comes back, every server is brought into step.
    if !error.is_unavailable() {
        tokio::spawn(async move {
            while !context.is_retired()
                && let Err(error) = try_sync_pins(&context).await
                && !error.is_unavailable()
            {
                tokio::time::sleep(RETRY_DELAY).await;
            }
        });
    }
}

/// Stores what this replica has recorded or approved, and takes up what others have.
pub async fn sync_pins(context: &ServerContext) {
    if let Err(error) = try_sync_pins(context).await {
        error.log(NOT_RECORDED);
    }
}

async fn try_sync_pins(context: &ServerContext) -> Result<(), StoreError> {
    let (catalog, store) = (context.catalog(), &context.vault().store);
    if catalog.pins.sync(store, context.id, &context.name).await? && context.config.pin {
        catalog.rebuild_views();
        catalog.notify_changed();
        announce(context, Audience::Everyone, [true, false, false, false]);
    }
    Ok(())
}

/// Reports how a listing differs from the record. The first baseline becomes the record, and so
/// does each later one unless the server has `pin`.
pub fn compare_with_pins(
    context: &Arc<ServerContext>,
    listing: &Arc<Listing>,
    baseline: Option<&Listing>,
    is_baseline: bool,
) {
    let (server, is_held) = (&*context.name, context.config.pin);
    let pins = &context.catalog().pins;
    let changes = pins.changes(context.id, listing);
    let before = baseline.filter(|_| is_baseline).into_iter();
    let before = before.flat_map(Listing::tool_names);
    let gone: Vec<_> = before.filter(|name| listing.tool(name).is_none()).collect();
    let counter = context.metrics().tool_changes.with_label_values(&[server]);
    counter.inc_by((changes.len() + gone.len()) as u64);
    for change in changes.iter().take(MAX_REPORTED) {
        let difference = format!("{:.4000}", context.mask().apply_configured(&change.diff()));
        let (tool, is_new) = (context.masked_excerpt(change.label()), change.is_new());
        tracing::warn!(server, tool, is_new, is_held, difference, "tool changed");
    }
    for tool in gone.iter().take(MAX_REPORTED) {
        tracing::warn!(server, tool = context.masked_excerpt(tool), "tool removed");
    }
    if is_baseline && !(is_held && pins.has_seen(context.id)) {
        pins.record(context.id, listing.clone(), is_held);
        if is_held {
            context.catalog().rebuild_views();
        }
        let (cleanup, context) = (context.cleanup(), context.clone());
        cleanup.spawn(async move {
            // With `pin`, a record that a crash loses would have the next listing trusted.
            if !is_held {
                startup_barrier::wait().await;
            }
            sync_pins(&context).await
        });
    }
}
