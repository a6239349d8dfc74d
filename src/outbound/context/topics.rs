//! The listeners that have subscribed to resources and tasks on one instance.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::notifications::{Listener, Notification};
use crate::outbound::error::{UpstreamError, UpstreamResult};
use crate::protocol::{Method, Object};

const MAX_TOPICS: usize = 4096;
const MAX_TOPICS_PER_USER: usize = 512;

/// What can be subscribed to: a resource by its URI, or a task by its id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Resource(String),
    Task(String),
}

impl Topic {
    pub fn of_notification(method: Method, params: &Object) -> Option<Topic> {
        match method {
            Method::ResourceUpdated => Some(Topic::Resource(params.string("uri")?.into())),
            _ => Some(Topic::Task(params.string("taskId")?.into())),
        }
    }

    /// Whether a subscription to this topic receives updates of `other`. An update may name a part
    /// of the resource that was subscribed to.
    pub fn covers(&self, other: &Topic) -> bool {
        match (self, other) {
            (Topic::Resource(whole), Topic::Resource(part)) => {
                part.strip_prefix(whole).is_some_and(|rest| {
                    rest.is_empty() || whole.ends_with('/') || rest.starts_with(['/', '#', '?'])
                })
            }
            _ => self == other,
        }
    }
}

/// One instance's topics, each with its listeners.
#[derive(Default)]
pub struct Topics(Mutex<HashMap<Topic, Subscribers>>);

#[derive(Default)]
struct Subscribers {
    listeners: Vec<Arc<Listener>>,
    state: Arc<TopicState>,
}

/// What a topic's subscribers share with the task that keeps it subscribed at the server.
#[derive(Default)]
pub struct TopicState {
    /// The server's latest answer to the subscription request.
    pub answer: watch::Sender<Option<UpstreamResult>>,
    pub no_listeners: Notify,
}

impl Topics {
    /// Adds a listener. Also returns whether the topic is new, and so needs a task that subscribes
    /// to it.
    pub fn join(
        &self,
        topic: &Topic,
        listener: Arc<Listener>,
    ) -> Result<(Arc<TopicState>, bool), UpstreamError> {
        let mut topics = self.0.lock();
        let is_new = !topics.contains_key(topic);
        let is_users = |other: &Arc<Listener>| other.user() == listener.user();
        let of_user = (topics.values()).filter(|topic| topic.listeners.iter().any(is_users));
        if is_new && (topics.len() >= MAX_TOPICS || of_user.count() >= MAX_TOPICS_PER_USER) {
            let limits = format!("{MAX_TOPICS}, or {MAX_TOPICS_PER_USER} for one user");
            let cause = format!("it is at its limit of subscriptions: {limits}");
            return Err(UpstreamError::not_sent(cause));
        }
        let subscribers = topics.entry(topic.clone()).or_default();
        subscribers.listeners.push(listener);
        Ok((subscribers.state.clone(), is_new))
    }

    pub fn leave(&self, topic: &Topic, listener: &Arc<Listener>) {
        let mut topics = self.0.lock();
        let Some(Subscribers { listeners, state }) = topics.get_mut(topic) else {
            return;
        };
        if let Some(index) = listeners.iter().position(|one| Arc::ptr_eq(one, listener)) {
            listeners.swap_remove(index);
        }
        if listeners.is_empty() {
            // Whoever joins next waits for a fresh answer.
            state.answer.send_replace(None);
            state.no_listeners.notify_one();
        }
    }

    /// Removes the topic unless a listener has joined meanwhile, and returns whether it is gone.
    pub fn remove_if_unused(&self, topic: &Topic) -> bool {
        let mut topics = self.0.lock();
        let is_unused = topics.get(topic).is_none_or(|one| one.listeners.is_empty());
        if is_unused {
            topics.remove(topic);
        }
        is_unused
    }

    pub fn post(&self, about: &Topic, notification: &Notification) {
        let topics = self.0.lock();
        let covering = topics.iter().filter(|(topic, _)| topic.covers(about));
        for listener in covering.flat_map(|(_, topic)| &topic.listeners) {
            listener.post(notification.clone());
        }
    }
}
