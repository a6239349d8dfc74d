//! Keeping a topic subscribed at a server of either era, through reconnects, while anyone wants it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Instance, InstanceLease};
use crate::notifications::{Listener, Notification};
use crate::outbound::backoff::ReopenBackoff;
use crate::outbound::context::{Topic, TopicState};
use crate::outbound::error::{UpstreamError, UpstreamResult};
use crate::outbound::request::UpstreamRequest;
use crate::outbound::session::subscribe;
use crate::protocol::{Era, Method, Object, Raw, RpcError, code};

const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Delivers a topic's notifications to a listener until it is dropped.
pub struct Subscription {
    pub topic: Topic,
    instance: InstanceLease,
    listener: Arc<Listener>,
    state: Arc<TopicState>,
}

impl Subscription {
    /// Adds the listener to a topic. A topic's first listener starts the task that subscribes.
    pub(in crate::outbound) fn new(
        instance: InstanceLease,
        topic: Topic,
        listener: Arc<Listener>,
    ) -> Result<Subscription, UpstreamError> {
        let (state, is_new) = instance.context.topics.join(&topic, listener.clone())?;
        if is_new {
            let task = SubscriptionTask {
                instance: Arc::clone(&instance),
                topic: topic.clone(),
                state: state.clone(),
            };
            tokio::spawn(task.run());
        }
        Ok(Subscription {
            topic,
            instance,
            listener,
            state,
        })
    }

    /// Waits for the server's answer to the subscription request.
    pub fn answer(&self) -> impl Future<Output = UpstreamResult> + use<> {
        let mut answer = self.state.answer.subscribe();
        async move {
            let answered = async { answer.wait_for(Option::is_some).await.ok()?.clone() };
            let answer = timeout(SUBSCRIBE_TIMEOUT, answered).await.ok().flatten();
            let cause = "it did not confirm the subscription";
            answer.unwrap_or_else(|| Err(UpstreamError::not_sent(cause)))
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let topics = &self.instance.context.topics;
        topics.leave(&self.topic, &self.listener);
    }
}

/// Keeps one topic subscribed at the server, and unsubscribes when its last listener has left.
struct SubscriptionTask {
    instance: Arc<Instance>,
    topic: Topic,
    state: Arc<TopicState>,
}

impl SubscriptionTask {
    async fn run(self) {
        loop {
            tokio::select! {
                () = self.state.no_listeners.notified() => {}
                () = self.instance.context.stop.cancelled() => return,
                never = self.keep_subscribed() => match never {},
            }
            if let Some(link) = self.instance.current_link()
                && link.connection.era() == Era::Legacy
            {
                let params = self.params();
                let request = UpstreamRequest::internal(Method::Unsubscribe, &params);
                let _ = link.request(request, None, SUBSCRIBE_TIMEOUT).await;
            }
            if self.instance.context.topics.remove_if_unused(&self.topic) {
                return;
            }
        }
    }

    async fn keep_subscribed(&self) -> Infallible {
        let (mut reopen, mut has_gap) = (ReopenBackoff::default(), false);
        loop {
            let began = Instant::now();
            let mut was_subscribed = false;
            let mut on_subscribed = || {
                was_subscribed = true;
                self.state.answer.send_replace(Some(Ok(Ok(Object::new()))));
                if has_gap {
                    self.announce_possible_change();
                }
            };
            let mut ended = self.subscribe_once(&mut on_subscribed).await;
            // The client waits for this first answer, which an expired session should not spoil.
            let is_awaited = self.state.answer.borrow().is_none();
            if is_awaited && ended.as_ref().is_err_and(UpstreamError::allows_retry) {
                ended = self.subscribe_once(&mut on_subscribed).await;
            }
            if !was_subscribed {
                let server = self.instance.server();
                let cause = match &ended {
                    Ok(Ok(_)) => None,
                    Ok(Err(error)) => Some(server.masked_excerpt(&error.to_string())),
                    Err(error) => Some(error.cause.clone()),
                };
                let server = &*server.name;
                tracing::info!(server, cause, "a subscription is not in force");
                let refusal = ended.map(|outcome| outcome.and(Err(unsupported())));
                self.state.answer.send_replace(Some(refusal));
            }
            has_gap = true;
            reopen.wait(began, None).await;
        }
    }

    /// Subscribes, calls `on_subscribed`, and returns when the subscription has lapsed.
    async fn subscribe_once(&self, mut on_subscribed: impl FnMut()) -> UpstreamResult {
        let link = self.instance.link().await?;
        let capabilities = link.description.capabilities;
        let (is_offered, filter, name) = match &self.topic {
            Topic::Resource(uri) => (capabilities.subscribe, "resourceSubscriptions", uri),
            Topic::Task(id) => (capabilities.modern_tasks, "taskIds", id),
        };
        if self.instance.context.owner.get().is_none() && !link.is_shared() {
            let cause = "it has changed era, and must be subscribed to anew";
            return Err(UpstreamError::not_sent(cause));
        } else if link.connection.era() == Era::Legacy {
            // Some legacy servers take subscriptions without declaring them.
            let params = self.params();
            let request = UpstreamRequest::internal(Method::Subscribe, &params);
            let outcome = self.instance.request(&link, request).await?;
            if outcome.is_ok() {
                on_subscribed();
                return Err(link.connection.until_failed().await);
            }
            return Ok(outcome);
        } else if !is_offered {
            return Ok(Err(unsupported()));
        }
        let wanted = Object::new().with(filter, Raw::of(&[name])).to_raw();
        let refused = tokio::sync::Notify::new();
        let acknowledged = |accepted: &Object| {
            let names = accepted.get(filter).and_then(Raw::items);
            if names.is_some_and(|names| !names.is_empty()) {
                on_subscribed()
            } else {
                refused.notify_one()
            }
        };
        tokio::select! {
            ended = subscribe(&link.connection, wanted, acknowledged) => ended,
            error = link.connection.until_failed() => Err(error),
            () = refused.notified() => Ok(Err(unsupported())),
        }
    }

    fn params(&self) -> Object {
        let (Topic::Resource(name) | Topic::Task(name)) = &self.topic;
        Object::new().with("uri", Raw::of(name))
    }

    /// Sends listeners an update after a gap in the subscription. One may have been missed, and a
    /// needless one only costs a read.
    fn announce_possible_change(&self) {
        if matches!(self.topic, Topic::Resource(_)) {
            let notification = Notification {
                server: self.instance.server().id,
                method: Method::ResourceUpdated,
                params: self.params(),
            };
            let topics = &self.instance.context.topics;
            topics.post(&self.topic, &notification);
        }
    }
}

fn unsupported() -> RpcError {
    let message = "The server does not offer this subscription.";
    RpcError::new(code::METHOD_NOT_FOUND, message)
}
