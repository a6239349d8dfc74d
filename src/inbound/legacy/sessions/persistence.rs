//! Writing sessions' changes through to the store, and reading those that other replicas wrote.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{SessionState, Sessions};
use crate::identity::SessionId;
use crate::inbound::session::LIFETIME;
use crate::state::{self, Space, StoreError};

/// The most sessions that keep state. Past it, a tenth of them are evicted, oldest first.
const MAX_CHANGED: usize = 100_000;

/// A session whose stored state differed from the state in this process.
pub struct SessionChange {
    pub id: SessionId,
    pub before: SessionState,
    pub now: SessionState,
}

impl Sessions {
    /// Changes a session's state and stores it. If the store is unreachable, the change still holds
    /// in this process, and is stored later.
    pub async fn change(&self, session: SessionId, change: impl Fn(&mut SessionState)) {
        let mut unsaved = self.unsaved.lock().await;
        let change = |state: &mut SessionState| {
            change(state);
            state.expires = state::now() + LIFETIME.as_secs();
        };
        let evicted = evict_if_full(&mut self.changed.write(), &mut unsaved);
        change(self.changed.write().entry(session).or_default());
        let was_saved = unsaved.insert(session);
        let saved = async {
            self.save(session, was_saved.then_some(change)).await?;
            unsaved.remove(&session);
            if evicted.is_empty() {
                return Ok(());
            }
            self.store.remove(Space::Sessions, evicted).await
        };
        saved.await.unwrap_or_else(warn);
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
                let all = self.store.all(Space::Sessions, String::new(), MAX_CHANGED);
                return all.await;
            };
            let stored = self.store.get(Space::Sessions, key.clone()).await?;
            Ok(Vec::from_iter(stored.map(|stored| (key, stored))))
        };
        let stored = stored.await.map_err(warn).unwrap_or_default();
        let mut changes = Vec::new();
        for (key, stored) in stored {
            let id = hex::FromHex::from_hex(key).ok().map(SessionId);
            if let Some((id, now)) = id.zip(read(&stored))
                && (now.is_ended || !unsaved.contains(&id))
            {
                let before = self.changed.write().insert(id, now.clone());
                let before = before.unwrap_or_default();
                changes.extend((before != now).then_some(SessionChange { id, before, now }));
            }
        }
        // Evict only from memory. The replica that finds the store full removes them there.
        if self.changed.read().len() > MAX_CHANGED {
            evict_if_full(&mut self.changed.write(), &mut unsaved);
        }
        changes
    }
}

fn read(stored: &[u8]) -> Option<SessionState> {
    serde_json::from_slice(stored).ok()
}

/// Evicts sessions if there are too many, and returns their keys in the store. Ended sessions go
/// first: at worst, their own user can then use them again.
fn evict_if_full(
    changed: &mut HashMap<SessionId, SessionState>,
    unsaved: &mut HashSet<SessionId>,
) -> Vec<String> {
    if changed.len() < MAX_CHANGED {
        return Vec::new();
    }
    let by_priority = changed
        .iter()
        .map(|(id, state)| (!state.is_ended, state.expires, id.0));
    let mut keys = Vec::new();
    for (.., id) in by_priority.k_smallest(MAX_CHANGED / 10) {
        changed.remove(&SessionId(id));
        unsaved.remove(&SessionId(id));
        keys.push(hex::encode(id));
    }
    keys
}

fn warn(error: StoreError) {
    error.log("sessions' settings may not survive a restart");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_the_oldest_tenth_is_evicted() {
        let session = |expires: u64| {
            let state = SessionState {
                expires,
                ..Default::default()
            };
            (SessionId(u128::from(expires).to_be_bytes()), state)
        };
        let (mut changed, mut unsaved) = ((1..100_000).map(session).collect(), HashSet::new());
        assert!(evict_if_full(&mut changed, &mut unsaved).is_empty());
        changed.extend([session(100_000)]);
        assert_eq!(evict_if_full(&mut changed, &mut unsaved).len(), 10_000);
        assert!(changed.values().all(|state| state.expires > 10_000));
    }
}
