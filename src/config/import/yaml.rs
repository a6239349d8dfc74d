//! Writes the imported servers and rules as YAML.

use itertools::Itertools;

use super::discovery::FoundServer;
use super::rules::{HideRule, hide_rules};
use crate::config::parse::{MapEntry, Node, NodeValue};

pub fn configuration(servers: &[FoundServer]) -> String {
    let (mut text, mut rules) = (String::from("mcpServers:\n"), String::new());
    for server in servers {
        text += &member(1, &server.name, &server.entry);
        for rule in hide_rules(&server.name, &server.filters) {
            let hidden = match rule {
                HideRule::Tools(patterns) => list(patterns.iter().map(|pattern| scalar(pattern))),
                HideRule::When(condition) => {
                    format!(
                        "{}\n      when: {}",
                        scalar(&server.name),
                        scalar(&condition)
                    )
                }
            };
            rules += &format!("    - hide: {hidden}\n");
        }
    }
    if !rules.is_empty() {
        text += "\npolicy:\n  rules:\n";
    }
    text + &rules
}

fn member(depth: usize, key: &str, node: &Node) -> String {
    let start = format!("{}{}:", "  ".repeat(depth), scalar(key));
    if node.members().is_empty() {
        return format!("{start} {}\n", inline(node));
    }
    let members = node.members().iter();
    let mut members = members.map(|inner| member(depth + 1, &inner.key, &inner.node));
    format!("{start}\n{}", members.join(""))
}

fn inline(node: &Node) -> String {
    let member = |entry: &MapEntry| format!("{}: {}", scalar(&entry.key), inline(&entry.node));
    match &node.value {
        NodeValue::Null => "null".to_owned(),
        NodeValue::Scalar(text) => scalar(text),
        NodeValue::List(items) => list(items.iter().map(inline)),
        NodeValue::Map(members) => format!("{{{}}}", members.iter().map(member).join(", ")),
    }
}

fn list(mut items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.join(", "))
}

/// Writes a scalar, in quotes if it needs them. Our reader keeps the spelling of numbers and
/// booleans, so among plain words only `null` does.
fn scalar(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./".contains(c);
    let is_word = text.contains(char::is_alphanumeric) && text.chars().all(is_plain);
    if is_word && !text.eq_ignore_ascii_case("null") {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            // What does not show, or would drive a terminal.
            _ if c != '\'' && c.escape_debug().len() > 1 => {
                quoted += &format!("\\U{:08x}", u32::from(c))
            }
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
