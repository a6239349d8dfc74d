//! Translates the keys of one server in another client's file.

use std::path::Path;

use super::variables::VariableTranslator;
use super::{ClientApp, ClientContext, ServerGroup, TOOL_FILTERS, TranslatedServer, oauth};
use crate::config::diagnostic::{Diagnostic, Location, quoted};
use crate::config::parse::{MapEntry, Node, Template};

/// The keys that affect only the client's own display, prompts and start-up.
const CLIENT_ONLY_KEYS: &[&str] = &[
    "alwaysAllow",
    "alwaysLoad",
    "autoApprove",
    "dev",
    "gallery",
    "name",
    "required",
    "supports_parallel_tool_calls",
    "trust",
    "version",
];

/// The only values in which an untrusted file may use variables. The others can reach messages and listings.
const EXPANDED: &[&str] = &[
    "command", "args", "cwd", "env", "envFile", "url", "headers", "caFile",
];

/// Builds the translated settings of one server.
struct EntryTranslator<'a> {
    translator: VariableTranslator<'a>,
    settings: Node,
    headers: Vec<MapEntry>,
    notes: Vec<Diagnostic>,
}

/// Translates one server. With `is_disabled`, the result has `disabled: true`.
pub fn translate(
    server: &MapEntry,
    is_disabled: bool,
    group: &ServerGroup,
    context: &ClientContext,
) -> TranslatedServer {
    let mut translation = EntryTranslator {
        translator: VariableTranslator::new(group, context),
        settings: server.node.clone(),
        headers: Vec::new(),
        notes: Vec::new(),
    };
    if server.node.is_map() {
        translation.add_all(&server.node, is_disabled);
    }
    TranslatedServer {
        entry: translation.settings.under(&server.key, server.location),
        client: group.client,
        scope: group.scope,
        workspace: group.workspace.clone(),
        variables: translation.translator.variables.into_inner(),
        blockers: translation.translator.blockers.into_inner(),
        notes: translation.notes,
    }
}

impl EntryTranslator<'_> {
    fn add_all(&mut self, server: &Node, is_disabled: bool) {
        let (location, client) = (server.location, self.translator.group.client);
        let mut members = server.members().to_vec();
        members.retain(|entry| !CLIENT_ONLY_KEYS.contains(&&*entry.key) && !entry.node.is_null());
        // Of two spellings of one setting, the client takes the first of these.
        for (winner, loser) in [
            ("httpUrl", "url"),
            ("serverUrl", "url"),
            ("startup_timeout_sec", "startup_timeout_ms"),
        ] {
            if members.iter().any(|entry| &*entry.key == winner) {
                members.retain(|entry| &*entry.key != loser);
            }
        }
        oauth::translate(&mut members, client);
        self.settings = server.with(Vec::<MapEntry>::new());
        members.iter().for_each(|entry| self.add(entry));
        if !self.headers.is_empty() {
            let headers = MapEntry::new("headers", location, self.headers.clone());
            self.settings.push(headers);
        }
        if is_disabled {
            self.settings.set("disabled", location, "true");
        }
        self.anchor_paths(location);
    }

    fn add(&mut self, entry: &MapEntry) {
        let key = match &*entry.key {
            "httpUrl" | "serverUrl" => "url",
            "http_headers" => "headers",
            "startup_timeout_ms" => "startupTimeout",
            other => other,
        };
        let (translator, client) = (&self.translator, self.translator.group.client);
        let expands = translator.context.document.is_trusted || EXPANDED.contains(&key);
        let value = |text: &str, location| {
            if expands {
                translator.translate(text, location).to_string()
            } else {
                Template::escape(text)
            }
        };
        let translated = |key: &str, translate: &dyn Fn(&str, Location) -> String| {
            entry.node.map_text(&translate).under(key, entry.location)
        };
        let seconds = |text: &str, _| format!("{}s", Template::escape(text));
        let (is_map, text) = (entry.node.is_map(), entry.node.text());
        let setting = match key {
            "headers" if is_map => {
                let headers = entry.node.map_text(&value);
                return self.headers.extend_from_slice(headers.members());
            }
            "env_http_headers" if is_map => {
                let headers = entry.node.map_text(&|name, _| format!("${{{name}}}"));
                return self.headers.extend_from_slice(headers.members());
            }
            "bearer_token_env_var" => {
                let header = translated("Authorization", &|name, _| format!("Bearer ${{{name}}}"));
                return self.headers.push(header);
            }
            "default_tools_approval_mode" | "tools" if client == Some(ClientApp::Codex) => {
                return self.approvals(entry);
            }
            "sandboxEnabled" if text != Some("false") => {
                let cause = "VS Code runs it in a sandbox, whose settings the gateway does not read; give it a `sandbox` of the gateway's";
                return translator.block(entry.location, cause);
            }
            "sandboxEnabled" => return,
            // VS Code's setting of this name is a map of maps, which the gateway's is not.
            "sandbox"
                if entry
                    .node
                    .members()
                    .iter()
                    .any(|it| !it.node.members().is_empty()) =>
            {
                return;
            }
            // Servers' manuals give seconds here, for other clients. Of these, only Gemini CLI heeds so few milliseconds.
            "timeout"
                if client.is_some_and(|client| client != ClientApp::Gemini)
                    && text.is_some_and(|text| matches!(text.parse::<u32>(), Ok(1..1000))) =>
            {
                return;
            }
            // VS Code falls back to SSE, as we do without a `type`.
            "type" if client == Some(ClientApp::VsCode) && text == Some("http") => return,
            // In VS Code, `null` unsets a variable.
            "env" if is_map && client == Some(ClientApp::VsCode) => {
                let mut env = translated(key, &value);
                env.node.retain(|variable| !variable.node.is_null());
                env
            }
            "env_vars" if !entry.node.items().is_empty() => {
                let items = entry.node.items().iter();
                let names = items.map(|item| item.get("name").unwrap_or(item));
                let names = names.map(|name| name.map_text(&|name, _| Template::escape(name)));
                MapEntry::new("inheritEnv", entry.location, Vec::from_iter(names))
            }
            "env_vars" => translated("inheritEnv", &value),
            "startup_timeout_sec" => translated("startupTimeout", &seconds),
            "tool_timeout_sec" => translated("timeout", &seconds),
            "enabled" => translated("disabled", &|flag, _| opposite(flag)),
            // Gemini CLI reads `name(anything)` as `name`, here alone.
            "includeTools" => translated(key, &|tool, _| {
                tool.split('(').next().unwrap_or(tool).to_owned()
            }),
            _ if TOOL_FILTERS.iter().any(|(filter, _)| *filter == key) => entry.clone(),
            _ => translated(key, &value),
        };
        self.settings.push(setting);
    }

    /// Notes where Codex is told to ask before a tool runs, which is not carried over.
    fn approvals(&mut self, entry: &MapEntry) {
        let tools = entry.node.members().iter();
        let modes = tools.filter_map(|tool| tool.node.text_of("approval_mode"));
        let mut modes = modes.chain(entry.node.text());
        if modes.any(|mode| !matches!(mode, "auto" | "approve")) {
            let key = quoted(&entry.key);
            let cause = format!("{key} has Codex ask before a call; an `ask` rule does that here");
            self.notes.push(entry.location.error(cause));
        }
    }

    /// Rewrites relative paths so that they keep their meaning. A client runs a process in its
    /// workspace and looks for a relative command from there, whereas the gateway starts both at
    /// the file's folder.
    fn anchor_paths(&mut self, location: Location) {
        let workspace = &self.translator.group.workspace;
        let base = self.translator.context.base;
        let settings = &mut self.settings;
        if workspace != base {
            let start = Template::escape(&workspace.to_string_lossy());
            anchor(settings, &["cwd", "envFile", "caFile"], &start);
            if settings.get("command").is_some() && settings.get("cwd").is_none() {
                settings.set("cwd", location, start);
            }
        }
        let Some(cwd) = settings.text_of("cwd").map(str::to_owned) else {
            return;
        };
        let command = settings.text_of("command").unwrap_or_default();
        if command.contains('/') && !cwd.contains("${userDir}") {
            anchor(settings, &["command"], &cwd);
        }
        if cwd == "." || Path::new(&cwd) == base {
            settings.remove("cwd");
        }
    }
}

/// Makes the relative paths under `keys` start at `folder`.
fn anchor(settings: &mut Node, keys: &[&str], folder: &str) {
    let anchored = |path: &str, _| match path {
        "." => folder.to_owned(),
        _ if path.is_empty() || path.starts_with(['/', '~']) || path.starts_with("${") => {
            path.to_owned()
        }
        _ => format!("{folder}/{}", path.trim_start_matches("./")),
    };
    for entry in settings.members_mut() {
        if keys.contains(&&*entry.key) {
            entry.node = entry.node.map_text(&anchored);
        }
    }
}

fn opposite(flag: &str) -> String {
    flag.parse::<bool>()
        .map_or_else(|_| String::new(), |flag| (!flag).to_string())
}
