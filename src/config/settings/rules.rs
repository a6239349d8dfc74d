//! Reads the default and the rules of `policy`, and `profiles`.

use std::sync::Arc;

use super::auth::principals;
use super::patterns::{self, pattern};
use super::server::check_endpoint_name;
use super::{hooks, limits, output};
use crate::config::diagnostic::quoted;
use crate::config::model::{Auth, Profile, ServerConfig};
use crate::config::parse::values::{name, word};
use crate::config::parse::{ConfigSection, Field, keys};
use crate::policy::{Condition, Effect, Policy, Rule};

keys! {
    pub mod key {
        /// `allow`, `ask` or `deny`, where no rule applies.
        DEFAULT = "default": Choice(DEFAULTS) = "allow";
        /// The rules, in any order: `hide` wins, then `deny`, `ask` and `allow`.
        RULES = "rules": List(&NeedsOne(effect_key::ALL, &Section(&[effect_key::ALL, rule_key::ALL])));
        /// [Services](oversight.md#hooks) that check calls, results or input requests.
        HOOKS = "hooks": List(&hooks::SHAPE);
        /// Bounds on the rate and the number of calls.
        LIMITS = "limits": List(&Section(&[limits::key::ALL]));
    }

    mod effect_key {
        /// The patterns to allow: `server`, `server__tool` or a glob of these, by original names.
        ALLOW = "allow": OneOrMore(&Text);
        /// The patterns whose calls need a confirmation.
        ASK = "ask": OneOrMore(&Text);
        /// The patterns to deny.
        DENY = "deny": OneOrMore(&Text);
        /// The patterns to hide.
        HIDE = "hide": OneOrMore(&Text);
    }

    mod rule_key {
        /// Limits the rule to these users.
        USERS = "users": OneOrMore(&Text);
        /// Limits the rule to the users of these groups.
        GROUPS = "groups": OneOrMore(&Text);
        /// A CEL condition over `user`, `server`, `tool`, `uri` and `args`.
        WHEN = "when": Text;
        /// For `ask`: the groups who decide, in place of the caller.
        APPROVERS = "approvers": OneOrMore(&Text);
        /// What the model is told.
        REASON = "reason": Text;
    }

    pub mod profile_key {
        /// The patterns of what it serves, by default every server.
        INCLUDE = "include": OneOrMore(&Text);
        /// `search` lists `trunkline__search_tools` and `trunkline__call_tool` in place of the
        /// servers' tools.
        TOOLS = "tools": Choice(TOOL_MODES) = "list";
        /// Adds `trunkline__list_resources` and `trunkline__read_resource`, for clients that only
        /// know tools.
        RESOURCE_TOOLS = "resourceTools": Flag = false;
        /// This profile's own caps.
        OUTPUT = "output": Section(&[output::override_key::ALL]);
    }
}

const MAX_REASON_BYTES: usize = 2048;

const DEFAULTS: &[&str] = &["allow", "ask", "deny"];
const TOOL_MODES: &[&str] = &["list", "search"];

pub fn policy(mut section: ConfigSection, servers: &[ServerConfig], auth: Option<&Auth>) -> Policy {
    // The strictest of all files counts, so that a later one cannot lift a denial.
    let defaults = section.layers(key::DEFAULT).into_iter();
    let defaults = defaults.map(|field| match word(DEFAULTS)(field) {
        Some("allow") => Effect::Allow,
        Some("ask") => Effect::Ask,
        // After an error in the default too, so that no `allow` is blamed for it.
        _ => Effect::Deny,
    });
    let default = defaults.min().unwrap_or_default();
    let entries = section.all_items(key::RULES, |entry| rules(entry, default, servers, auth));
    section.finish();
    Policy {
        default,
        entry_count: entries.len(),
        rules: entries.concat(),
    }
}

/// One rule for each pattern of the entry.
fn rules(
    field: Field,
    default: Effect,
    servers: &[ServerConfig],
    auth: Option<&Auth>,
) -> Option<Vec<Rule>> {
    let mut entry = ConfigSection::of(field)?;
    let effects = [
        (effect_key::ALLOW, Effect::Allow),
        (effect_key::ASK, Effect::Ask),
        (effect_key::DENY, Effect::Deny),
        (effect_key::HIDE, Effect::Hide),
    ]
    .map(|(key, effect)| entry.get(key).zip(Some(effect)));
    let effects = Vec::from_iter(effects.into_iter().flatten());
    let (users, groups) = (entry.get(rule_key::USERS), entry.get(rule_key::GROUPS));
    let (when, approvers) = (entry.get(rule_key::WHEN), entry.get(rule_key::APPROVERS));
    let reason = entry.read(rule_key::REASON, reason).map(Arc::from);
    let misspelled = entry.finish();
    match effects[..] {
        [(_, effect)] => {
            if let Some(list) = approvers.filter(|_| effect != Effect::Ask) {
                list.report_key("`approvers` is only for `ask`");
            }
            let has_no_effect = effect == Effect::Allow && default == Effect::Allow;
            if let Some(limit) = users.or(groups).or(when).filter(|_| has_no_effect) {
                limit.report_needs(format!(
                    "an `allow` with `{}` restricts nothing while the default allows everyone; \
                     set `default: deny`, or use `deny`",
                    limit.name
                ));
            }
        }
        [] if misspelled => {}
        _ => field.report_key("a rule needs exactly one of `allow`, `ask`, `deny` and `hide`"),
    }
    let users =
        users.map(|list| Arc::from(principals(list, auth.is_some(), |item| user(item, auth))));
    let [groups, approvers] =
        [groups, approvers].map(|list| Some(Arc::from(principals(list?, auth.is_some(), name))));
    let hides = effects.iter().any(|(_, effect)| *effect == Effect::Hide);
    let when = when.and_then(|field| match condition(field)? {
        when if hides && when.reads_time() => field.reject(
            "cannot read `now` in a `hide`, since listings do not change with the time; use `deny`",
        ),
        when => Some(Arc::new(when)),
    });
    let rules = effects.into_iter().flat_map(|(list, effect)| {
        list.one_or_more(|item| {
            let pattern = pattern(item, servers)?;
            let label = item.label(format!("{} {pattern}", list.name));
            Some(Rule {
                reason: reason.clone(),
                users: users.clone().unwrap_or_default(),
                groups: groups.clone().unwrap_or_default(),
                when: when.clone(),
                approvers: approvers.clone(),
                ..Rule::new(effect, pattern, &label)
            })
        })
    });
    Some(rules.collect())
}

fn condition(field: Field) -> Option<Condition> {
    field.parse(|text| Condition::compile(text, field.as_written().unwrap_or_default()))
}

/// Reads a user's name. One that nobody can have is refused, since a denial with it would stop
/// nobody.
pub fn user(field: Field, auth: Option<&Auth>) -> Option<String> {
    let text = field.text()?;
    let keys = auth.map_or(&[][..], |auth| &auth.keys);
    let issuers = auth.map(Auth::issuer_names).unwrap_or_default();
    let (issuer, subject) = text.split_once('#').unwrap_or_default();
    let is_qualified = issuers.contains(issuer) && !subject.is_empty();
    if is_qualified || keys.iter().any(|key| key.user == text) {
        return Some(text);
    }
    if issuers.len() > 1 {
        return field.reject(format!(
            "has {}, which is no key's user; with several issuers, write `<issuer>#<subject>`",
            quoted(field.as_written()?)
        ));
    }
    name(field)
}

fn reason(field: Field) -> Option<String> {
    field.parse(|text| match text.len() {
        0..=MAX_REASON_BYTES => Ok(text.trim().to_owned()),
        _ => Err(format!("is longer than {MAX_REASON_BYTES} bytes")),
    })
}

pub fn profiles(named: Vec<(Field, Vec<Field>)>, servers: &[ServerConfig]) -> Vec<Profile> {
    let profiles = named.into_iter().filter_map(|(field, replaced)| {
        for earlier in replaced {
            profile(earlier.inactive(), servers);
        }
        profile(field, servers)
    });
    profiles.collect()
}

fn profile(field: Field, servers: &[ServerConfig]) -> Option<Profile> {
    check_endpoint_name(field, "profile");
    if servers.iter().any(|server| server.name == field.name) {
        let name = quoted(field.name);
        field.report_key(format!(
            "the profile {name} has the name, and so the path, of a server"
        ));
    }
    let mut section = ConfigSection::of(field)?;
    let include = patterns::or_everything(section.get(profile_key::INCLUDE), servers);
    let searches_tools = section.read(profile_key::TOOLS, word(TOOL_MODES)) == Some("search");
    let resource_tools = section.flag(profile_key::RESOURCE_TOOLS);
    let (max_output_bytes, max_binary_bytes) =
        output::overrides(section.section(profile_key::OUTPUT));
    section.finish();
    Some(Profile {
        name: field.name.to_owned(),
        include,
        searches_tools,
        resource_tools,
        max_output_bytes,
        max_binary_bytes,
    })
}
