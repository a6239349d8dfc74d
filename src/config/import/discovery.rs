//! Finds and reads the clients' files, and keeps each entry that can run behind the gateway.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use url::Url;

use super::client_settings::ClientSettings;
use super::rules::{self, ToolFilter};
use super::{Import, ImportNote, mcp_remote, validation};
use crate::config::clients::{self, ClientApp, ClientContext, ProjectScope, TranslatedServer};
use crate::config::diagnostic::{ConfigError, Diagnostic, Location};
use crate::config::parse::variables::is_variable_name;
use crate::config::parse::{
    COMMENT_KEYS, ConfigDocument, Environment, MapEntry, Node, NodeValue, variables,
};

/// A server in the gateway's format, with its secrets still in it.
pub struct FoundServer {
    pub name: String,
    pub file: usize,
    pub location: Location,
    pub entry: Node,
    pub clients: Vec<ClientApp>,
    pub filters: Vec<ToolFilter>,
    /// As [`TranslatedServer::variables`].
    pub variables: Vec<(String, String)>,
}

/// The files that were read, with the servers found in them and the notes on those.
#[derive(Default)]
pub struct ClientDiscovery {
    documents: Vec<ConfigDocument>,
    pub found: Vec<FoundServer>,
    pub notes: Vec<ImportNote>,
}

pub fn discover(
    import: &Import,
    environment: &Environment,
) -> Result<ClientDiscovery, ConfigError> {
    let mut discovery = ClientDiscovery::default();
    let mut diagnostics = Vec::new();
    for (file, (path, client)) in files(import, environment).into_iter().enumerate() {
        let document = ConfigDocument::open_included(file, &path, true);
        let context = ClientContext {
            document: &document,
            environment,
            client,
            project: import.project,
            base: import.base,
            is_included: false,
        };
        let servers = match (&document.root, document.diagnostics.first()) {
            (Some(root), None) => clients::servers(root, &context),
            (_, diagnostic) => diagnostic.cloned().map_or(Ok(Vec::new()), Err),
        };
        discovery.documents.push(document);
        match servers {
            Ok(servers) => {
                if servers.is_empty() && !import.files.is_empty() {
                    let text = "it has no servers under `mcpServers`, `servers` or `mcp_servers`";
                    discovery.add_note(None, Location::File { file, offset: None }, text.into());
                }
                for server in servers {
                    discovery.add(server, file, import, environment);
                }
            }
            Err(diagnostic) if import.files.is_empty() => {
                let text = format!("not imported: {}", diagnostic.cause);
                discovery.add_note(None, diagnostic.location, text);
            }
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
    }
    if !diagnostics.is_empty() {
        return Err(ConfigDocument::locate(&discovery.documents, diagnostics));
    }
    Ok(discovery)
}

fn files(import: &Import, environment: &Environment) -> Vec<(PathBuf, Option<ClientApp>)> {
    if !import.files.is_empty() {
        let named = import.files.iter();
        return named.map(|path| (path.clone(), import.client)).collect();
    }
    let mut files = Vec::new();
    let clients = ClientApp::value_variants().iter().copied();
    for client in clients.filter(|client| import.client.is_none_or(|only| only == *client)) {
        let of_project = client.project_file().map(|file| import.project.join(file));
        for path in of_project.into_iter().chain(client.user_files(environment)) {
            // In the home folder, a project's file is the user's.
            if path.is_file() && !files.iter().any(|(known, _)| *known == path) {
                files.push((path, Some(client)));
            }
        }
    }
    files
}

impl ClientDiscovery {
    fn add(
        &mut self,
        mut server: TranslatedServer,
        file: usize,
        import: &Import,
        environment: &Environment,
    ) {
        let (name, location) = (server.entry.key.clone(), server.entry.location);
        if server.scope == ProjectScope::OtherProject && !import.all_projects {
            let project = server.workspace.display();
            let cause = format!("it is for the project {project}; --all-projects brings it in");
            return self.leave_out(&name, location.error(cause));
        }
        let mut notes = std::mem::take(&mut server.notes);
        let mut entry = server.entry.node.clone();
        let mut filters = rules::take_filters(&mut entry);
        let entry = mcp_remote::unwrap(&entry, &mut filters, &mut notes).unwrap_or(entry);
        if leads_to_gateway(&entry, import, environment) {
            return self.leave_out(&name, location.error("it is this gateway"));
        }
        let (entry, document) = (entry.under("server", location), &mut self.documents[file]);
        let mut entry = match validation::validate(entry, document, environment, &mut notes) {
            Ok(entry) => entry,
            Err(diagnostic) => return self.leave_out(&name, diagnostic),
        };
        let auth = entry.get("auth");
        if let Some(id) = auth.and_then(|auth| auth.get("oauth")?.get("clientId")) {
            let text = "its OAuth client must accept the gateway's redirect URI too";
            notes.push(id.location.error(text));
        }
        let settings = ClientSettings::of(&server, document, import.project, environment);
        filters.extend(settings.filters);
        notes.extend(settings.notes.into_iter().map(|text| location.error(text)));
        let missing = validation::missing_file(&entry, import.base, environment);
        server.blockers.extend(missing);
        for blocker in &server.blockers {
            let text = format!("imported as disabled: {}", blocker.cause);
            self.note(&name, blocker.location, text);
        }
        if settings.is_disabled || !server.blockers.is_empty() {
            entry.set("disabled", location, "true");
        }
        for note in notes {
            self.note(&name, note.location, note.cause);
        }
        inherit_for_container(&mut entry, location);
        entry.retain(|setting| !is_redundant(setting));
        self.found.push(FoundServer {
            name: name.to_string(),
            file,
            location,
            entry,
            clients: Vec::from_iter(server.client),
            filters,
            variables: server.variables,
        });
    }

    fn leave_out(&mut self, server: &str, reason: Diagnostic) {
        let text = format!("not imported: {}", reason.cause);
        self.note(server, reason.location, text);
    }

    pub fn note(&mut self, server: &str, location: Location, text: String) {
        self.add_note(Some(server.to_owned()), location, text);
    }

    fn add_note(&mut self, server: Option<String>, location: Location, text: String) {
        let location = self.cite(location);
        self.notes.push(ImportNote {
            server,
            location,
            text,
        });
    }

    /// Formats a location as `path:line`.
    pub fn cite(&self, location: Location) -> String {
        match location {
            Location::Named(name) => name.to_owned(),
            Location::File { file, .. } => {
                let document = &self.documents[file];
                let line = document.line(location).map(|line| format!(":{line}"));
                format!("{}{}", document.path.display(), line.unwrap_or_default())
            }
        }
    }

    pub fn files(&self) -> Vec<String> {
        let paths = self.documents.iter().map(|file| file.path.display());
        paths.map(|path| path.to_string()).collect()
    }
}

fn leads_to_gateway(entry: &Node, import: &Import, environment: &Environment) -> bool {
    let is_ours = |written: &str| {
        let (url, _) = variables::expand(written, environment, |_, _| ());
        Url::parse(&url).is_ok_and(|url| import.gateway.serves(&url))
    };
    let args = || entry.texts_of("args");
    let is_trunkline = program(entry).ends_with("trunkline");
    // A bridge may lead to another gateway, which is a server like any other.
    let is_bridge = args().any(|arg| arg.starts_with("--url"));
    let bridges_here = args().any(|arg| is_ours(arg.trim_start_matches("--url=")));
    entry.text_of("url").is_some_and(is_ours) || (is_trunkline && (!is_bridge || bridges_here))
}

fn program(entry: &Node) -> &Path {
    Path::new(entry.text_of("command").unwrap_or_default())
}

/// Adds the `NAME` of each `docker run -e NAME` to `inheritEnv`. The client passed on its whole
/// environment, and the gateway does not.
fn inherit_for_container(entry: &mut Node, location: Location) {
    if !program(entry).ends_with("docker") && !program(entry).ends_with("podman") {
        return;
    }
    let is_set = |name: &str| entry.get("env").and_then(|env| env.get(name)).is_some();
    let is_passed = |name: &str| is_variable_name(name) && !is_set(name);
    let mut inherited = entry.items_of("inheritEnv").to_vec();
    for pair in entry.items_of("args").windows(2) {
        if matches!(pair[0].text(), Some("-e" | "--env")) && pair[1].text().is_some_and(is_passed) {
            inherited.push(pair[1].clone());
        }
    }
    entry.set("inheritEnv", location, inherited);
}

/// Whether to drop the setting: an empty one that editors always write, or a comment, which may
/// hold a secret.
fn is_redundant(setting: &MapEntry) -> bool {
    match (&*setting.key, &setting.node.value) {
        ("args" | "inheritEnv", NodeValue::List(items)) => items.is_empty(),
        (_, NodeValue::Map(members)) => members.is_empty(),
        ("type", _) => setting.node.text() == Some("stdio"),
        ("disabled", _) => setting.node.text() == Some("false"),
        (key, _) => COMMENT_KEYS.contains(&key),
    }
}
