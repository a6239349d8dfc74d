//! Other clients' spellings of a server, rewritten as ours. Every node keeps its place, and a key
//! that is not known here stays, to be reported as unknown.

use std::path::Path;

use crate::config::document::{Document, Entry, Node, Value};

/// They steer only the client's own display, prompts and start-up.
const CLIENTS_OWN: &[&str] = &["dev", "gallery", "version", "trust", "required"];

/// The only values in which an untrusted file may use variables. The others can reach messages and listings.
const EXPANDED: &[&str] = &[
    "command", "args", "cwd", "env", "envFile", "url", "headers", "caFile",
];

/// The map of the file's servers. Its other keys are left out.
pub fn servers(root: &Node, document: &Document) -> Node {
    if !matches!(root.value, Value::Map(_)) {
        return root.clone();
    }
    let mut servers = Vec::new();
    for group in root.members() {
        let is_codex = match &*group.key {
            "mcp_servers" => true,
            "mcpServers" | "servers" => false,
            _ => continue,
        };
        if matches!(group.node.value, Value::Scalar(_) | Value::List(_)) {
            return group.node.clone();
        }
        servers.extend(group.node.members().iter().map(|entry| Entry {
            node: server(&entry.node, is_codex, document),
            ..entry.clone()
        }));
    }
    root.with(Value::Map(servers.into()))
}

fn server(node: &Node, is_codex: bool, document: &Document) -> Node {
    if !matches!(node.value, Value::Map(_)) {
        return node.clone();
    }
    let workspace = workspace(&document.folder);
    let workspace = literal(&workspace.to_string_lossy());
    let in_editor = |text: &str| {
        text.replace("${userHome}", "${HOME}")
            .replace("${workspaceFolder}", &workspace)
    };
    let (mut settings, mut headers) = (Vec::new(), Vec::new());
    for entry in node
        .members()
        .iter()
        .filter(|entry| !CLIENTS_OWN.contains(&&*entry.key))
    {
        let respelled = |key: &str, respell: &dyn Fn(&str) -> String| Entry {
            key: key.into(),
            place: entry.place,
            node: map_text(&entry.node, respell),
        };
        let is_map = matches!(entry.node.value, Value::Map(_));
        let key = match &*entry.key {
            "httpUrl" | "serverUrl" => "url",
            "http_headers" => "headers",
            "env_vars" => "inheritEnv",
            "startup_timeout_ms" => "startupTimeout",
            other => other,
        };
        // Codex expands nothing.
        let expands = !is_codex && (document.is_trusted || EXPANDED.contains(&key));
        let text: &dyn Fn(&str) -> String = if expands { &in_editor } else { &literal };
        let seconds = |text: &str| format!("{}s", literal(text));
        match key {
            "headers" if is_map => headers.extend_from_slice(respelled(key, text).node.members()),
            "env_http_headers" if is_map => {
                headers.extend_from_slice(
                    respelled(key, &|name| format!("${{{name}}}"))
                        .node
                        .members(),
                );
            }
            "bearer_token_env_var" => headers.push(respelled("Authorization", &|name| {
                format!("Bearer ${{{name}}}")
            })),
            "startup_timeout_sec" => settings.push(respelled("startupTimeout", &seconds)),
            "tool_timeout_sec" => settings.push(respelled("timeout", &seconds)),
            "enabled" => settings.push(respelled("disabled", &opposite)),
            _ => settings.push(respelled(key, text)),
        }
    }
    let added = |key: &str, value| Entry {
        key: key.into(),
        place: node.place,
        node: node.with(value),
    };
    if !headers.is_empty() {
        settings.push(added("headers", Value::Map(headers.into())));
    }
    let has = |key: &str| settings.iter().any(|entry| &*entry.key == key);
    if has("command") && !has("cwd") && is_editors(&document.folder) {
        settings.push(added("cwd", Value::Scalar(workspace.into())));
    }
    node.with(Value::Map(settings.into()))
}

fn is_editors(folder: &Path) -> bool {
    folder.ends_with(".vscode") || folder.ends_with(".cursor")
}

fn workspace(folder: &Path) -> &Path {
    folder
        .parent()
        .filter(|_| is_editors(folder))
        .unwrap_or(folder)
}

fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

fn opposite(flag: &str) -> String {
    flag.parse::<bool>()
        .map_or_else(|_| String::new(), |flag| (!flag).to_string())
}

fn map_text(node: &Node, respell: &dyn Fn(&str) -> String) -> Node {
    let entry = |entry: &Entry| Entry {
        node: map_text(&entry.node, respell),
        ..entry.clone()
    };
    node.with(match &node.value {
        Value::Null => Value::Null,
        Value::Scalar(text) => Value::Scalar(respell(text).into()),
        Value::List(items) => {
            Value::List(items.iter().map(|item| map_text(item, respell)).collect())
        }
        Value::Map(entries) => Value::Map(entries.iter().map(entry).collect()),
    })
}
