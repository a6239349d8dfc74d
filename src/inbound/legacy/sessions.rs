//! Legacy sessions. A session's id is a sealed token that holds all that is fixed about it, so
//! only one that has changed something takes any memory.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::identity::SessionId;
use crate::protocol::{ClientCapabilities, ClientName, Level, Revision};
use crate::state::{self, Binding, Purpose, Sealer, Space, Store, StoreError};

const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// Past this many changed sessions, the tenth that changed longest ago is forgotten.
const MAX_CHANGED: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Session {
    pub id: SessionId,
    pub revision: Revision,
    pub capabilities: ClientCapabilities,
    pub client: ClientName,
    /// When its id was handed out. A list that changed later may be stale at the client.
    pub opened: SystemTime,
}

fn binding(user: &str) -> Binding<'_> {
    Binding {
        purpose: Purpose::Session,
        user,
        subject: &[],
    }
}

impl Session {
    pub fn seal(self, sealer: &Sealer, user: &str) -> String {
        let opened = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros() as u64;
        let payload = [
            &self.id.0[..],
            &opened.to_be_bytes(),
            &self.capabilities.0.to_be_bytes(),
            self.revision.as_str().as_bytes(),
            self.client.as_str().as_bytes(),
        ];
        sealer.seal(binding(user), &payload.concat(), LIFETIME)
    }

    fn open(sealer: &Sealer, user: &str, token: &[u8]) -> Option<Session> {
        let payload = sealer.open(binding(user), token)?;
        let (id, rest) = payload.split_first_chunk()?;
        let (opened, rest) = rest.split_first_chunk()?;
        let (capabilities, rest) = rest.split_first_chunk()?;
        let (revision, client) = rest.split_first_chunk::<10>()?;
        Some(Session {
            id: SessionId(*id),
            opened: UNIX_EPOCH + Duration::from_micros(u64::from_be_bytes(*opened)),
            revision: Revision::legacy(revision)?,
            client: ClientName::new(str::from_utf8(client).ok()?),
            capabilities: ClientCapabilities(u16::from_be_bytes(*capabilities)),
        })
    }
}

/// What a session can change. This is its stored form.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionState {
    pub log_level: Option<Level>,
    pub subscriptions: BTreeSet<String>,
    is_ended: bool,
    expires: u64,
}

pub struct Sessions {
    changed: RwLock<HashMap<SessionId, SessionState>>,
    store: Store,
    /// Keeps writes in the order of the changes.
    writing: tokio::sync::Mutex<()>,
}

impl Sessions {
    pub async fn load(store: Store) -> Sessions {
        let stored = store
            .all(Space::Sessions, String::new(), MAX_CHANGED)
            .await
            .map_err(warn)
            .unwrap_or_default();
        let read = |(id, state): (String, Vec<u8>)| {
            Some((
                SessionId(hex::decode(id).ok()?.try_into().ok()?),
                serde_json::from_slice(&state).ok()?,
            ))
        };
        let changed = RwLock::new(stored.into_iter().filter_map(read).collect());
        Sessions {
            changed,
            store,
            writing: Default::default(),
        }
    }

    pub fn open(&self, sealer: &Sealer, user: &str, token: &[u8]) -> Option<Session> {
        let is_ended = |session: &Session| {
            self.changed
                .read()
                .get(&session.id)
                .is_some_and(|state| state.is_ended)
        };
        Session::open(sealer, user, token).filter(|session| !is_ended(session))
    }

    pub fn log_level(&self, session: SessionId) -> Option<Level> {
        self.changed.read().get(&session)?.log_level
    }

    pub fn state(&self, session: SessionId) -> SessionState {
        self.changed
            .read()
            .get(&session)
            .cloned()
            .unwrap_or_default()
    }

    pub async fn end(&self, session: SessionId) {
        self.change(session, |state| {
            *state = SessionState {
                is_ended: true,
                ..SessionState::default()
            }
        })
        .await;
    }

    /// The change holds in this process even if it cannot be stored.
    pub async fn change(&self, session: SessionId, change: impl FnOnce(&mut SessionState)) {
        let _in_order = self.writing.lock().await;
        let (stored, forgotten) = {
            let mut changed = self.changed.write();
            let forgotten = make_room(&mut changed);
            let state = changed.entry(session).or_default();
            change(state);
            state.expires = state::now() + LIFETIME.as_secs();
            (serde_json::to_vec(state).unwrap_or_default(), forgotten)
        };
        if !forgotten.is_empty() {
            self.store
                .remove(Space::Sessions, forgotten)
                .await
                .unwrap_or_else(warn);
        }
        self.store
            .put(Space::Sessions, hex::encode(session.0), stored, LIFETIME)
            .await
            .unwrap_or_else(warn);
    }

    pub fn sweep(&self) {
        let now = state::now();
        self.changed.write().retain(|_, state| state.expires > now);
    }
}

/// Returns the store's keys of the sessions that it removed. Ended ones go first: the worst that
/// comes of it is that their own user can use them again.
fn make_room(changed: &mut HashMap<SessionId, SessionState>) -> Vec<String> {
    if changed.len() < MAX_CHANGED {
        return Vec::new();
    }
    let mut by_worth: Vec<_> = changed
        .iter()
        .map(|(id, state)| (!state.is_ended, state.expires, id.0))
        .collect();
    by_worth.sort_unstable();
    let least = by_worth.into_iter().take(MAX_CHANGED / 10);
    least
        .filter_map(|(.., id)| changed.remove(&SessionId(id)).map(|_| hex::encode(id)))
        .collect()
}

fn warn(error: StoreError) {
    tracing::warn!(
        cause = error.to_string(),
        "sessions' settings may not survive a restart"
    );
}
