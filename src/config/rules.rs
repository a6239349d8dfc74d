//! `policy` and `profiles`.

use super::mistake::quoted;
use super::patterns::{self, pattern};
use super::reader::Field;
use super::section::{NOT_SUPPORTED, Section};
use super::server::check_endpoint_name;
use super::settings::{Profile, ServerConfig};
use super::values::{choice, flag};
use crate::policy::{Effect, Policy, Rule};

const MAX_REASON_BYTES: usize = 2048;

const EFFECTS: [(&str, Effect); 3] = [
    ("allow", Effect::Allow),
    ("deny", Effect::Deny),
    ("hide", Effect::Hide),
];

pub fn policy(mut section: Section, servers: &[ServerConfig]) -> Policy {
    // Every file counts, so that a later one cannot lift a denial.
    let defaults = section.layers("default").into_iter();
    let defaults: Vec<_> = defaults.filter_map(denies).collect();
    let lists = section.layers("rules").into_iter();
    let rules = lists.flat_map(|list| list.list(|entry| rules(entry, servers)));
    let policy = Policy {
        deny_by_default: defaults.contains(&true),
        rules: rules.flatten().collect(),
    };
    section.finish();
    policy
}

fn denies(default: Field) -> Option<bool> {
    if default.text()? == "ask" {
        return default.reject(format!("of `ask` {NOT_SUPPORTED}"));
    }
    choice(&[("allow", false), ("deny", true)])(default)
}

/// One rule for each pattern of the entry.
fn rules(field: Field, servers: &[ServerConfig]) -> Option<Vec<Rule>> {
    let mut entry = Section::of(field)?;
    let asks = entry.refuse(&["ask"]);
    entry.refuse(&["when", "users", "groups", "approvers"]);
    let reason = entry.read("reason", reason);
    let effects = EFFECTS.map(|(key, effect)| entry.get(key).zip(Some(effect)));
    let misspelled = entry.finish();
    let count = effects.iter().flatten().count();
    if count > 1 || (count == 0 && !asks && !misspelled) {
        field.report_key("a rule needs exactly one of `allow`, `deny` and `hide`");
    }
    let rules = effects.into_iter().flatten().flat_map(|(list, effect)| {
        list.one_or_more(|item| {
            Some(Rule {
                effect,
                pattern: pattern(item, servers)?,
                reason: reason.clone(),
            })
        })
    });
    Some(rules.collect())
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
            profile(earlier.dormant(), servers);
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
    let mut section = Section::of(field)?;
    let include = patterns::or_everything(section.get("include"), servers);
    section.read("tools", |tools| match &*tools.text()? {
        "search" => tools.reject(format!("of `search` {NOT_SUPPORTED}")),
        _ => choice(&[("list", ())])(tools),
    });
    if let Some(setting) = section.get("resourceTools")
        && flag(setting) == Some(true)
    {
        setting.reject::<()>(format!("of `true` {NOT_SUPPORTED}"));
    }
    section.finish();
    let name = field.name.to_owned();
    Some(Profile { name, include })
}
