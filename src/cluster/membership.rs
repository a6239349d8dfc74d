//! Which replicas exist. Each renews one record in the store as its lease, however many users it
//! has.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{CLAIM_LIFETIME, HEARTBEAT, LEASE, Member, ReplicaId, with_timeout};
use crate::state::{Space, Store, StoreError};

const MAX_REPLICAS: usize = 4096;

/// A replica that has not tried to renew its lease for this long may have lost it.
const STALE_AFTER: Duration = Duration::from_secs(7);

/// This replica's lease, and the other replicas as last read from the store.
pub struct Membership {
    me: Member,
    store: Store,
    heartbeat: watch::Sender<Heartbeat>,
    /// The other replicas, each with the number of heartbeats since its record was last seen. They
    /// are kept for a while, since a store that has come back empty lacks some for a moment.
    others: Mutex<HashMap<ReplicaId, (MemberRecord, u32)>>,
    /// When the store was last found to have lost this replica's lease.
    lapsed: Mutex<Option<Instant>>,
    /// This replica's record. The lock is held while it is written.
    own: tokio::sync::Mutex<OwnRecord>,
}

#[derive(Default)]
struct OwnRecord {
    stage: MemberStage,
    written: Vec<u8>,
}

/// A replica's record in the store.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct MemberRecord {
    member: Member,
    stage: MemberStage,
    /// Differs at each renewal, so that a store which has gone back in time is noticed.
    nonce: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberStage {
    #[default]
    Serving,
    /// The replica is nobody's home, but its calls may still wait for input responses.
    Leaving,
    Gone,
}

/// The last attempt to renew the lease.
#[derive(Default)]
struct Heartbeat {
    began: Option<Instant>,
    error: Option<String>,
}

impl Heartbeat {
    fn is_fresh(&self) -> bool {
        self.began
            .is_some_and(|began| began.elapsed() < STALE_AFTER)
    }
}

fn key(id: ReplicaId) -> String {
    format!("{:016x}", id.0)
}

impl Membership {
    pub fn new(me: Member, store: Store) -> Membership {
        Membership {
            me,
            store,
            heartbeat: watch::Sender::default(),
            others: Mutex::default(),
            lapsed: Mutex::default(),
            own: Default::default(),
        }
    }

    /// Sets the stage that the next renewal writes.
    pub async fn set_stage(&self, stage: MemberStage) {
        self.own.lock().await.stage = stage;
    }

    pub fn record_heartbeat(&self, began: Instant, error: Option<String>) {
        let began = Some(began);
        self.heartbeat.send_replace(Heartbeat { began, error });
    }

    /// Why the last heartbeat failed, if it did.
    pub fn store_error(&self) -> Option<String> {
        self.heartbeat.borrow().error.clone()
    }

    /// Whether the last heartbeat is recent enough that the lease cannot have expired unnoticed.
    pub fn is_fresh(&self) -> bool {
        self.heartbeat.borrow().is_fresh()
    }

    /// Runs a query with a timeout. It fails at once if the last heartbeat failed, so that no call
    /// waits for a store that is known to be unreachable.
    pub async fn query_store<T>(
        &self,
        query: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, String> {
        match self.store_error() {
            Some(cause) => Err(cause),
            None => with_timeout(query).await,
        }
    }

    /// Waits for a recent heartbeat. After the process was frozen, that is when it knows which
    /// users it still has.
    pub async fn until_fresh(&self) {
        let mut heartbeat = self.heartbeat.subscribe();
        let _ = timeout(LEASE, heartbeat.wait_for(Heartbeat::is_fresh)).await;
    }

    /// Writes this replica's record. Returns whether the store still had the previous one, and the
    /// stage that was written.
    pub async fn renew(&self) -> Result<(bool, MemberStage), String> {
        let mut own = self.own.lock().await;
        let record = MemberRecord {
            member: self.me,
            stage: own.stage,
            nonce: fastrand::u32(..),
        };
        let new = serde_json::to_vec(&record).unwrap_or_default();
        let old = std::mem::replace(&mut own.written, new.clone());
        let is_first = old.is_empty();
        // A `Gone` record outlasts the claims that name this replica, so that the others need not
        // ask it.
        let lifetime = match own.stage {
            MemberStage::Gone => CLAIM_LIFETIME,
            _ => LEASE,
        };
        let (store, key) = (&self.store, key(self.me.id));
        let renewed = Some((new.clone(), lifetime));
        let was_held =
            with_timeout(store.replace(Space::Replicas, key.clone(), old, renewed)).await?;
        if !was_held {
            *self.lapsed.lock() = (!is_first).then(Instant::now);
            with_timeout(store.put(Space::Replicas, key, new, lifetime)).await?;
        }
        Ok((was_held, own.stage))
    }

    /// Reads the other replicas' records from the store.
    pub async fn refresh(&self) -> Result<(), String> {
        let all = self.store.all(Space::Replicas, String::new(), MAX_REPLICAS);
        let records = with_timeout(all).await?.into_iter();
        let records = records.filter_map(|(_, record)| serde_json::from_slice(&record).ok());
        let mut others = self.others.lock();
        for record in records.filter(|record: &MemberRecord| record.member != self.me) {
            let id = record.member.id;
            match record.stage {
                MemberStage::Gone => others.remove(&id),
                _ => others.insert(id, (record, 0)),
            };
        }
        Ok(())
    }

    /// Whether the store recently lost this replica's record. If so, it may have lost the others'
    /// claims too, and they may not have written them again yet.
    pub fn has_just_lapsed(&self) -> bool {
        let lapsed = self.lapsed.lock();
        lapsed.is_some_and(|at| at.elapsed() < LEASE)
    }

    /// The other replicas, as last read.
    pub fn others(&self) -> Vec<Member> {
        let others = self.others.lock();
        others.values().map(|(record, _)| record.member).collect()
    }

    /// The other replicas, read again if the store is reachable, so as to include any that has just
    /// joined.
    pub async fn refreshed_others(&self) -> Vec<Member> {
        if self.heartbeat.borrow().error.is_none() {
            let _ = self.refresh().await;
        }
        self.others()
    }

    /// Whether the replica was taking users when its record was last read.
    pub fn is_serving(&self, id: ReplicaId) -> bool {
        let others = self.others.lock();
        others
            .get(&id)
            .is_some_and(|(record, _)| record.stage == MemberStage::Serving)
    }

    pub fn contains(&self, id: ReplicaId) -> bool {
        self.others.lock().contains_key(&id)
    }

    /// Forgets the replicas that have had no record for the length of a lease. Call it once a
    /// heartbeat, after `refresh`. Returns how many other replicas that refresh saw.
    pub fn expire_unseen(&self) -> usize {
        let max_missed = (LEASE.as_secs() / HEARTBEAT.as_secs()) as u32;
        let mut others = self.others.lock();
        others.retain(|_, (_, missed)| {
            *missed += 1;
            *missed <= max_missed
        });
        others.values().filter(|(_, missed)| *missed == 1).count()
    }

    /// Reads a replica's stage from the store. Returns `None` if it has no record.
    pub async fn stored_stage(&self, id: ReplicaId) -> Result<Option<MemberStage>, String> {
        let stored = self
            .query_store(self.store.get(Space::Replicas, key(id)))
            .await?;
        let record = stored.and_then(|raw| serde_json::from_slice::<MemberRecord>(&raw).ok());
        Ok(record.map(|record| record.stage))
    }
}
