//! Keeping what this replica holds in memory in step with what the others write to the store.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use crate::gateway::Gateway;
use crate::outbound::{LISTING_TOPIC, ListingMessage};
use crate::state::{PubSubEvent, Space, Store};

/// Should Redis come back empty, the replicas that know the pins have this long to put them back,
/// before one that started meanwhile records what its servers list now.
const HEAD_START: Duration = Duration::from_secs(3);

type LatestGateway = watch::Receiver<Weak<Gateway>>;

/// Follows the store for the life of the process, through every reload. Each kind of state is
/// followed at its own pace, since catching up on many users takes a while.
pub async fn run(gateway: Arc<Gateway>) {
    let (store, gateways) = (gateway.shared.store.clone(), gateway.watch_latest());
    let is_up = gateway.shared.metrics.store_up.clone();
    drop(gateway);
    let presence = async {
        loop {
            let is_present = store.check_available().is_ok();
            is_up.set(is_present.into());
            store.wait_for_availability(!is_present).await;
        }
    };
    tokio::join!(
        presence,
        pins(&store, gateways.clone()),
        grants(&store, Space::Grants, &gateways),
        grants(&store, Space::SignIns, &gateways),
        credentials(&store, &gateways),
        listings(&store, &gateways),
    );
}

fn latest(gateways: &LatestGateway) -> Option<Arc<Gateway>> {
    gateways.borrow().upgrade()
}

async fn pins(store: &Store, mut gateways: LatestGateway) {
    let mut changes = store.changes(Space::Pins);
    loop {
        let name = tokio::select! {
            name = changes.next_key() => name,
            // A new server's pins were read before it could be told of a change.
            Ok(()) = gateways.changed() => None,
        };
        let Some(gateway) = latest(&gateways) else {
            return;
        };
        let servers = gateway.servers.iter();
        let (unread, read): (Vec<_>, Vec<_>) = servers
            .filter(|server| name.as_ref().is_none_or(|name| **name == **server.name()))
            .partition(|server| server.config().pin && gateway.catalog.pins.is_unread(server.id()));
        for server in read {
            server.sync_pins().await;
        }
        if name.is_none() && !unread.is_empty() {
            if store.check_available().is_err() {
                continue;
            }
            sleep(HEAD_START).await;
        }
        for server in unread {
            server.sync_pins().await;
        }
    }
}

/// Applies revocations. A grant's key begins with that of its sign-in, so one prefix covers both.
async fn grants(store: &Store, space: Space, gateways: &LatestGateway) {
    let mut changes = store.changes(space);
    while let (key, Some(gateway)) = (changes.next_key().await, latest(gateways)) {
        let prefix = match (key, space) {
            (Some(key), _) => key,
            (None, Space::Grants) => String::new(),
            (None, _) => continue,
        };
        if let Some(provider) = gateway.shared.provider.load_full()
            && let Err(error) = provider.recheck_grants(&prefix).await
        {
            error.log("revocations cannot be read");
        }
    }
}

async fn credentials(store: &Store, gateways: &LatestGateway) {
    let mut changes = store.changes(Space::Credentials);
    while let (key, Some(gateway)) = (changes.next_key().await, latest(gateways)) {
        for server in gateway.servers.iter() {
            server.sync_credential(key.as_deref()).await;
        }
    }
}

async fn listings(store: &Store, gateways: &LatestGateway) {
    let mut events = store.subscribe(LISTING_TOPIC);
    while let (event, Some(gateway)) = (events.next().await, latest(gateways)) {
        let PubSubEvent::Message(sealed) = event else {
            for server in gateway.servers.iter() {
                server.sync_missing_listings().await;
            }
            continue;
        };
        if let Some(ListingMessage { server, user }) =
            ListingMessage::open(&gateway.shared.vault, &sealed)
            && let Some(server) = gateway.servers.named(&server)
        {
            server.sync_listing(&user).await;
        }
    }
}
