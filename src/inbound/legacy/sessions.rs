//! The mutable state of legacy sessions. Only a session that has changed something has an entry.

mod persistence;
mod table;

pub use persistence::SessionChange;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::gateway::Subscriptions;
use crate::identity::{SessionId, User};
use crate::inbound::session::Session;
use crate::overload::Budget;
use crate::protocol::Level;
use crate::state::{self, Sealer, Store};
use table::SessionTable;

/// The log level of a session that has set none. The specification leaves it to the server.
pub const DEFAULT_LEVEL: Level = Level::Info;

/// The bytes of all sessions' state, in memory and so in the store. It does not follow
/// `memoryBudget`, so that all processes which share a store keep the same sessions.
static BUDGET: Budget = Budget::new(16 << 20);

/// What a session can change. This is also its stored form.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionState {
    pub log_level: Option<Level>,
    pub subscriptions: BTreeSet<String>,
    pub is_ended: bool,
    expires: u64,
    /// Whose share it counts toward. It is empty in what earlier releases stored.
    user: String,
}

/// The sessions that have changed something, cached from the store.
pub struct Sessions {
    changed: RwLock<SessionTable>,
    store: Store,
    /// The sessions whose state here is newer than the store's. The lock also keeps store
    /// operations in order.
    unsaved: tokio::sync::Mutex<HashSet<SessionId>>,
    /// A lock for each user, taken before `unsaved`, so that nobody waits behind more than one
    /// change of another user.
    user_locks: Mutex<HashMap<User, Arc<tokio::sync::Mutex<()>>>>,
}

impl Sessions {
    pub async fn load(store: Store) -> Sessions {
        let sessions = Sessions {
            changed: RwLock::new(SessionTable::new(&BUDGET)),
            store,
            unsaved: Default::default(),
            user_locks: Mutex::default(),
        };
        sessions.sync_with_store(None).await;
        sessions
    }

    /// Verifies a session id. Returns `None` if it is invalid or its session has ended.
    pub fn open(&self, sealer: &Sealer, user: &str, token: &[u8]) -> Option<Session> {
        let session = Session::open(sealer, user, token)?;
        match self.changed.read().get(session.id) {
            Some(state) if state.is_ended => None,
            _ => Some(session),
        }
    }

    pub fn log_level(&self, session: SessionId) -> Option<Level> {
        self.changed.read().get(session)?.log_level
    }

    pub fn state(&self, session: SessionId) -> SessionState {
        let changed = self.changed.read();
        changed.get(session).cloned().unwrap_or_default()
    }

    /// Whether the session may store a subscription to `uri`.
    pub fn has_room_for(&self, session: SessionId, uri: &str) -> bool {
        self.changed.read().get(session).is_none_or(|state| {
            state.subscriptions.len() < Subscriptions::MAX || state.subscriptions.contains(uri)
        })
    }

    pub async fn end(&self, user: &User, session: SessionId) {
        let end = |state: &mut SessionState| {
            *state = SessionState::default();
            state.is_ended = true;
        };
        self.change(user, session, end).await;
    }

    pub fn sweep(&self) {
        self.changed.write().remove_expired(state::now());
        let mut user_locks = self.user_locks.lock();
        user_locks.retain(|_, lock| Arc::strong_count(lock) > 1);
    }
}
