//! Taking a client's long stream from one configuration to the next.

use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use secrecy::ExposeSecret;
use tokio::sync::watch::Receiver;

use super::{SubscriptionScope, Subscriptions};
use crate::catalog::{Layout, ListKind};
use crate::gateway::Gateway;
use crate::gateway::call::Caller;
use crate::gateway::translate::ClientProfile;
use crate::identity::{Identity, LOCAL};
use crate::outbound::Topic;
use crate::policy::Effect;

/// Moves subscriptions to each new configuration. It runs as its own task, so that a client which does
/// not read cannot put off its key's revocation.
pub async fn follow(subscriptions: Weak<Subscriptions>, mut gateways: Receiver<Weak<Gateway>>) {
    while let Some(subscriptions) = subscriptions.upgrade() {
        tokio::select! {
            _ = gateways.changed() => continue,
            () = Box::pin(async move { subscriptions.follow_reload().await }) => {}
        }
        if gateways.changed().await.is_err() {
            return;
        }
    }
}

impl Subscriptions {
    /// Moves to the latest configuration. It is safe to cancel and start again.
    async fn follow_reload(&self) {
        let earlier = self.scope();
        if let Some(gateway) = earlier.gateway.successor() {
            let Some(caller) = self.caller_at(&gateway, &earlier).await else {
                self.topics.lock().clear();
                return self.listener.ended.cancel();
            };
            gateway.servers.load_user_listings(&caller).await;
            let listener = &self.listener;
            let format = ClientProfile::of(&caller).format;
            // Listen before the lists are compared, so that no change falls in between.
            let servers = gateway.servers.view(&caller).servers().to_vec();
            *listener.servers.lock() = servers;
            let view = gateway.servers.view(&caller);
            let earlier_view = earlier.gateway.servers.view(&earlier.caller);
            *self.scope.lock() = Arc::new(SubscriptionScope { gateway, caller });
            view.changes_since(&earlier_view, format)
                .for_each(|method| listener.post_list_change(method));
        }
        drop(earlier);
        let topics: Vec<_> = self.topics.lock().keys().cloned().collect();
        join_all(topics.iter().map(|topic| self.migrate(topic))).await;
    }

    /// The caller as `gateway` knows them, or `None` if their credential or endpoint is gone.
    async fn caller_at(&self, gateway: &Gateway, earlier: &SubscriptionScope) -> Option<Caller> {
        let credential = self.credential.lock().clone();
        let identity = match &gateway.authenticator {
            Some(known) => known
                .identify_client(credential?.expose_secret(), None)
                .await
                .ok()?,
            None => Identity::named(LOCAL, Vec::new()),
        };
        let name = earlier.gateway.endpoint_name(earlier.caller.endpoint);
        let endpoint = gateway.layout().endpoint_named(name)?;
        let is_open =
            endpoint == Layout::MERGED || gateway.layout().is_open_to(endpoint, &identity);
        (is_open && identity.user == earlier.caller.principal.user).then(|| Caller {
            identity,
            endpoint,
            ..earlier.caller.clone()
        })
    }

    /// Keeps a subscription, moves it to its server's successor, or ends it. It passed the limits
    /// and hooks when it was made, so only the rules are asked again.
    pub(super) async fn migrate(&self, topic: &Topic) {
        let scope = self.scope();
        let SubscriptionScope { gateway, caller } = &*scope;
        let (earlier, original) = match self.topics.lock().get(topic) {
            Some(active) => (active.server.clone(), active.subscription.topic.clone()),
            None => return,
        };
        let view = gateway.servers.view(caller);
        let server = gateway.servers.named(earlier.name()).filter(|server| {
            view.servers().contains(&server.id())
                && match &original {
                    Topic::Task(_) => Arc::ptr_eq(server, &earlier),
                    Topic::Resource(uri) => {
                        let route = view.new_route(ListKind::Resources, server.id(), uri);
                        route.decision.decide(&caller.identity, None).effect == Effect::Allow
                    }
                }
        });
        let (principal, listener) = (&caller.principal, self.listener.clone());
        let moved = match server {
            Some(server) if Arc::ptr_eq(server, &earlier) => return,
            Some(server) => {
                let subscription = server.subscribe(principal, original, listener).await;
                subscription.ok().map(|held| (server.clone(), held))
            }
            None => None,
        };
        let Some(moved) = moved else {
            let server = &**earlier.name();
            tracing::info!(server, "a subscription ended with the old configuration");
            return self.unsubscribe(topic);
        };
        let answer = moved.1.answer();
        // The client may have unsubscribed meanwhile.
        if let Some(active) = self.topics.lock().get_mut(topic) {
            (active.server, active.subscription) = moved;
        }
        let _ = answer.await;
        self.assume_updated(topic);
    }
}
