//! Which replica is each user's home. The store holds a claim for each user, which is valid while
//! the replica that it names is in service.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::link::ForwardOutcome;
use super::membership::MemberStage;
use super::wire::{HOME_OF_PATH, IN_SERVICE_PATH, request};
use super::{CLAIM_LIFETIME, Cluster, HEARTBEAT, Member, with_timeout};
use crate::identity::{Principal, User, owner};
use crate::state::{Space, digest};

/// How long the store remembers that a user's instance held state. Sessions are far more numerous,
/// so theirs are kept for less.
const USER_STATE_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const SESSION_STATE_LIFETIME: Duration = Duration::from_secs(24 * 3600);
pub const INSTANCE_RECORD_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_TRIES: usize = 16;
const CONCURRENT_RENEWALS: usize = 128;

/// What this replica knows of users' homes.
#[derive(Default)]
pub struct Homes {
    /// The users whose home is here, each with whether they have called since the claims were last
    /// renewed.
    local: Mutex<HashMap<User, (Arc<HomeLease>, bool)>>,
    /// Where other users were last found. A stale entry costs one misdirected request.
    remote: Mutex<HashMap<User, Member>>,
    /// The users whose streams were opened here because their home could not be found or reached.
    displaced: Mutex<HashSet<User>>,
}

/// Keeps this replica a user's home for as long as one of their instances holds it.
#[derive(Default)]
pub struct HomeLease {
    /// Cancelled if another replica has taken the user.
    pub lost: CancellationToken,
}

pub enum Home {
    Here,
    There(Member),
}

/// The stored record of a user's home.
#[derive(Serialize, Deserialize)]
struct HomeClaim {
    member: Member,
    /// Differs at each write, so that of a renewal and a takeover only one succeeds.
    nonce: u32,
}

impl Cluster {
    pub(super) fn user_count(&self) -> usize {
        self.homes.local.lock().len()
    }

    /// Whether this replica is known to be the user's home, without asking anyone.
    pub fn is_home_of(&self, user: &str) -> bool {
        !self.left.is_cancelled() && self.membership.is_fresh() && self.home_lease(user).is_some()
    }

    /// Returns the user's lease if their home is here, and marks them as active.
    pub fn home_lease(&self, user: &str) -> Option<Arc<HomeLease>> {
        let mut local = self.homes.local.lock();
        let (lease, has_called) = local.get_mut(user)?;
        *has_called = true;
        Some(lease.clone())
    }

    /// Checks that an instance of the user's may run here. The error is a clause that says why not.
    pub async fn admit(&self, user: &User) -> Result<(), String> {
        // The calls that were under way when it left still finish here.
        if self.left.is_cancelled() && self.home_lease(user).is_some() {
            return Ok(());
        }
        match self.find(user).await {
            Ok(Home::Here) => Ok(()),
            Ok(Home::There(Member { address, .. })) => Err(format!(
                "your instance of it belongs on the gateway's replica at {address}, which the call did not reach; try again"
            )),
            Err(cause) => {
                tracing::debug!(cause, "no lease can be had");
                Err("your instance of it needs a lease, and the gateway's store (Redis) is unreachable; try again later".into())
            }
        }
    }

    /// Returns the user's home, which becomes this replica if they had none.
    pub async fn find(&self, user: &User) -> Result<Home, String> {
        if self.is_home_of(user) {
            return Ok(Home::Here);
        }
        let known = self.homes.remote.lock().get(user).copied();
        match known.filter(|home| self.membership.is_serving(home.id)) {
            Some(home) => Ok(Home::There(home)),
            None => self.find_uncached(user).await,
        }
    }

    /// Like `find`, but ignores where the user was last found.
    pub async fn find_uncached(&self, user: &User) -> Result<Home, String> {
        self.homes.remote.lock().remove(user);
        self.membership.until_fresh().await;
        let found = if self.left.is_cancelled() {
            self.successor(user).await
        } else {
            self.claim(user).await
        };
        let found = match found {
            Err(cause) => Some(self.ask_replicas(user).await.ok_or(cause)?),
            Ok(found) => found,
        };
        let Some(home) = found else {
            let mut local = self.homes.local.lock();
            local.entry(user.clone()).or_default().1 = true;
            self.metrics.home_users.set(local.len() as i64);
            return Ok(Home::Here);
        };
        self.homes.remote.lock().insert(user.clone(), home);
        Ok(Home::There(home))
    }

    /// Makes this replica the user's home, or returns the replica that already is.
    async fn claim(&self, user: &User) -> Result<Option<Member>, String> {
        let membership = &self.membership;
        if membership.has_just_lapsed()
            && !self.is_home_of(user)
            && let Some(home) = self.ask_replicas(user).await
        {
            return Ok(Some(home));
        }
        for _ in 0..MAX_TRIES {
            if self.is_home_of(user) {
                return Ok(None);
            }
            let inserted = membership.query_store(self.insert_claim(user)).await?;
            let Some((stored, holder)) = inserted else {
                return Ok(None);
            };
            if let Some(holder) = holder
                && self.is_in_service(holder).await?
            {
                return Ok(Some(holder));
            } else if membership.query_store(self.replace(user, stored)).await? {
                // What their instances on the old home listed is gone.
                if holder.is_some() {
                    self.hub.assume_changed_for(user);
                }
                return Ok(None);
            }
        }
        Err("the lease keeps changing hands".into())
    }

    /// Returns the user's home, or a replica that can become it. A replica that has left uses this
    /// instead of `claim`.
    async fn successor(&self, user: &User) -> Result<Option<Member>, String> {
        let stored = self.store.get(Space::Homes, owner(user));
        let stored = self.membership.query_store(stored).await?;
        if let Some(holder) = stored.and_then(|stored| self.other_holder(&stored))
            && self.is_in_service(holder).await?
        {
            return Ok(Some(holder));
        }
        let mut serving = self.membership.refreshed_others().await;
        serving.retain(|other| self.membership.is_serving(other.id));
        Ok(fastrand::choice(serving))
    }

    /// Whether a replica still keeps its users. One without a record is asked directly, since every
    /// record expires while the store is unreachable.
    async fn is_in_service(&self, member: Member) -> Result<bool, String> {
        if let Some(stage) = self.membership.stored_stage(member.id).await? {
            return Ok(stage == MemberStage::Serving);
        }
        let probe = request(IN_SERVICE_PATH, Bytes::new());
        let sent = timeout(HEARTBEAT, self.links.send(member, probe)).await;
        Ok(matches!(sent, Ok(ForwardOutcome::Answered(_))))
    }

    /// Asks every other replica whether it is the user's home, for when the store cannot say.
    async fn ask_replicas(&self, user: &User) -> Option<Member> {
        let path = format!("{HOME_OF_PATH}{}", hex::encode(user.as_bytes()));
        let agreed = self.send_to_all(|| request(&path, Bytes::new())).await;
        agreed.first().map(|(member, _)| *member)
    }

    /// Writes a claim unless one exists. If one does, returns it, with its holder if that is
    /// another replica.
    async fn insert_claim(&self, user: &str) -> StoreResult<Option<(Vec<u8>, Option<Member>)>> {
        let own = self.new_claim();
        let (store, key) = (&self.store, owner(user));
        let stored = store.insert(Space::Homes, key, own.clone(), CLAIM_LIFETIME);
        let stored = stored.await?;
        let holder = self.other_holder(&stored);
        Ok((stored != own).then_some((stored, holder)))
    }

    async fn replace(&self, user: &str, stored: Vec<u8>) -> StoreResult<bool> {
        let own = Some((self.new_claim(), CLAIM_LIFETIME));
        let replaced = self.store.replace(Space::Homes, owner(user), stored, own);
        replaced.await
    }

    fn new_claim(&self) -> Vec<u8> {
        let (member, nonce) = (self.me, fastrand::u32(..));
        serde_json::to_vec(&HomeClaim { member, nonce }).unwrap_or_default()
    }

    fn other_holder(&self, stored: &[u8]) -> Option<Member> {
        let claim: HomeClaim = serde_json::from_slice(stored).ok()?;
        Some(claim.member).filter(|member| *member != self.me)
    }

    /// Releases the users who have nothing here, renews the claims on the rest, and evicts those
    /// whom another replica has taken.
    pub(super) async fn renew_claims(&self) -> Result<(), String> {
        if self.left.is_cancelled() {
            return Ok(());
        }
        self.homes.remote.lock().clear();
        let users: Vec<_> = {
            let mut local = self.homes.local.lock();
            local.retain(|user, (lease, has_called)| {
                std::mem::take(has_called)
                    || Arc::strong_count(lease) > 1
                    || self.hub.has_listener(user)
            });
            local.keys().cloned().collect()
        };
        let renewals = stream::iter(users).map(Ok);
        renewals
            .try_for_each_concurrent(CONCURRENT_RENEWALS, |user| self.renew_claim(user))
            .await?;
        self.metrics.home_users.set(self.user_count() as i64);
        Ok(())
    }

    async fn renew_claim(&self, user: User) -> Result<(), String> {
        for _ in 0..MAX_TRIES {
            let Some((stored, holder)) = with_timeout(self.insert_claim(&user)).await? else {
                return Ok(());
            };
            if holder.is_some() {
                break;
            } else if with_timeout(self.replace(&user, stored)).await? {
                return Ok(());
            }
        }
        tracing::warn!(user = &*user, "another replica has taken a user");
        let evicted = self.homes.local.lock().remove(&user);
        if let Some((lease, _)) = evicted {
            lease.lost.cancel();
        }
        self.hub.end_streams_of(&user);
        Ok(())
    }

    /// Records that the user's streams are here only temporarily. They are ended once the store is
    /// back, so that clients reopen them at the user's home.
    pub(super) fn record_displaced(&self, user: &User) {
        self.homes.displaced.lock().insert(user.clone());
    }

    pub(super) fn end_displaced_streams(&self) {
        let displaced = std::mem::take(&mut *self.homes.displaced.lock());
        for user in displaced {
            if self.home_lease(&user).is_none() {
                self.hub.end_streams_of(&user);
            }
        }
    }

    pub(super) fn end_local_streams(&self) {
        let local = self.homes.local.lock();
        local.keys().for_each(|user| self.hub.end_streams_of(user));
    }

    /// Records that an instance here may now hold state. Returns whether the last one of the same
    /// server and owner was on another replica, or `None` if the store cannot say.
    pub async fn record_instance(&self, server: &str, of: &Principal) -> Option<bool> {
        let session = of.session.map(|session| session.0).unwrap_or_default();
        let key = hex::encode(digest([server.as_bytes(), of.user.as_bytes(), &session]));
        let (store, own) = (&self.store, self.me.id.0.to_string().into_bytes());
        let last = store.get(Space::Instances, key.clone());
        let last = self.membership.query_store(last).await.ok()?;
        let has_moved = last.is_some_and(|last| last != own);
        if !self.left.is_cancelled() {
            let lifetime = of
                .session
                .map_or(USER_STATE_LIFETIME, |_| SESSION_STATE_LIFETIME);
            let recorded = store.put(Space::Instances, key, own, lifetime);
            self.membership.query_store(recorded).await.ok()?;
        }
        Some(has_moved)
    }
}

type StoreResult<T> = Result<T, crate::state::StoreError>;
