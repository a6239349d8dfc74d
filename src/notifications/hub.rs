//! The open streams of all clients, and the notifications that belong to no call.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::SystemTime;

use itertools::Either;
use parking_lot::{Mutex, RwLock};
use prometheus::IntCounter;
use tokio_util::sync::CancellationToken;

use super::mailbox::{Mailbox, Priority};
use crate::catalog::ServerId;
use crate::identity::{Principal, User};
use crate::protocol::{Level, Method, Object};

const LIST_CHANGES: [Method; 3] = [
    Method::ToolsChanged,
    Method::PromptsChanged,
    Method::ResourcesChanged,
];

/// A notification from a server that belongs to no call.
#[derive(Clone, PartialEq)]
pub struct Notification {
    pub server: ServerId,
    pub method: Method,
    pub params: Object,
}

impl Notification {
    pub fn is_list_change(&self) -> bool {
        LIST_CHANGES.contains(&self.method)
    }
}

/// Who receives a broadcast.
#[derive(Clone, Copy)]
pub enum Audience<'a> {
    Everyone,
    Only(&'a Principal),
}

/// The queue of one long-lived client stream, and the filter on what it receives.
pub struct Listener {
    principal: Principal,
    /// The servers that it listens to.
    pub servers: Mutex<Vec<ServerId>>,
    /// The broadcast notifications that it takes. Subscriptions are delivered besides.
    methods: Vec<Method>,
    pub log_level: Mutex<Option<Level>>,
    /// Set when the stream is to end, so that its client opens another.
    pub ended: CancellationToken,
    mailbox: Mailbox<Notification>,
    dropped: IntCounter,
}

impl Listener {
    pub fn user(&self) -> &User {
        &self.principal.user
    }

    /// Queues a notification without applying the filter. If the queue is full, it is dropped and
    /// counted.
    pub fn post(&self, notification: Notification) {
        let priority = match notification.method {
            Method::Log => Priority::Low,
            _ => Priority::High,
        };
        // A change that is still queued need not be queued again.
        let is_change =
            notification.params.is_empty() || notification.method == Method::ResourceUpdated;
        let repeats = |queued: &Notification| {
            queued.method == notification.method && queued.params == notification.params
        };
        if is_change && self.mailbox.contains(repeats) {
            return;
        }
        let bytes = notification.params.size();
        let user = Some(self.user());
        if !self.mailbox.post(notification, bytes, priority, user) {
            self.dropped.inc();
        }
    }

    /// Queues a list change that no single server caused.
    pub fn post_list_change(&self, method: Method) {
        if self.methods.contains(&method) {
            self.post(Notification {
                server: ServerId(usize::MAX),
                method,
                params: Object::new(),
            });
        }
    }

    pub async fn next(&self) -> Notification {
        poll_fn(|cx| self.mailbox.poll_take(cx)).await
    }

    fn accepts(&self, notification: &Notification) -> bool {
        let (server, method) = (&notification.server, notification.method);
        self.methods.contains(&method)
            && self.servers.lock().contains(server)
            && (method != Method::Log
                || Level::admits(*self.log_level.lock(), &notification.params))
    }
}

/// The registry of listeners, through which notifications are broadcast.
pub struct Hub {
    /// By user, then by address.
    listeners: RwLock<HashMap<User, HashMap<usize, Arc<Listener>>>>,
    /// When each list last changed, for a user or for all.
    changed: Mutex<HashMap<(Option<User>, Method), SystemTime>>,
    dropped: IntCounter,
}

/// Keeps a listener in the hub until it is dropped.
#[derive(derive_more::Deref)]
pub struct ListenerGuard {
    hub: Arc<Hub>,
    #[deref]
    listener: Arc<Listener>,
}

impl Hub {
    pub fn new(dropped: IntCounter) -> Arc<Hub> {
        let hub = Hub {
            listeners: RwLock::default(),
            changed: Mutex::default(),
            dropped,
        };
        hub.assume_changed();
        Arc::new(hub)
    }

    /// Marks every list as changed now. A session without an open stream may have begun under
    /// another configuration, and is told when it opens one.
    pub fn assume_changed(&self) {
        let changes = LIST_CHANGES.map(|method| ((None, method), SystemTime::now()));
        *self.changed.lock() = changes.into();
    }

    pub fn assume_changed_for(&self, user: &User) {
        let changes = LIST_CHANGES.map(|method| ((Some(user.clone()), method), SystemTime::now()));
        self.changed.lock().extend(changes);
    }

    pub fn has_listener(&self, user: &str) -> bool {
        self.listeners.read().contains_key(user)
    }

    /// Ends the user's streams.
    pub fn end_streams_of(&self, user: &str) {
        let listeners = self.listeners.read();
        let theirs = listeners.get(user).into_iter().flat_map(HashMap::values);
        theirs.for_each(|listener| listener.ended.cancel());
    }

    pub fn register(
        self: &Arc<Hub>,
        principal: Principal,
        servers: Vec<ServerId>,
        methods: Vec<Method>,
    ) -> ListenerGuard {
        let listener = Arc::new(Listener {
            principal,
            servers: Mutex::new(servers),
            methods,
            log_level: Mutex::new(None),
            ended: CancellationToken::new(),
            mailbox: Mailbox::default(),
            dropped: self.dropped.clone(),
        });
        let mut listeners = self.listeners.write();
        let of_user = listeners.entry(listener.user().clone()).or_default();
        of_user.insert(Arc::as_ptr(&listener).addr(), listener.clone());
        ListenerGuard {
            hub: self.clone(),
            listener,
        }
    }

    /// The users who have a stream open on this replica.
    pub fn users(&self) -> Vec<User> {
        self.listeners.read().keys().cloned().collect()
    }

    /// Tells a new listener of the lists that have changed since `since`.
    pub fn catch_up(&self, listener: &Listener, since: SystemTime) {
        let changed = self.changed.lock();
        for method in LIST_CHANGES {
            let times =
                [None, Some(listener.user().clone())].map(|user| changed.get(&(user, method)));
            if times.into_iter().flatten().any(|at| *at > since) {
                listener.post_list_change(method);
            }
        }
    }

    /// Posts a notification to each listener in the audience that accepts it.
    pub fn broadcast(&self, audience: Audience, notification: &Notification) {
        let owner = match audience {
            Audience::Everyone => None,
            Audience::Only(owner) => Some(owner),
        };
        if notification.is_list_change() {
            let list = (owner.map(|owner| owner.user.clone()), notification.method);
            self.changed.lock().insert(list, SystemTime::now());
        }
        let listeners = self.listeners.read();
        let users = match owner {
            None => Either::Left(listeners.values()),
            Some(owner) => Either::Right(listeners.get(&owner.user).into_iter()),
        };
        for listener in users.flat_map(HashMap::values) {
            let is_addressed = owner.is_none_or(|owner| owner.includes(&listener.principal));
            if is_addressed && listener.accepts(notification) {
                listener.post(notification.clone());
            }
        }
    }
}

impl Drop for ListenerGuard {
    fn drop(&mut self) {
        let mut listeners = self.hub.listeners.write();
        let user = &self.listener.principal.user;
        if let Some(of_user) = listeners.get_mut(user) {
            of_user.remove(&Arc::as_ptr(&self.listener).addr());
            if of_user.is_empty() {
                listeners.remove(user);
            }
        }
    }
}
