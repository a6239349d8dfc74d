//! A server's instances and metrics, as an operator sees them. Nothing here starts an instance.

use std::sync::Arc;

use super::Server;
use super::status::ServerState;
use crate::identity::Principal;
use crate::outbound::instance::{Instance, InstanceState};

/// The state of one instance, for the admin API.
pub struct InstanceReport {
    /// `None` while it is shared, or has yet to go to a user.
    pub owner: Option<Principal>,
    pub state: ServerState,
    pub cause: String,
    /// The last lines of its latest process, with secrets masked.
    pub stderr: Vec<String>,
}

impl Server {
    pub fn instance_count(&self) -> usize {
        self.pool.lock().count()
    }

    /// Sets its gauges. Only the version in force is asked, since all versions share one name.
    pub fn report_metrics(&self) {
        let (name, metrics, state) = (&**self.name(), self.context.metrics(), self.state());
        for each in ServerState::ALL {
            let labels = [name, each.as_str()];
            let gauge = metrics.server_state.with_label_values(&labels);
            gauge.set(i64::from(each == state));
        }
        let baseline = self.context.baseline();
        let (tools, withheld) = baseline
            .filter(|listing| !listing.is_sign_in)
            .map(|listing| (listing.tool_count(), listing.withheld.len()))
            .unwrap_or_default();
        let needs_sign_in = self.lifecycle.needs_sign_in();
        for (gauges, value) in [
            (&metrics.server_instances, self.instance_count()),
            (&metrics.server_tools, tools),
            (&metrics.server_withheld, withheld),
            (&metrics.server_sign_in, needs_sign_in.into()),
        ] {
            gauges.with_label_values(&[name]).set(value as i64);
        }
    }

    pub fn report_instances(&self) -> Vec<InstanceReport> {
        let report = |instance: Arc<Instance>| {
            let (state, cause) = state_of(&instance);
            let tail = instance.context.stderr.lock().clone();
            InstanceReport {
                owner: instance.context.owner.get().cloned(),
                state,
                cause,
                stderr: tail.lines(self.context.mask()),
            }
        };
        let instances = self.pool.lock().all();
        instances.into_iter().map(report).collect()
    }

    /// The state of the instance that `caller` would call, or the server's if there is none yet.
    pub async fn state_for(&self, caller: &Principal) -> (ServerState, String) {
        let (credentials, own) = (self.credentials(), self.selector.own_instance(caller));
        if credentials.is_required() && self.may_start() {
            let bearer = match credentials.cached_bearer(&caller.user) {
                Some(cached) => Ok(cached),
                // The credential is not cached, since that would change what their next request
                // does.
                None => credentials.read(&caller.user).await,
            };
            match bearer {
                Err(error) => return (ServerState::Failed, format!("the store failed: {error}")),
                Ok(None) => {
                    let cause = "this user has not connected their account there";
                    return (ServerState::NeedsAuth, cause.into());
                }
                Ok(Some(_)) if own.is_none() => {
                    let cause = "this user has connected, and it starts at their next call";
                    return (ServerState::Connected, cause.into());
                }
                Ok(Some(_)) => {}
            }
        }
        own.map_or_else(|| (self.state(), self.cause()), |own| state_of(&own))
    }
}

fn state_of(instance: &Instance) -> (ServerState, String) {
    match &*instance.state.borrow() {
        InstanceState::Connecting => (ServerState::Pending, "it is starting".into()),
        InstanceState::Ready(link) => (ServerState::Connected, link.connected_cause()),
        InstanceState::Down { error, .. } => (ServerState::after(error), error.cause.clone()),
    }
}
