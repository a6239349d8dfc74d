//! Sends a request to a user's home, to one replica, or to all. A request that may have been served
//! is sent again only if its `ForwardRetry` allows that.

use std::time::Duration;

use futures_util::future::join_all;
use http::Response;
use hyper::body::Incoming;
use tokio::time::{Instant, sleep, timeout};

use super::link::ForwardOutcome;
use super::wire::ReplicaRequest;
use super::{Cluster, HEARTBEAT, Home, LEASE, Member, ReplicaId};
use crate::identity::User;

/// How many tries are made without a delay. These are enough to follow a user who has just moved.
const IMMEDIATE_TRIES: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// How a request to a user's home is retried, from the least cautious to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ForwardRetry {
    /// The request is idempotent and any replica can serve it, if less well, so it does not wait
    /// for a lease to expire.
    Briefly,
    /// The request is idempotent, and is retried until an unreachable home's lease has expired.
    UntilFailover,
    /// The request must not run twice, so it is retried only while it is known not to have been
    /// served.
    OnlyIfUnsent,
}

impl Cluster {
    /// Sends a request to the user's home. If that is unreachable, retries as `retry` allows.
    pub async fn send_to_home(
        &self,
        user: &User,
        retry: ForwardRetry,
        make: impl Fn() -> ReplicaRequest,
    ) -> ForwardOutcome {
        let deadline = Instant::now() + LEASE + HEARTBEAT * 2;
        let mut found = self.find(user).await;
        for tries in 1.. {
            let home = match found {
                Ok(Home::Here) => return ForwardOutcome::NotSent,
                Ok(Home::There(home)) => home,
                Err(_) => break,
            };
            match self.send_counted(home, make()).await {
                ForwardOutcome::NotSent => {}
                ForwardOutcome::MaybeRan(_) if retry != ForwardRetry::OnlyIfUnsent => {}
                outcome => return outcome,
            }
            if tries >= IMMEDIATE_TRIES {
                if retry == ForwardRetry::Briefly || Instant::now() > deadline {
                    break;
                }
                sleep(RETRY_DELAY).await;
            }
            found = self.find_uncached(user).await;
        }
        if retry == ForwardRetry::UntilFailover {
            self.record_displaced(user);
        }
        ForwardOutcome::NotSent
    }

    pub async fn send_to_replica(&self, id: ReplicaId, request: ReplicaRequest) -> ForwardOutcome {
        let among = |members: Vec<Member>| members.into_iter().find(|member| member.id == id);
        let member = match among(self.membership.others()) {
            None => among(self.membership.refreshed_others().await),
            known => known,
        };
        match member {
            Some(member) => self.send_counted(member, request).await,
            None => ForwardOutcome::NotSent,
        }
    }

    /// Sends a request to every other replica, and returns the responses of those that accepted it
    /// in time.
    pub async fn send_to_all(
        &self,
        make: impl Fn() -> ReplicaRequest,
    ) -> Vec<(Member, Response<Incoming>)> {
        let send =
            async |member| match timeout(HEARTBEAT * 2, self.links.send(member, make())).await {
                Ok(ForwardOutcome::Answered(response)) => Some((member, response)),
                _ => None,
            };
        let others = self.membership.refreshed_others().await;
        let answers = join_all(others.into_iter().map(send)).await;
        answers.into_iter().flatten().collect()
    }

    async fn send_counted(&self, to: Member, request: ReplicaRequest) -> ForwardOutcome {
        let mut outcome = self.links.send(to, request).await;
        match &mut outcome {
            ForwardOutcome::NotSent => {}
            ForwardOutcome::Answered(_) => self.metrics.answered.inc(),
            ForwardOutcome::MaybeRan(cause) => *cause = self.record_lost_request(cause),
        }
        outcome
    }

    /// Counts and logs a request whose replica stopped answering. Returns the cause for its client.
    pub fn record_lost_request(&self, cause: &str) -> String {
        self.metrics.lost.inc();
        tracing::warn!(cause, "a replica was lost in the middle of a request");
        "the gateway's replica that was running it stopped answering".into()
    }
}
