//! `policy` and `profiles`, and the check that each of their patterns can match something.

use super::mistake::{quoted, suggestion};
use super::reader::Field;
use super::section::{NOT_SUPPORTED, Section};
use super::server::check_endpoint_name;
use super::settings::{Profile, RESERVED_NAME, ServerConfig};
use super::values::{choice, flag};
use crate::policy::{Effect, Pattern, Policy, Rule, Target};

const MAX_PATTERN_BYTES: usize = 512;
const MAX_REASON_BYTES: usize = 2048;

const EFFECTS: [(&str, Effect); 3] = [
    ("allow", Effect::Allow),
    ("deny", Effect::Deny),
    ("hide", Effect::Hide),
];

pub fn policy(mut section: Section, servers: &[ServerConfig]) -> Policy {
    section.refuse(&["hooks", "limits"]);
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
    let include = match section.get("include") {
        Some(list) => list.one_or_more(|item| pattern(item, servers)),
        None => vec![Pattern::new("*")],
    };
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

/// A pattern that can match nothing is refused: as a denial, it would protect nothing.
fn pattern(field: Field, servers: &[ServerConfig]) -> Option<Pattern> {
    let text = field.text()?;
    if text.is_empty() || text.len() > MAX_PATTERN_BYTES {
        return field.reject(format!("needs patterns of 1 to {MAX_PATTERN_BYTES} bytes"));
    }
    let pattern = Pattern::new(&text);
    match flaw(&pattern, &text, servers).filter(|_| field.reader.sees_everything()) {
        Some(flaw) => field.reject(format!("has {}, which {flaw}", quoted(field.written()?))),
        None => Some(pattern),
    }
}

fn flaw(pattern: &Pattern, text: &str, servers: &[ServerConfig]) -> Option<String> {
    let unprefixed = text.strip_prefix("mcp__").unwrap_or(text);
    let head = unprefixed.split("__").next().unwrap_or_default();
    // Trying the server that the pattern names first keeps long lists of rules quick.
    let named = servers.iter().filter(|server| server.name == head);
    let reached = named.chain(servers).filter(|s| pattern.reaches(&s.name));
    let mut renamed = None;
    for server in reached {
        renamed = Some(original_name(pattern, text, server)?);
    }
    if let Some(original) = renamed {
        let original = quoted(&original);
        return Some(format!(
            "only fits a `rename`; use the original name, {original}"
        ));
    }
    if let Some(server) = servers.iter().find(|s| pattern.reaches(&s.prefix)) {
        let name = quoted(&server.name);
        return Some(format!(
            "only fits a `prefix`; use the server's name, {name}"
        ));
    }
    if text == "*" {
        return None;
    }
    if head == RESERVED_NAME {
        return Some("names the gateway's own tools; those are always offered".into());
    }
    let hint = suggestion(head, servers.iter().map(|server| server.name.as_str()));
    Some(format!("matches no configured server{hint}"))
}

/// The original name of the tool of `server` that the pattern spells out by its new name.
fn original_name(pattern: &Pattern, text: &str, server: &ServerConfig) -> Option<String> {
    let matches = |tool: &str| pattern.matches(Target::tool(&server.name, tool));
    if server.rename.iter().any(|(original, _)| matches(original)) {
        return None;
    }
    let mut renames = server.rename.iter();
    let (original, _) =
        renames.find(|(_, new)| matches(new) && text.ends_with(&format!("__{new}")))?;
    Some(format!("{}__{original}", server.name))
}
