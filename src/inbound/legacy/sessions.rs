//! The mutable state of legacy sessions. Only a session that has changed something has an entry.

mod persistence;

pub use persistence::SessionChange;

use std::collections::{BTreeSet, HashMap, HashSet};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::identity::SessionId;
use crate::inbound::session::Session;
use crate::protocol::Level;
use crate::state::{self, Sealer, Store};

/// The log level of a session that has set none. The specification leaves it to the server.
pub const DEFAULT_LEVEL: Level = Level::Info;

/// What a session can change. This is also its stored form.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionState {
    pub log_level: Option<Level>,
    pub subscriptions: BTreeSet<String>,
    pub is_ended: bool,
    expires: u64,
}

/// The sessions that have changed something, cached from the store.
pub struct Sessions {
    changed: RwLock<HashMap<SessionId, SessionState>>,
    store: Store,
    /// The sessions whose state here is newer than the store's. The lock also keeps store
    /// operations in order.
    unsaved: tokio::sync::Mutex<HashSet<SessionId>>,
}

impl Sessions {
    pub async fn load(store: Store) -> Sessions {
        let sessions = Sessions {
            changed: RwLock::default(),
            store,
            unsaved: Default::default(),
        };
        sessions.sync_with_store(None).await;
        sessions
    }

    /// Verifies a session id. Returns `None` if it is invalid or its session has ended.
    pub fn open(&self, sealer: &Sealer, user: &str, token: &[u8]) -> Option<Session> {
        let session = Session::open(sealer, user, token)?;
        match self.changed.read().get(&session.id) {
            Some(state) if state.is_ended => None,
            _ => Some(session),
        }
    }

    pub fn log_level(&self, session: SessionId) -> Option<Level> {
        self.changed.read().get(&session)?.log_level
    }

    pub fn state(&self, session: SessionId) -> SessionState {
        let changed = self.changed.read();
        changed.get(&session).cloned().unwrap_or_default()
    }

    pub async fn end(&self, session: SessionId) {
        let end = |state: &mut SessionState| {
            *state = SessionState::default();
            state.is_ended = true;
        };
        self.change(session, end).await;
    }

    pub fn sweep(&self) {
        let now = state::now();
        self.changed.write().retain(|_, state| state.expires > now);
    }
}
