//! The types that say who is calling: users, and their clients' sessions. `auth` establishes them.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// The name of an authenticated person or service.
pub type User = Arc<str>;

/// An authenticated user, with all that their credential says about them.
///
/// Serializing it, for another replica, leaves out what belongs to the credential or the process.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// The user's stable id, which is unique across keys and issuers. What a user owns is stored
    /// under it.
    pub user: User,
    /// The name by which rules, the audit and people know the user.
    pub name: String,
    pub groups: Vec<String>,
    /// The configured `groupsClaim`, for as long as no token of the user's issuer has had it. The
    /// user's groups are then unknown, which is not the same as having none.
    pub unseen_groups_claim: Option<Arc<str>>,
    /// A token's claims. Empty for a key.
    pub claims: serde_json::Map<String, serde_json::Value>,
    /// When the credential ends, in seconds since the Unix epoch.
    #[serde(skip)]
    pub expires: Option<u64>,
    /// Cancelled when the token is revoked. Only tokens that the gateway issued have one.
    #[serde(skip)]
    pub revoked: Option<Arc<CancellationToken>>,
    /// Caches the user's class under the policy: the catalog that computed it, then the class.
    #[serde(skip)]
    pub class: std::sync::OnceLock<(usize, usize)>,
}

impl Identity {
    /// The user of a key, or the one user of a gateway without `auth`.
    pub fn named(name: &str, groups: Vec<String>) -> Arc<Identity> {
        Arc::new(Identity {
            user: name.into(),
            name: name.to_owned(),
            groups,
            ..Identity::default()
        })
    }

    /// The name that pages show, since `name` may be a provider's opaque subject.
    pub fn label(&self) -> String {
        let claims = ["email", "preferred_username", "name"];
        let claim = |name| self.claims.get(name)?.as_str();
        let label = claims.into_iter().find_map(claim);
        crate::protocol::canonical::visible(label.unwrap_or(&self.name))
    }

    /// Completes when the credential expires or is revoked. For a key it never does.
    pub fn expiry(&self) -> impl Future<Output = ()> + Unpin + use<> {
        let Some(expires) = self.expires.map(Duration::from_secs) else {
            return pending().right_future();
        };
        let left = expires.saturating_sub(crate::state::since_epoch());
        let revoked = self.revoked.clone().unwrap_or_default();
        Box::pin(async move { _ = tokio::time::timeout(left, revoked.cancelled()).await })
            .left_future()
    }
}

/// The prefix of the store's keys for a user's sign-in, grants and browser sessions.
pub fn owner(user: &str) -> String {
    hex::encode(&crate::state::digest([user])[..16])
}

/// The one user of a gateway that has no `auth`.
pub const LOCAL: &str = "local";

/// The id of a legacy client's session, or of a connection over stdio.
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
    pub fn of_user(user: User) -> Principal {
        Principal {
            user,
            session: None,
        }
    }

    /// The same user, with no session.
    pub fn user_wide(&self) -> Principal {
        Principal::of_user(self.user.clone())
    }

    /// Whether what belongs to `self` may be shown to `other`.
    pub fn includes(&self, other: &Principal) -> bool {
        self.user == other.user && self.session.is_none_or(|own| other.session == Some(own))
    }
}
