//! One approval: its stored form, and who may see and settle it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::ServerConfig;
use crate::identity::Identity;
use crate::state::{self, Store, StoreError, StoreResult};

const WAITING_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// An approved call must be repeated within this.
const SETTLED_CALL_LIFETIME: Duration = Duration::from_secs(3600);

/// What is to be approved. Its name in lower case begins the key in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ApprovalKind {
    Call,
    Server,
    Tool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalStatus {
    #[default]
    Waiting,
    /// Holds the name of who approved it.
    Approved(String),
    Declined(String),
}

/// A request for approval and its status, as it is stored and as the admin API shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// A random id, so that it never comes to mean something else than a person was shown.
    pub id: String,
    pub kind: ApprovalKind,
    pub server: String,
    /// The tool, prompt or URI.
    pub name: Option<String>,
    /// The caller's name, and the id that no other user has.
    pub user: Option<String>,
    pub user_id: Option<String>,
    /// What the call sends, the server's entry, or how the tool differs.
    pub detail: String,
    /// The `_meta` that `detail` shows, which the repeated call is sent with. It may hold secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed_meta: Option<String>,
    /// If there are any, an approver needs one group of each list.
    pub approvers: Vec<Vec<String>>,
    #[serde(rename = "standing")]
    pub status: ApprovalStatus,
    pub since: u64,
}

/// Who lists or settles approvals.
#[derive(Clone, Copy)]
pub enum Approver<'a> {
    /// Whoever can read the data folder, and so its admin token.
    Operator,
    User {
        identity: &'a Identity,
        is_admin: bool,
    },
    /// A user at their own page, who may also confirm their own call, as their client could.
    Person(&'a Identity),
}

impl Approval {
    pub fn new(kind: ApprovalKind, server: &str, name: Option<&str>, detail: String) -> Approval {
        Approval {
            id: hex::encode(state::random::<6>()),
            kind,
            server: server.to_owned(),
            name: name.map(str::to_owned),
            user: None,
            user_id: None,
            detail,
            sealed_meta: None,
            approvers: Vec::new(),
            status: ApprovalStatus::Waiting,
            since: state::now(),
        }
    }

    /// The key and the request for a server that needs one.
    pub fn of_server(server: &ServerConfig) -> Option<(String, Approval)> {
        let is_usable = !server.disabled && server.blocked.is_none();
        let entry = server.approval.as_ref().filter(|_| is_usable)?;
        let summary = entry.summary.clone();
        let request = Approval::new(ApprovalKind::Server, &server.name, None, summary);
        let digest = state::digest([server.name.as_bytes(), &entry.digest]);
        Some((request.key(digest), request))
    }

    /// The store's key, from a digest of exactly what is to be approved.
    pub fn key(&self, digest: [u8; 32]) -> String {
        format!("{}{}", self.prefix(), hex::encode(digest))
    }

    pub(super) fn prefix(&self) -> String {
        let user = self.user_id.as_ref();
        let owner = user.map(|user| hex::encode(state::digest([user])) + "/");
        format!("{}/{}", self.kind, owner.unwrap_or_default())
    }

    fn has_approver(&self, identity: &Identity) -> bool {
        let is_in =
            |groups: &Vec<String>| groups.iter().any(|group| identity.groups.contains(group));
        !self.approvers.is_empty() && self.approvers.iter().all(is_in)
    }

    pub(super) fn is_shown_to(&self, approver: Approver) -> bool {
        match approver {
            Approver::Operator => true,
            Approver::User { identity, is_admin } => is_admin || self.has_approver(identity),
            Approver::Person(identity) => {
                self.has_approver(identity) || self.user_id.as_deref() == Some(&identity.user)
            }
        }
    }

    /// Why `approver`, who is shown it, cannot settle it.
    pub fn objection(&self, approver: Approver) -> Option<&'static str> {
        match approver {
            _ if self.approvers.is_empty() => None,
            Approver::Operator => Some(
                "this needs a named approver, not the admin token; set TRUNKLINE_KEY to your own key",
            ),
            Approver::User { identity, .. } | Approver::Person(identity) => {
                let caller = self.user_id.as_ref();
                if caller.is_some_and(|caller| may_be_one_person(caller, &identity.user)) {
                    return Some("nobody can approve their own call");
                }
                (!self.has_approver(identity)).then_some("you are not among its approvers")
            }
        }
    }

    pub(super) fn lifetime(&self) -> Duration {
        match (self.kind, &self.status) {
            (_, ApprovalStatus::Waiting) => WAITING_LIFETIME,
            (ApprovalKind::Call, _) => SETTLED_CALL_LIFETIME,
            (ApprovalKind::Server | ApprovalKind::Tool, _) => Store::FOREVER,
        }
    }

    pub(super) fn to_stored(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl Approver<'_> {
    pub fn name(self) -> String {
        match self {
            Approver::Operator => "the operator".into(),
            Approver::User { identity, .. } | Approver::Person(identity) => identity.name.clone(),
        }
    }
}

/// Whether two user ids have the same subject. A person may have a key and a token, or tokens of
/// two issuers, under one name.
fn may_be_one_person(one: &str, other: &str) -> bool {
    let subject = |user| {
        str::split_once(user, '#')
            .filter(|(issuer, _)| issuer.contains("://"))
            .map_or(user, |(_, subject)| subject)
    };
    subject(one) == subject(other)
}

pub(super) fn read(stored: &[u8]) -> StoreResult<Approval> {
    serde_json::from_slice(stored).map_err(|error| StoreError::Io(error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_reads_and_writes_the_same() {
        let stored = concat!(
            r#"{"id":"0a1b2c3d4e5f","kind":"call","server":"db","name":"drop","user":"ci","userId":"ci","#,
            r#""detail":"{}","approvers":[["leads"]],"standing":{"approved":"lead"},"since":1}"#
        );
        assert_eq!(
            read(stored.as_bytes()).unwrap().to_stored(),
            stored.as_bytes()
        );
    }
}
