//! What a client's long stream is to hear: list changes, and the topics that it subscribed to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::failure::Refusal;
use super::record::Record;
use super::resolve::Target;
use super::{Call, Caller, Failure, Gateway};
use crate::catalog::{List, ServerId};
use crate::config::HookPoint;
use crate::notices::{Channel, Notice, Registration, Wants};
use crate::outbound::{Subscription, Topic};
use crate::policy::Effect;
use crate::protocol::{Level, Method, Object, Raw, RpcError, meta};

const MAX_URI: usize = 8 * 1024;

pub struct Watch {
    gateway: Arc<Gateway>,
    caller: Caller,
    registration: Registration,
    /// By the topic as the client names it.
    subscriptions: Mutex<HashMap<Topic, (ServerId, Subscription)>>,
}

impl Gateway {
    /// Starts to collect the broadcast notifications among `methods`.
    pub fn watch(self: &Arc<Self>, caller: Caller, methods: Vec<Method>) -> Watch {
        let servers = self.view(&caller).servers().to_vec();
        let registration = self
            .services
            .hub
            .register(caller.who.clone(), servers, methods);
        Watch {
            gateway: self.clone(),
            caller,
            registration,
            subscriptions: Mutex::default(),
        }
    }
}

impl Watch {
    pub const MAX_SUBSCRIPTIONS: usize = 256;

    pub fn too_many() -> RpcError {
        RpcError::invalid_params(format!(
            "A client may have at most {} subscriptions",
            Watch::MAX_SUBSCRIPTIONS
        ))
    }

    pub fn set_log_level(&self, level: Option<Level>) {
        *self.registration.listener.log_level.lock() = level;
    }

    pub fn has(&self, topic: &Topic) -> bool {
        self.subscriptions.lock().contains_key(topic)
    }

    /// Subscribes, if policy allows it and the server agrees.
    pub async fn subscribe(&self, topic: Topic) -> Result<(), Failure> {
        let mut record = Record::begin(&self.gateway, Method::Subscribe);
        let outcome = self
            .try_subscribe(topic, &mut record)
            .await
            .map(|()| Object::new());
        record.end(&outcome);
        outcome.map(drop)
    }

    async fn try_subscribe(&self, topic: Topic, record: &mut Record<'_>) -> Result<(), Failure> {
        let (gateway, caller) = (&self.gateway, &self.caller);
        let params = match &topic {
            Topic::Resource(uri) => Object::new().with("uri", Raw::of(uri)),
            Topic::Task(_) => Object::new(),
        };
        record.audit(caller, &params, &Object::new())?;
        let (target, original) = self.resolve(&topic).await?;
        if matches!(topic, Topic::Resource(_)) {
            let params = Object::new().with("uri", target.route.quoted.clone());
            let channel = Channel::new(Wants::default());
            let mut call = Call {
                caller: caller.clone(),
                method: Method::Subscribe,
                params,
                meta: Object::new(),
                mirrored: None,
                channel,
            };
            drop(gateway.admit(&call, &target, record)?);
            if gateway.judge(&call, &target, record).await?.effect == Effect::Ask {
                return Err(Refusal::cannot_ask().into());
            }
            gateway.hook_call(&mut call, &target, record).await?;
            drop(gateway.charge(&call, &target, record)?);
        }
        record.pause();
        let server = gateway.servers.get(target.route.server);
        let server =
            server.ok_or_else(|| RpcError::invalid_params("Stored output never changes"))?;
        let unanswered = |fault| Failure::Unanswered {
            server: server.name().clone(),
            fault,
        };

        let listener = self.registration.listener.clone();
        let subscription = server
            .subscribe(&caller.who, original, listener)
            .await
            .map_err(unanswered)?;
        let answer = subscription.answer();
        {
            // In place before the answer, on whose heels the first update may come.
            let mut subscriptions = self.subscriptions.lock();
            if subscriptions.len() >= Watch::MAX_SUBSCRIPTIONS
                && !subscriptions.contains_key(&topic)
            {
                return Err(Watch::too_many().into());
            }
            subscriptions.insert(topic.clone(), (server.id(), subscription));
        }
        let answer = answer
            .await
            .map_err(unanswered)
            .and_then(|outcome| outcome.map_err(Failure::Server));
        answer.map(drop).inspect_err(|_| self.unsubscribe(&topic))
    }

    /// Tells of the lists that changed after `since`, when nobody was here to collect that.
    pub fn catch_up(&self, since: SystemTime) {
        self.gateway
            .services
            .hub
            .catch_up(&self.registration.listener, since);
    }

    /// Says that a subscribed resource may have changed unheard.
    pub fn assume_updated(&self, topic: &Topic) {
        if let Some((
            server,
            Subscription {
                topic: Topic::Resource(uri),
                ..
            },
        )) = self.subscriptions.lock().get(topic)
        {
            let params = Object::new().with("uri", Raw::of(uri));
            self.registration.listener.post(Notice {
                server: *server,
                method: Method::ResourceUpdated,
                params,
            });
        }
    }

    async fn resolve(&self, topic: &Topic) -> Result<(Target, Topic), Failure> {
        let (target, kind): (_, fn(String) -> Topic) = match topic {
            Topic::Resource(uri) if uri.len() > MAX_URI => {
                return Err(RpcError::invalid_params(format!(
                    "A subscribed URI may have at most {MAX_URI} bytes"
                ))
                .into());
            }
            Topic::Resource(uri) => (
                self.gateway.resolve_uri(&self.caller, Raw::of(uri)).await?,
                Topic::Resource,
            ),
            Topic::Task(id) => (
                self.gateway.resolve_task(&self.caller, Raw::of(id))?,
                Topic::Task,
            ),
        };
        let original = kind(target.route.original.clone());
        Ok((target, original))
    }

    pub fn unsubscribe(&self, topic: &Topic) {
        self.subscriptions.lock().remove(topic);
    }

    /// The next notification, in the client's terms.
    pub async fn next(&self) -> (Method, Object) {
        loop {
            let notice = self.registration.listener.next().await;
            let method = notice.method;
            if let Some(params) = self.present(notice).await {
                return (method, params);
            }
        }
    }

    async fn present(
        &self,
        Notice {
            server,
            method,
            mut params,
        }: Notice,
    ) -> Option<Object> {
        let (gateway, caller) = (&self.gateway, &self.caller);
        let view = || gateway.view(caller);
        let server = gateway.servers.get(server)?;
        meta::remove_from(&mut params, meta::SUBSCRIPTION_ID);
        match method {
            Method::ResourceUpdated => {
                let uri = params.string("uri")?.into_owned();
                // An update may name a part of the resource that the rules keep from this user.
                let route = view().new_route(List::Resources, server.id(), &uri);
                (route.ruling.decide(&caller.identity, None).effect == Effect::Allow)
                    .then_some(())?;
                if self.was_qualified(server.id(), &Topic::Resource(uri.clone()))? {
                    params.set("uri", Raw::of(&view().qualify(server.id(), &uri)));
                }
            }
            Method::TaskChanged | Method::TaskStatus
                if gateway.layout().keeps_tasks(server.id()) =>
            {
                return None;
            }
            Method::Log if gateway.hooks.reaches(HookPoint::Result, server.name()) => return None,
            Method::TaskChanged | Method::TaskStatus => {
                Box::pin(gateway.present_task(caller, server, &view(), &mut params))
                    .await
                    .ok()?;
            }
            Method::Log if gateway.is_merged(caller.endpoint) => {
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
        let subscriptions = self.subscriptions.lock();
        let mut covering = subscriptions
            .iter()
            .filter(|(_, (of, held))| *of == server && held.topic.covers(updated));
        covering
            .next()
            .map(|(as_asked, (_, held))| *as_asked != held.topic)
    }
}
