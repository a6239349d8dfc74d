//! Warnings about settings that are valid, but likely not what their author meant.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{ApiKey, Config};
use crate::config::diagnostic::quoted;
use crate::identity::Identity;
use crate::policy::{Condition, Effect, Rule};

impl Config {
    /// One sentence for each doubtful setting, for `check`, the log and `status`.
    pub fn warnings(&self) -> Vec<String> {
        let users = all_users(self);
        let mut warnings =
            Vec::from_iter(users.iter().flat_map(|users| unknown_names(self, users)));
        for rule in &self.policy.rules {
            if is_unreachable_ask(self, rule, users.as_deref()) {
                warnings.push(format!(
                    "{} has no effect, since no `allow` grants what it asks about; under \
                     `default: deny`, add an `allow` for those who may make these calls",
                    rule.label
                ));
            }
            let condition = rule.when.as_deref();
            if condition.is_some_and(Condition::reads_destructive_hint) {
                warnings.push(format!(
                    "{} reads `tool.annotations.destructiveHint`, which most tools leave out; \
                     write `tool.destructive`, which has the specification's defaults",
                    rule.label
                ));
            }
        }
        warnings
    }
}

/// The user of each key, if there is no other way to sign in.
fn all_users(config: &Config) -> Option<Vec<Arc<Identity>>> {
    let auth = config.auth.as_ref()?;
    let user = |key: &ApiKey| Identity::named(&key.user, key.groups.clone());
    let has_only_keys = auth.issuer_names().is_empty();
    has_only_keys.then(|| auth.keys.iter().map(user).collect())
}

/// Warns of users and groups that no key has. Where all are known, such a name is likely a typo.
fn unknown_names(config: &Config, users: &[Arc<Identity>]) -> Vec<String> {
    let names = BTreeSet::from_iter(users.iter().map(|user| user.name.as_str()));
    let groups = users.iter().flat_map(|user| &user.groups);
    let groups = BTreeSet::from_iter(groups.map(String::as_str));
    let mut warnings = Vec::new();
    let mut check = |label: &str, kind: &str, known: &BTreeSet<&str>, name: &String| {
        if !known.contains(name.as_str()) {
            let (name, nearest) = (quoted(name), nearest(name, known));
            warnings.push(format!(
                "{label} names the {kind} {name}, which no key has{nearest}"
            ));
        }
    };
    for rule in &config.policy.rules {
        let in_condition = rule.when.iter().flat_map(|when| when.users());
        for name in rule.users.iter().chain(in_condition) {
            check(&rule.label, "user", &names, name);
        }
        let in_condition = rule.when.iter().flat_map(|when| when.groups());
        let approvers = rule.approvers.iter().flat_map(|groups| groups.iter());
        for name in rule.groups.iter().chain(approvers).chain(in_condition) {
            check(&rule.label, "group", &groups, name);
        }
    }
    for limit in &config.limits {
        for name in &limit.users {
            check(&limit.label, "user", &names, name);
        }
        for name in &limit.groups {
            check(&limit.label, "group", &groups, name);
        }
    }
    for name in &config.admin_groups {
        check("`admin.groups`", "group", &groups, name);
    }
    warnings
}

/// "; the nearest is `x`" for the name that is most like `name`, or nothing if there are none.
fn nearest(name: &str, known: &BTreeSet<&str>) -> String {
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let names = known.iter();
    let nearest = names.max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let hint = nearest.map(|name| format!("; the nearest is {}", quoted(name)));
    hint.unwrap_or_default()
}

/// Whether `ask` has no effect. Under a default of deny, it only narrows what an `allow` grants.
/// Conditions are assumed to hold.
fn is_unreachable_ask(config: &Config, ask: &Rule, users: Option<&[Arc<Identity>]>) -> bool {
    if ask.effect != Effect::Ask || config.policy.default != Effect::Deny {
        return false;
    }
    let asked = Vec::from_iter(users.into_iter().flatten().filter(|user| ask.is_for(user)));
    let servers = config.servers.iter().map(|server| server.name.as_str());
    let servers = Vec::from_iter(servers.filter(|server| ask.pattern.reaches(server)));
    let reaches = |allow: &Rule| {
        let overlaps = |server: &&str| allow.pattern.overlaps(&ask.pattern, server);
        allow.effect == Effect::Allow
            && servers.iter().any(overlaps)
            && (asked.is_empty() || asked.iter().any(|user| allow.is_for(user)))
    };
    !config.policy.rules.iter().any(reaches)
}
