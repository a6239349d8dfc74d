//! Reads what clients keep about a server outside its file: Claude Code's permissions, and the
//! lists by which Claude Code and Gemini CLI disable servers.

use std::path::{Path, PathBuf};

use itertools::{Itertools, chain};

use super::rules::ToolFilter;
use crate::config::clients::{ClientApp, TranslatedServer, open_project};
use crate::config::parse::{ConfigDocument, Environment, Node};

/// What a client's other files say about one server.
#[derive(Default)]
pub struct ClientSettings {
    pub is_disabled: bool,
    pub filters: Vec<ToolFilter>,
    pub notes: Vec<String>,
}

impl ClientSettings {
    pub fn of(
        server: &TranslatedServer,
        document: &ConfigDocument,
        project: &Path,
        environment: &Environment,
    ) -> ClientSettings {
        let mut found = ClientSettings::default();
        let name = &*server.entry.key;
        let user_files = server.client.map(|client| client.user_files(environment));
        match (server.client, user_files.as_deref()) {
            (Some(ClientApp::Gemini), Some([file, ..])) => {
                let switches = found.open(&file.with_file_name("mcp-server-enablement.json"));
                let switch = switches.and_then(|all| all.get(name.to_lowercase().trim()).cloned());
                found.is_disabled =
                    switch.is_some_and(|one| one.text_of("enabled") == Some("false"));
            }
            (Some(ClientApp::ClaudeCode), Some([file, ..])) => {
                let is_shared = document.path.ends_with(".mcp.json");
                let state = is_shared.then(|| found.open(file)).flatten();
                let own = state.as_ref().and_then(|root| open_project(root, project));
                let files = claude_settings(&server.workspace, environment);
                let settings = Vec::from_iter(files.iter().filter_map(|file| found.open(file)));
                for settings in chain(&settings, own.map(|own| &own.node)) {
                    let lists = |key| settings.texts_of(key).contains(name);
                    found.is_disabled |= is_shared
                        && (lists("disabledMcpjsonServers") || lists("disabledMcpServers"));
                    found.permissions(settings, name);
                }
            }
            _ => {}
        }
        found
    }

    /// Carries over Claude Code's `permissions`, which would not match the tools' names behind the
    /// gateway.
    fn permissions(&mut self, settings: &Node, server: &str) {
        let Some(permissions) = settings.get("permissions") else {
            return;
        };
        let server = server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let prefix = format!("mcp__{server}");
        let globs = |effect| {
            let rules = permissions.texts_of(effect);
            rules.filter_map(|rule| match rule.strip_prefix(&prefix)? {
                "" => Some("*"),
                rest => rest.strip_prefix("__"),
            })
        };
        let denied = globs("deny").map(|glob| ToolFilter::glob(glob, false));
        self.filters.extend(denied);
        if globs("ask").next().is_some() {
            let note =
                "Claude Code's `permissions.ask` names its tools; an `ask` rule does that here";
            self.notes.push(note.into());
        }
    }

    fn open(&mut self, path: &Path) -> Option<Node> {
        let path = Some(path).filter(|path| path.is_file())?;
        let document = ConfigDocument::open_included(0, path, true);
        if document.root.is_none() {
            self.notes.push(format!(
                "{} cannot be read, so what it says of this server is left out",
                path.display()
            ));
        }
        document.root
    }
}

fn claude_settings(workspace: &Path, environment: &Environment) -> Vec<PathBuf> {
    let usual = environment.folder("HOME").map(|home| home.join(".claude"));
    let users = environment.folder("CLAUDE_CONFIG_DIR").or(usual);
    let projects =
        ["settings.json", "settings.local.json"].map(|name| workspace.join(".claude").join(name));
    chain(users.map(|folder| folder.join("settings.json")), projects).collect()
}
