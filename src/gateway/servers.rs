//! The servers of one configuration: those that it takes over from the last, and those that it starts.

use std::ops::{Deref, Index};
use std::sync::Arc;

use futures_util::future::join_all;

use super::Gateway;
use crate::catalog::ServerId;
use crate::config::{Config, ServerConfig};
use crate::outbound::{Server, Services};

/// As a slice, in the order of the configuration. After a reload, a server's id is not its place.
pub struct Servers {
    in_order: Vec<Arc<Server>>,
    /// By id.
    places: Vec<Option<usize>>,
}

impl Servers {
    pub(super) async fn start(
        config: &Config,
        services: &Arc<Services>,
        earlier: Option<&Gateway>,
    ) -> Servers {
        let (catalog, layout) = (&services.catalog, services.catalog.layout());
        let ids = layout.server_ids();
        if let Some(earlier) = earlier {
            let ended = earlier.servers.iter();
            ended
                .filter(|server| !ids.contains(&server.id()))
                .for_each(|server| earlier.lineage.retire(server));
        }
        let start = async |(&id, entry): (&ServerId, &ServerConfig)| {
            if let Some(kept) = earlier.and_then(|earlier| earlier.servers.get(id)) {
                kept.carry_on_under(&services.mask);
                return kept.clone();
            }
            // As through an outage, the tools stay listed until the new server answers.
            let predecessor = earlier.and_then(|earlier| earlier.servers.named(&entry.name));
            let predecessor = predecessor.filter(|server| server.config().auth == entry.auth);
            let last_known = predecessor.and_then(|server| catalog.baseline(server.id()));
            if let Some(listing) = last_known.filter(|_| entry.starts_unasked()) {
                catalog.set_baseline(id, listing);
            }
            Server::start(id, entry.clone(), services.clone()).await
        };
        let mut places = vec![None; layout.server_count()];
        for (place, id) in ids.iter().enumerate() {
            places[*id] = Some(place);
        }
        Servers {
            in_order: join_all(ids.iter().zip(&config.servers).map(start)).await,
            places,
        }
    }

    /// `None` for the gateway's own tools, and for a server of another configuration.
    pub fn get(&self, server: ServerId) -> Option<&Arc<Server>> {
        self.in_order.get(self.place(server)?)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Server>> {
        self.iter().find(|server| **server.name() == *name)
    }

    fn place(&self, server: ServerId) -> Option<usize> {
        *self.places.get(server)?
    }
}

impl Index<ServerId> for Servers {
    type Output = Arc<Server>;

    fn index(&self, server: ServerId) -> &Arc<Server> {
        &self.in_order[self.place(server).unwrap_or(usize::MAX)]
    }
}

impl Deref for Servers {
    type Target = [Arc<Server>];

    fn deref(&self) -> &[Arc<Server>] {
        &self.in_order
    }
}

impl Gateway {
    /// A server's entry in this configuration. `Server::config` is the one that it was started
    /// with, which may have other names and caps.
    pub fn settings_of(&self, server: ServerId) -> Option<&ServerConfig> {
        self.config.servers.get(self.servers.place(server)?)
    }

    /// The ids for the servers of the next configuration. One that can go on running keeps its
    /// own, and any other gets one that nothing refers to any more.
    pub fn ids_for(&self, next: &Config) -> Vec<ServerId> {
        let retired = self.sweep_retired();
        let mut free = (0..).filter(|id| {
            *id != self.layout().built_in()
                && self.servers.get(*id).is_none()
                && !retired.contains(id)
        });
        // An instance that has served `local` is no user's to inherit, nor the other way round.
        let has_same_users = self.services.has_users == next.auth.is_some();
        let id = |config: &ServerConfig| {
            let running = self.servers.named(&config.name);
            let kept = running.filter(|server| has_same_users && server.config().runs_like(config));
            kept.map(|server| server.id()).or_else(|| free.next())
        };
        next.servers.iter().filter_map(id).collect()
    }
}
