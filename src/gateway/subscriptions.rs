//! What a client's long stream is sent: list changes, and the topics that it subscribed to.

mod reload;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use secrecy::SecretSlice;
use tokio_util::task::AbortOnDropHandle;

use super::Gateway;
use super::call::{Call, Caller};
use super::enforcer::enforce;
use super::failure::{CallResult, Failure};
use super::observe::CallObserver;
use crate::catalog::{ListKind, ServerId};
use crate::notifications::{ListenerGuard, Notification};
use crate::outbound::{Server, Subscription, Topic};
use crate::overload::{Budget, MEMORY, OverloadCause, Reservation};
use crate::policy::Effect;
use crate::protocol::{Level, Method, Object, Raw, RpcError, meta};

const MAX_URI: usize = 8 * 1024;
/// The memory that a subscription takes besides its URI, mostly for the task that renews it.
const BASE_BYTES: u64 = 4 << 10;
/// How often a subscribed URI is in memory, between the client's stream and the server's.
const URI_COPIES: u64 = 4;

/// The memory of all subscriptions. They last for hours, so they must not count against calls.
static BUDGET: Budget = Budget::new(0);

/// One client's subscriptions and queue of notifications. It follows reloads by itself.
pub struct Subscriptions {
    scope: Mutex<Arc<SubscriptionScope>>,
    /// The client's key or token, which each new configuration must know too.
    credential: Mutex<Option<SecretSlice<u8>>>,
    /// It ends when a reload takes the client's credential or endpoint away, or its user
    /// moves.
    listener: ListenerGuard,
    /// By the topic as the client names it.
    topics: Mutex<HashMap<Topic, ActiveSubscription>>,
    follower: OnceLock<AbortOnDropHandle<()>>,
}

/// A subscription at a server, and the memory that it takes from its user's share.
struct ActiveSubscription {
    server: Arc<Server>,
    subscription: Subscription,
    _memory: Reservation,
}

/// The gateway that serves the subscriptions now, and the caller as that gateway knows them.
struct SubscriptionScope {
    gateway: Arc<Gateway>,
    caller: Caller,
}

impl SubscriptionScope {
    /// Reserves memory from the user's share. Without `auth`, the one user may have it all.
    fn reserve(&self, bytes: u64) -> Result<Reservation, RpcError> {
        BUDGET.set_limit(MEMORY.limit() / 4);
        let has_users = self.gateway.authenticator.is_some();
        let holder = has_users.then_some(&self.caller.principal.user);
        let reservation = BUDGET.try_reserve(holder, bytes);
        reservation.ok_or_else(|| RpcError::not_run(OverloadCause::Memory.shed()))
    }
}

impl Subscriptions {
    pub const MAX: usize = 256;

    /// Starts to collect the broadcast notifications among `methods`.
    pub fn start(
        gateway: &Arc<Gateway>,
        caller: Caller,
        credential: Option<SecretSlice<u8>>,
        methods: Vec<Method>,
    ) -> Arc<Subscriptions> {
        let (gateway, principal) = (gateway.clone(), caller.principal.clone());
        let servers = gateway.servers.view(&caller).servers().to_vec();
        let listener = gateway.shared.hub.register(principal, servers, methods);
        let gateways = gateway.watch_latest();
        let this = Arc::new(Subscriptions {
            scope: Mutex::new(Arc::new(SubscriptionScope { gateway, caller })),
            credential: Mutex::new(credential),
            listener,
            topics: Mutex::default(),
            follower: OnceLock::new(),
        });
        let following = tokio::spawn(reload::follow(Arc::downgrade(&this), gateways));
        let _ = this.follower.set(AbortOnDropHandle::new(following));
        this
    }

    pub fn too_many() -> RpcError {
        let max = Subscriptions::MAX;
        RpcError::invalid_params(format!("A client may have at most {max} subscriptions"))
    }

    /// Reserves the memory to keep these subscriptions while their client has no stream open.
    pub fn reserve_without_stream(&self) -> Result<Reservation, RpcError> {
        self.scope().reserve(BASE_BYTES)
    }

    fn scope(&self) -> Arc<SubscriptionScope> {
        self.scope.lock().clone()
    }

    /// Whether it still runs, and decides for `caller` as a new one would.
    pub fn is_valid_for(&self, caller: &Caller) -> bool {
        let scope = self.scope();
        let (own, catalog) = (&scope.caller.identity, &scope.gateway.catalog);
        !self.listener.ended.is_cancelled()
            && own.groups == caller.identity.groups
            && catalog.class_of(own) == catalog.class_of(&caller.identity)
    }

    pub fn set_credential(&self, credential: Option<SecretSlice<u8>>) {
        *self.credential.lock() = credential;
    }

    pub fn set_log_level(&self, level: Option<Level>) {
        *self.listener.log_level.lock() = level;
    }

    pub fn has(&self, topic: &Topic) -> bool {
        self.topics.lock().contains_key(topic)
    }

    /// Subscribes, if policy allows it and the server agrees.
    pub async fn subscribe(&self, topic: Topic) -> Result<(), Failure> {
        let scope = self.scope();
        let mut observer = CallObserver::begin(&scope.gateway.sinks, Method::Subscribe);
        let outcome = self.try_subscribe(&scope, &topic, &mut observer).await;
        observer.end(&outcome);
        if !Arc::ptr_eq(&scope, &self.scope()) {
            Box::pin(self.migrate(&topic)).await;
        }
        match outcome {
            Ok(_) => Ok(()),
            Err(failure) => Err(scope.gateway.inspectors.inspect_failure(failure).await),
        }
    }

    async fn try_subscribe(
        &self,
        scope: &SubscriptionScope,
        topic: &Topic,
        observer: &mut CallObserver<'_>,
    ) -> CallResult {
        let SubscriptionScope { gateway, caller } = scope;
        let mut call = Call::plain(caller.clone(), Method::Subscribe, Object::new());
        if let Topic::Resource(uri) = topic {
            call.params.set("uri", Raw::of(uri));
        }
        observer.begin_audit(&call)?;
        let (route, original) = match topic {
            Topic::Resource(uri) if uri.len() > MAX_URI => {
                let message = format!("A subscribed URI may have at most {MAX_URI} bytes");
                return Err(Failure::invalid_params(message));
            }
            Topic::Resource(uri) => {
                let mut target = gateway.resolver.resolve_uri(caller, Raw::of(uri)).await?;
                let original = Topic::Resource(target.route.original_name.clone());
                // A subscription is counted once, and holds no permit while it lasts.
                drop(enforce(gateway, &mut call, &mut target, observer).await?);
                (target.route, original)
            }
            Topic::Task(id) => {
                let route = gateway.resolver.resolve_task(caller, Raw::of(id))?.route;
                (route.clone(), Topic::Task(route.original_name.clone()))
            }
        };
        observer.pause();
        let Some(server) = gateway.servers.get(route.server) else {
            return Err(Failure::invalid_params("Stored output never changes"));
        };
        let no_response = |error| Failure::no_response(server.name(), error);

        let (Topic::Resource(name) | Topic::Task(name)) = topic;
        let memory = scope.reserve(BASE_BYTES + URI_COPIES * name.len() as u64)?;
        let (principal, listener) = (&caller.principal, self.listener.clone());
        let subscription = server.subscribe(principal, original, listener).await;
        let subscription = subscription.map_err(no_response)?;
        let answer = subscription.answer();
        {
            // Register it before awaiting the answer, since the first update may follow at once.
            let mut topics = self.topics.lock();
            if topics.len() >= Subscriptions::MAX && !topics.contains_key(topic) {
                return Err(Subscriptions::too_many().into());
            }
            let active = ActiveSubscription {
                server: server.clone(),
                subscription,
                _memory: memory,
            };
            topics.insert(topic.clone(), active);
        }
        let answer = answer.await;
        if !matches!(answer, Ok(Ok(_))) {
            self.unsubscribe(topic);
        }
        if let Err(error) = answer.map_err(no_response)? {
            let error = gateway.inspectors.inspect_error(server.name(), error).await;
            return Err(Failure::Server(error));
        }
        Ok(Object::new())
    }

    /// Tells the client of the lists that changed after `since`, while it had no stream.
    pub fn catch_up(&self, since: SystemTime) {
        let hub = &self.scope().gateway.shared.hub;
        hub.catch_up(&self.listener, since);
    }

    /// Tells the client that a subscribed resource may have changed while updates were not
    /// received.
    pub fn assume_updated(&self, topic: &Topic) {
        if let Some(active) = self.topics.lock().get(topic)
            && let Topic::Resource(uri) = &active.subscription.topic
        {
            let params = Object::new().with("uri", Raw::of(uri));
            self.listener.post(Notification {
                server: active.server.id(),
                method: Method::ResourceUpdated,
                params,
            });
        }
    }

    pub fn unsubscribe(&self, topic: &Topic) {
        self.topics.lock().remove(topic);
    }

    /// The next notification, in the client's terms, unless the stream has ended.
    pub async fn next(&self) -> Option<(Method, Object)> {
        loop {
            let notification = tokio::select! {
                biased;
                () = self.listener.ended.cancelled() => {
                    self.topics.lock().clear();
                    return None;
                }
                notification = self.listener.next() => notification,
            };
            let method = notification.method;
            if notification.is_list_change() {
                return Some((method, notification.params));
            } else if let Some(params) = self.rewrite(notification).await {
                return Some((method, params));
            }
        }
    }

    async fn rewrite(&self, notification: Notification) -> Option<Object> {
        let (method, params) = (notification.method, notification.params);
        let scope = self.scope();
        let SubscriptionScope { gateway, caller } = &*scope;
        let view = || gateway.servers.view(caller);
        let server = gateway.servers.get(notification.server)?;
        let mut params = gateway
            .inspectors
            .inspect_notification(server.name(), method, params)
            .await?;
        meta::remove_from(&mut params, meta::SUBSCRIPTION_ID);
        match method {
            Method::ResourceUpdated => {
                let uri = params.string("uri")?.into_owned();
                // An update may name a part of the resource that the rules keep from this user.
                let route = view().new_route(ListKind::Resources, server.id(), &uri);
                if route.decision.decide(&caller.identity, None).effect != Effect::Allow {
                    return None;
                }
                if self.was_qualified(server.id(), &Topic::Resource(uri.clone()))? {
                    params.set("uri", Raw::of(&view().qualify(server.id(), &uri)));
                }
            }
            Method::TaskChanged | Method::TaskStatus => {
                if gateway.layout().runs_tasks_in_gateway(server.id()) {
                    return None;
                }
                params.get("taskId")?;
                let (rewriter, view) = (&gateway.rewriter, view());
                let rewritten = rewriter.rewrite_task(caller, server, &view, &mut params);
                Box::pin(rewritten).await.ok()?;
            }
            Method::Log if view().endpoint().only_server().is_none() => {
                let name = server.name();
                let logger = params
                    .string("logger")
                    .map_or(name.to_string(), |logger| format!("{name}/{logger}"));
                params.set("logger", Raw::of(&logger));
            }
            _ => {}
        }
        Some(params)
    }

    /// Whether the client subscribed under another spelling, or `None` if it has unsubscribed.
    fn was_qualified(&self, server: ServerId, updated: &Topic) -> Option<bool> {
        self.topics
            .lock()
            .iter()
            .find(|(_, one)| one.server.id() == server && one.subscription.topic.covers(updated))
            .map(|(requested, one)| *requested != one.subscription.topic)
    }
}
