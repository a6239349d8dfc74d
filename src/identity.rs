//! Who is calling: users, the sessions of their clients, and API keys.

mod keys;

pub use keys::{Keys, NewKey};

use std::sync::Arc;

/// The name of an authenticated person or service.
pub type User = Arc<str>;

/// The one user of a gateway that has no `auth`.
pub const LOCAL: &str = "local";

/// Names a legacy client's session, or a connection over stdio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub [u8; 16]);

impl SessionId {
    pub fn random() -> SessionId {
        SessionId(crate::state::random())
    }
}

/// A user, and the session in which they call if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal {
    pub user: User,
    pub session: Option<SessionId>,
}

impl Principal {
    /// The same user, in whichever session.
    pub fn user_wide(&self) -> Principal {
        Principal {
            user: self.user.clone(),
            session: None,
        }
    }

    /// Whether what belongs to `self` may be shown to `other`.
    pub fn includes(&self, other: &Principal) -> bool {
        self.user == other.user && self.session.is_none_or(|own| other.session == Some(own))
    }
}
