//! What waits for a person: calls, servers from other clients' files, and held tools. All of it
//! is in the store, so it outlasts a restart and can be approved from another process.

mod approval;

use tokio::sync::Mutex;

use self::approval::read;
pub use self::approval::{Approval, ApprovalKind, ApprovalStatus, Approver};
use crate::state::{Space, Store, StoreError, StoreResult, digest};

const MAX_CALLS_PER_USER: usize = 64;
const MAX_LISTED: usize = 10_000;

/// Held from counting a user's calls until one is filed, or calls that arrive together would all
/// find room. Users are spread over the locks, so that they rarely wait for each other.
static FILING: [Mutex<()>; 256] = [const { Mutex::const_new(()) }; 256];

#[derive(Debug, thiserror::Error)]
pub enum SettleError {
    #[error("nothing with this id is waiting")]
    Unknown,
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("the store failed: {0}")]
    Store(#[from] StoreError),
}

/// The approvals in the store.
#[derive(Clone)]
pub struct Approvals(pub Store);

impl Approvals {
    /// Files `new` under `key` unless something is there already, and returns what is there.
    pub async fn file(&self, key: &str, new: &Approval) -> StoreResult<Approval> {
        let (value, lifetime) = (new.to_stored(), new.lifetime());
        let stored = self.0.insert(Space::Approvals, key.into(), value, lifetime);
        read(&stored.await?)
    }

    pub async fn get(&self, key: &str) -> StoreResult<Option<Approval>> {
        let stored = self.0.get(Space::Approvals, key.into()).await?;
        stored.as_deref().map(read).transpose()
    }

    /// Looks up a call's approval. A settled one is taken out, so that no other call can use it.
    pub async fn take(&self, key: &str) -> StoreResult<Option<Approval>> {
        let Some(stored) = self.0.get(Space::Approvals, key.into()).await? else {
            return Ok(None);
        };
        let found = read(&stored)?;
        let is_ours = found.status == ApprovalStatus::Waiting
            || self.0.take(Space::Approvals, key, stored).await?;
        Ok(is_ours.then_some(found))
    }

    /// Takes a call's approval, or files the call. `None` means that its user has too many waiting.
    pub async fn spend(&self, key: &str, call: &Approval) -> StoreResult<Option<Approval>> {
        match self.take(key).await? {
            None => self.file_call(key, call, MAX_CALLS_PER_USER).await,
            found => Ok(found),
        }
    }

    /// Files a call that its client did not confirm. Many of these were refused on purpose and will
    /// never be settled, so they leave half of their user's quota to other calls.
    pub async fn file_unconfirmed(
        &self,
        key: &str,
        call: &Approval,
    ) -> StoreResult<Option<Approval>> {
        match self.get(key).await? {
            None => self.file_call(key, call, MAX_CALLS_PER_USER / 2).await,
            found => Ok(found),
        }
    }

    async fn file_call(
        &self,
        key: &str,
        call: &Approval,
        max: usize,
    ) -> StoreResult<Option<Approval>> {
        let prefix = call.prefix();
        let _filing = FILING[usize::from(digest([&prefix])[0])].lock().await;
        if self.0.count(Space::Approvals, prefix).await? >= max {
            return Ok(None);
        }
        // Should it have been settled since it was looked for, that is for the next call to take.
        Ok(Some(Approval {
            status: ApprovalStatus::Waiting,
            ..self.file(key, call).await?
        }))
    }

    pub async fn remove(&self, key: &str) -> StoreResult<()> {
        self.0.remove(Space::Approvals, vec![key.into()]).await
    }

    /// Removes an approval, unless it has changed since it was read.
    pub async fn withdraw(&self, key: &str, approval: &Approval) -> StoreResult<()> {
        let stored = approval.to_stored();
        self.0.take(Space::Approvals, key, stored).await.map(drop)
    }

    /// All approvals of a kind, with their keys.
    pub async fn all(&self, kind: ApprovalKind) -> StoreResult<Vec<(String, Approval)>> {
        let prefix = format!("{kind}/");
        read_all(self.0.all(Space::Approvals, prefix, MAX_LISTED).await?)
    }

    /// The waiting approvals that `approver` may see. It reads only entries that expire, since
    /// approved servers and tools are kept for ever and must not crowd these out.
    async fn shown_waiting(&self, approver: Approver<'_>) -> StoreResult<Vec<(String, Approval)>> {
        let mut all = read_all(self.0.all_expiring(Space::Approvals, MAX_LISTED).await?)?;
        all.retain(|(_, one)| one.status == ApprovalStatus::Waiting && one.is_shown_to(approver));
        Ok(all)
    }

    /// The waiting approvals that `approver` may see, oldest first.
    pub async fn waiting(&self, approver: Approver<'_>) -> StoreResult<Vec<Approval>> {
        let shown = self.shown_waiting(approver).await?;
        let mut waiting: Vec<_> = shown.into_iter().map(|(_, approval)| approval).collect();
        waiting.sort_by_key(|approval| approval.since);
        Ok(waiting)
    }

    /// Approves or declines the waiting approval with this id.
    pub async fn settle(
        &self,
        id: &str,
        approver: Approver<'_>,
        is_approved: bool,
    ) -> Result<Approval, SettleError> {
        let mut shown = self.shown_waiting(approver).await?.into_iter();
        let found = shown.find(|(_, approval)| approval.id == id);
        let (key, waiting) = found.ok_or(SettleError::Unknown)?;
        if let Some(objection) = waiting.objection(approver) {
            return Err(SettleError::Forbidden(objection));
        } else if !is_approved && waiting.kind != ApprovalKind::Call {
            return Err(SettleError::Forbidden(
                "only a call can be declined; a server or tool stays held until it is approved",
            ));
        }
        let (old, mut settled) = (waiting.to_stored(), waiting);
        settled.status = if is_approved {
            ApprovalStatus::Approved(approver.name())
        } else {
            ApprovalStatus::Declined(approver.name())
        };
        let new = Some((settled.to_stored(), settled.lifetime()));
        let is_replaced = self.0.replace(Space::Approvals, key, old, new).await?;
        is_replaced.then_some(settled).ok_or(SettleError::Unknown)
    }
}

fn read_all(stored: Vec<(String, Vec<u8>)>) -> StoreResult<Vec<(String, Approval)>> {
    let entry = |(key, stored): (String, Vec<u8>)| Ok((key, read(&stored)?));
    stored.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn of_many_calls_only_one_spends_an_approval() {
        let folder = tempfile::tempdir().unwrap();
        let approvals = Approvals(Store::open(&folder.path().join("state.db")).unwrap());
        let call = Approval::new(ApprovalKind::Call, "db", Some("drop"), "{}".into());
        let key = call.key([7; 32]);
        let waiting = approvals.spend(&key, &call).await.unwrap().unwrap();
        approvals
            .settle(&waiting.id, Approver::Operator, true)
            .await
            .unwrap();

        let spent = join_all((0..16).map(|_| approvals.spend(&key, &call))).await;
        let approved = spent.into_iter().filter(|one| {
            one.as_ref().unwrap().as_ref().unwrap().status != ApprovalStatus::Waiting
        });
        assert_eq!(approved.count(), 1);
    }

    #[tokio::test]
    async fn calls_that_arrive_together_stay_within_their_users_limit() {
        let folder = tempfile::tempdir().unwrap();
        let approvals = Approvals(Store::open(&folder.path().join("state.db")).unwrap());
        let call = Approval::new(ApprovalKind::Call, "db", Some("drop"), "{}".into());
        let keys = Vec::from_iter((0..100).map(|number| call.key([number; 32])));
        let spent = join_all(keys.iter().map(|key| approvals.spend(key, &call))).await;
        let filed = spent.into_iter().filter_map(Result::unwrap);
        assert_eq!(filed.count(), MAX_CALLS_PER_USER);
    }

    #[tokio::test]
    async fn past_10000_an_approval_is_listed_once_another_is_settled() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        let approvals = Approvals(Store::open(&path).unwrap());
        let tool = || Approval::new(ApprovalKind::Tool, "db", None, String::new());
        let oldest = approvals.file("tool/oldest", &tool()).await.unwrap();
        // In one statement, since the store would sync the disk for each.
        let newer = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
                 INSERT INTO entries SELECT space, 'tool/' || n, ?, expires + 1 FROM numbers, entries";
        let (database, other) = (rusqlite::Connection::open(&path).unwrap(), tool());
        database.execute(newer, [other.to_stored()]).unwrap();

        let listed = async || {
            let waiting = approvals.waiting(Approver::Operator).await.unwrap();
            (waiting.len(), waiting.iter().any(|one| one.id == oldest.id))
        };
        assert_eq!(listed().await, (10_000, false));
        approvals
            .settle(&other.id, Approver::Operator, true)
            .await
            .unwrap();
        assert_eq!(listed().await, (10_000, true));
    }
}
