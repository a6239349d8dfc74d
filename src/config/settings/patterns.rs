//! Patterns, and the check that each can match something.

use crate::config::diagnostic::{quoted, suggestion};
use crate::config::model::{RESERVED_NAME, ServerConfig};
use crate::config::parse::Field;
use crate::policy::{Pattern, PatternTarget};

const MAX_PATTERN_BYTES: usize = 512;

/// One pattern or a list of them. With no field, everything.
pub fn or_everything(field: Option<Field>, servers: &[ServerConfig]) -> Vec<Pattern> {
    match field {
        Some(list) => list.one_or_more(|item| pattern(item, servers)),
        None => vec![Pattern::new("*")],
    }
}

/// Reads a pattern. One that can match nothing is refused, since a denial with it would protect
/// nothing.
pub fn pattern(field: Field, servers: &[ServerConfig]) -> Option<Pattern> {
    let pattern = unchecked(field)?;
    let text = pattern.to_string();
    match pattern_error(&pattern, &text, servers).filter(|_| field.reader.all_files_parsed()) {
        Some(error) => field.reject(format!(
            "has {}, which {error}",
            quoted(field.as_written()?)
        )),
        None => Some(pattern),
    }
}

/// Reads a pattern, whether or not it can match anything.
pub fn unchecked(field: Field) -> Option<Pattern> {
    let text = field.text()?;
    if text.is_empty() || text.len() > MAX_PATTERN_BYTES {
        return field.reject(format!("needs patterns of 1 to {MAX_PATTERN_BYTES} bytes"));
    }
    Some(Pattern::new(&text))
}

/// Why the pattern cannot mean what its author wants, as a clause.
fn pattern_error(pattern: &Pattern, text: &str, servers: &[ServerConfig]) -> Option<String> {
    let unprefixed = text.strip_prefix("mcp__").unwrap_or(text);
    let head = unprefixed.split("__").next().unwrap_or_default();
    // Trying the server that the pattern names first keeps long lists of rules quick.
    let named = servers.iter().filter(|server| server.name == head);
    let reached = named.chain(servers).filter(|s| pattern.reaches(&s.name));
    let is_wild = text.contains(['*', '?']) && servers.iter().any(|server| server.name == head);
    let is_caught = |other: &&ServerConfig| {
        other.name != head && !unprefixed.starts_with(&other.name) && pattern.reaches(&other.name)
    };
    if let Some(other) = servers.iter().filter(|_| is_wild).find(is_caught) {
        return Some(format!(
            "would also match the server {}; give that another name",
            quoted(&other.name)
        ));
    }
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
    let matches = |tool: &str| pattern.matches(PatternTarget::tool(&server.name, tool));
    if server.rename.iter().any(|(original, _)| matches(original)) {
        return None;
    }
    let mut renames = server.rename.iter();
    let (original, _) =
        renames.find(|(_, new)| matches(new) && text.ends_with(&format!("__{new}")))?;
    Some(format!("{}__{original}", server.name))
}
