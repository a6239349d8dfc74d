//! Writing sessions' changes through to the store, and reading those that other replicas wrote.

use std::collections::HashSet;
use std::sync::Arc;

use super::{SessionState, Sessions};
use crate::identity::{SessionId, User};
use crate::inbound::session::LIFETIME;
use crate::state::{self, Space, StoreError};

/// The most sessions that are read from the store, which is more than the budget has room for.
const MAX_LOADED: usize = 200_000;

/// A session whose stored state differed from the state in this process.
pub struct SessionChange {
    pub id: SessionId,
    pub before: SessionState,
    pub now: SessionState,
}

impl Sessions {
    /// Changes a session's state and stores it. If the store is unreachable, the change still holds
    /// in this process, and is stored later.
    pub async fn change(
        &self,
        user: &User,
        session: SessionId,
        change: impl Fn(&mut SessionState),
    ) {
        let user_lock = Arc::clone(self.user_locks.lock().entry(user.clone()).or_default());
        let _in_order = user_lock.lock().await;
        let mut unsaved = self.unsaved.lock().await;
        let change = |state: &mut SessionState| {
            change(state);
            state.expires = state::now() + LIFETIME.as_secs();
            state.user = user.to_string();
        };
        let mut state = self.state(session);
        change(&mut state);
        let evicted = self.changed.write().insert(session, state);
        self.remove_from_store(evicted, &mut unsaved).await;
        let was_saved = unsaved.insert(session);
        match self.save(session, was_saved.then_some(change)).await {
            Ok(()) => _ = unsaved.remove(&session),
            Err(error) => warn(error),
        }
    }

    /// Removes sessions that were evicted from memory. Those that it fails to remove are evicted
    /// again when all are next read.
    async fn remove_from_store(&self, evicted: Vec<SessionId>, unsaved: &mut HashSet<SessionId>) {
        if evicted.is_empty() {
            return;
        }
        let mut keys = Vec::new();
        for session in evicted {
            unsaved.remove(&session);
            keys.push(hex::encode(session.0));
        }
        let removed = self.store.remove(Space::Sessions, keys).await;
        removed.unwrap_or_else(warn);
    }

    /// Applies `change` to the stored state, which may include another replica's changes. Without
    /// `change`, stores the state as it is here. An ended session stays ended.
    async fn save(
        &self,
        session: SessionId,
        change: Option<impl Fn(&mut SessionState)>,
    ) -> Result<(), StoreError> {
        let merge = |stored: Option<&[u8]>| {
            let state = match (stored.and_then(read), &change) {
                (Some(SessionState { is_ended: true, .. }), _) => return Ok((None, ())),
                (Some(mut state), Some(change)) => {
                    change(&mut state);
                    state
                }
                _ => self.state(session),
            };
            Ok((serde_json::to_vec(&state).ok(), ()))
        };
        self.store
            .update(Space::Sessions, &hex::encode(session.0), LIFETIME, merge)
            .await
    }

    /// Reads the session with this key from the store, and returns what changed. With `None`, first
    /// stores the unsaved sessions and then reads them all.
    pub async fn sync_with_store(&self, key: Option<String>) -> Vec<SessionChange> {
        let mut unsaved = self.unsaved.lock().await;
        let stored = async {
            let Some(key) = key else {
                for session in unsaved.clone() {
                    self.save(session, None::<fn(&mut SessionState)>).await?;
                    unsaved.remove(&session);
                }
                let all = self.store.all(Space::Sessions, String::new(), MAX_LOADED);
                return all.await;
            };
            let stored = self.store.get(Space::Sessions, key.clone()).await?;
            Ok(Vec::from_iter(stored.map(|stored| (key, stored))))
        };
        let stored = stored.await.map_err(warn).unwrap_or_default();
        let (mut changes, mut evicted) = (Vec::new(), Vec::new());
        // Oldest first, so that the newest are the ones that stay.
        for (key, stored) in stored.into_iter().rev() {
            let id = hex::FromHex::from_hex(key).ok().map(SessionId);
            if let Some((id, now)) = id.zip(read(&stored))
                && (now.is_ended || !unsaved.contains(&id))
                && let before = self.state(id)
                && before != now
            {
                evicted.extend(self.changed.write().insert(id, now.clone()));
                changes.push(SessionChange { id, before, now });
            }
        }
        evicted.retain(|session| self.changed.read().get(*session).is_none());
        self.remove_from_store(evicted, &mut unsaved).await;
        changes
    }
}

fn read(stored: &[u8]) -> Option<SessionState> {
    serde_json::from_slice(stored).ok()
}

fn warn(error: StoreError) {
    error.log("sessions' settings may not survive a restart");
}
