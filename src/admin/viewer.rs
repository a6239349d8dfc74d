//! The user whose view of the tools an admin asks for. The view is only read: nothing is started or
//! called as that user.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::auth::GroupsClaims;
use crate::catalog::{Catalog, EndpointId, Layout, View};
use crate::config::Config;
use crate::identity::{Identity, LOCAL, Principal};

/// The operator's user id. It collides with none: no key's user may contain `://`, and every
/// issuer's user contains `#`.
const OPERATOR: &str = "trunkline://operator";

/// The parameters that select a user and an endpoint.
#[derive(Clone, Serialize, Deserialize)]
pub struct Viewer {
    /// The user's name or id. The default is the requester.
    pub user: Option<String>,
    /// Extra groups, separated by commas in a query.
    pub groups: Option<Groups>,
    pub claims: Option<Map<String, Value>>,
    /// What follows `/mcp/`.
    pub profile: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Groups {
    List(Vec<String>),
    Text(String),
}

/// A resolved `Viewer`: the user, and the catalog as they see it.
pub struct UserView {
    pub user: Arc<Identity>,
    pub principal: Principal,
    pub view: Arc<View>,
}

/// The identity that rules see for the holder of the admin token. With `auth`, it is none of the
/// configured users.
pub fn operator(config: &Config) -> Arc<Identity> {
    match config.auth {
        None => Identity::named(LOCAL, Vec::new()),
        Some(_) => ungrouped(OPERATOR, "the operator"),
    }
}

pub fn endpoint(layout: &Layout, profile: Option<&str>) -> Result<EndpointId, String> {
    let name = profile.unwrap_or_default();
    let found = layout.endpoint_named(name);
    found.ok_or_else(|| format!("there is no profile `{name:.200}`"))
}

/// The configured users and those in `seen`, sorted by name.
pub fn known_users(config: &Config, mut seen: Vec<Arc<Identity>>) -> Vec<Arc<Identity>> {
    let Some(auth) = &config.auth else {
        return vec![operator(config)];
    };
    // A user's newest token has their present groups.
    seen.sort_by_key(|user| std::cmp::Reverse(user.expires));
    let keys = auth.keys.iter();
    let keys = keys.map(|key| Identity::named(&key.user, key.groups.clone()));
    let mut users: Vec<_> = keys.chain(seen).collect();
    users.sort_by(|one, other| (&one.name, &one.user).cmp(&(&other.name, &other.user)));
    users.dedup_by(|one, other| one.user == other.user);
    users
}

impl Viewer {
    /// Finds the user and their view. `groups_claims` is `None` without `auth`.
    pub fn resolve(
        &self,
        config: &Config,
        catalog: &Catalog,
        requester: Arc<Identity>,
        seen: Vec<Arc<Identity>>,
        groups_claims: Option<&GroupsClaims>,
    ) -> Result<UserView, String> {
        let found = match &self.user {
            Some(name) => find(config, known_users(config, seen), name)?,
            None => requester,
        };
        let extra = match self.groups.clone() {
            Some(Groups::List(groups)) => groups,
            Some(Groups::Text(text)) => text.split(',').map(|one| one.trim().into()).collect(),
            None => Vec::new(),
        };
        let mut groups = [found.groups.clone(), extra].concat();
        groups.retain(|group| !group.is_empty());
        let user = Arc::new(Identity {
            user: found.user.clone(),
            name: found.name.clone(),
            groups,
            unseen_groups_claim: groups_claims.and_then(|claims| claims.unseen_for(&found.user)),
            claims: self.claims.as_ref().unwrap_or(&found.claims).clone(),
            ..Identity::default()
        });
        let principal = Principal::of_user(user.user.clone());
        let endpoint = endpoint(catalog.layout(), self.profile.as_deref())?;
        let view = catalog.view(endpoint, &principal, &user);
        Ok(UserView {
            user,
            principal,
            view,
        })
    }
}

fn find(config: &Config, known: Vec<Arc<Identity>>, name: &str) -> Result<Arc<Identity>, String> {
    let by_name = known
        .iter()
        .find(|one| *one.user == *name || one.name == name);
    if let Some(user) = by_name.or_else(|| known.iter().find(|one| one.label() == name)) {
        return Ok(user.clone());
    }
    let issuers = Vec::from_iter(config.auth.iter().flat_map(|auth| auth.issuer_names()));
    let (id, name) = match issuers[..] {
        [] => return Err(format!("the configuration has no user `{name:.200}`")),
        [issuer] => {
            let subject = name.strip_prefix(&format!("{issuer}#")).unwrap_or(name);
            (format!("{issuer}#{subject}"), subject)
        }
        _ => (name.to_owned(), name),
    };
    Ok(ungrouped(&id, name))
}

/// A user of whom only the id and the name are known.
fn ungrouped(id: &str, name: &str) -> Arc<Identity> {
    Arc::new(Identity {
        user: id.into(),
        name: name.into(),
        ..Identity::default()
    })
}
