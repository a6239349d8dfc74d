//! Translates other clients' files into the gateway's format, for `include` and `import` alike.
//!
//! This file finds the servers in a client's file. `entry` translates their keys, and `variables`
//! the variables in their values. Every node keeps its location.

mod app;
mod entry;
mod oauth;
mod variables;

use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

pub use self::app::ClientApp;
use super::diagnostic::Diagnostic;
use super::parse::{ConfigDocument, Environment, MapEntry, Node};

/// Keys by which clients choose a server's tools, and whether they name the ones to keep.
pub const TOOL_FILTERS: [(&str, bool); 5] = [
    ("enabled_tools", true),
    ("includeTools", true),
    ("disabled_tools", false),
    ("disabledTools", false),
    ("excludeTools", false),
];

/// Where and for whom a client's file is read.
pub struct ClientContext<'a> {
    pub document: &'a ConfigDocument,
    pub environment: &'a Environment,
    /// Whose file it is, if the user has said.
    pub client: Option<ClientApp>,
    /// The folder that the client is taken to be open in.
    pub project: &'a Path,
    /// Where relative paths will start, once the entries are read as ours.
    pub base: &'a Path,
    /// Whether the file is read in place, and so may use the gateway's own variables.
    pub is_included: bool,
}

/// One server of a client's file, in the gateway's format.
pub struct TranslatedServer {
    /// The entry, with our keys except for [`TOOL_FILTERS`]. An unknown key stays, for the reader
    /// to report.
    pub entry: MapEntry,
    pub client: Option<ClientApp>,
    pub scope: ProjectScope,
    /// The folder in which the client runs it.
    pub workspace: PathBuf,
    /// The variables that the client fills in by other means, each with where its value comes from.
    pub variables: Vec<(String, String)>,
    /// Why it cannot run here as it does in its client.
    pub blockers: Vec<Diagnostic>,
    /// What is left out, although the server could run without it.
    pub notes: Vec<Diagnostic>,
}

/// Which projects a server is for. Claude Code keeps servers for single projects beside those for
/// all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProjectScope {
    File,
    ThisProject,
    OtherProject,
}

/// A map of servers in a file, and what holds for all of them.
struct ServerGroup<'a> {
    servers: &'a Node,
    client: Option<ClientApp>,
    workspace: PathBuf,
    /// The node that holds the map, and so also VS Code's `inputs`.
    owner: &'a Node,
    scope: ProjectScope,
}

/// The file's servers. The rest of it is left out.
pub fn servers(root: &Node, context: &ClientContext) -> Result<Vec<TranslatedServer>, Diagnostic> {
    expect_map(root, "the configuration")?;
    let mut servers = Vec::new();
    for group in groups(root, context) {
        expect_map(group.servers, "the servers")?;
        let members = group.servers.members().iter();
        for server in members.filter(|server| !is_comment(server)) {
            let is_disabled = is_disabled_by_list(root, &group, &server.key, context);
            servers.push(entry::translate(server, is_disabled, &group, context));
        }
    }
    Ok(servers)
}

fn expect_map(node: &Node, what: &str) -> Result<(), Diagnostic> {
    if node.is_map() || node.is_null() {
        return Ok(());
    }
    let cause = format!("{what} must be a map of names to values");
    Err(node.location.error(cause))
}

/// Whether the entry is a comment. JSON has none, so people write `"//": "..."` among their
/// servers.
fn is_comment(server: &MapEntry) -> bool {
    server.node.text().is_some() && server.key.starts_with(['/', '_', '$', '#'])
}

fn groups<'a>(root: &'a Node, context: &ClientContext) -> Vec<ServerGroup<'a>> {
    let by_name = ClientApp::of_file(&context.document.absolute_path());
    let group = |owner: &'a Node, key: &str, client: Option<ClientApp>| {
        let client = context.client.or(client);
        let found = owner.members().iter().filter(|entry| &*entry.key == key);
        Vec::from_iter(found.map(|entry| ServerGroup {
            servers: &entry.node,
            client,
            workspace: workspace(client, context),
            owner,
            scope: ProjectScope::File,
        }))
    };
    let mut groups = group(root, "mcpServers", by_name);
    groups.extend(group(root, "mcp_servers", Some(ClientApp::Codex)));
    for owner in [root].into_iter().chain(root.get("mcp")) {
        groups.extend(group(owner, "servers", Some(ClientApp::VsCode)));
    }
    let open = open_project(root, context.project);
    for project in root.get("projects").map_or(&[][..], Node::members) {
        let found = group(&project.node, "mcpServers", Some(ClientApp::ClaudeCode));
        for mut group in found {
            group.workspace = PathBuf::from(&*project.key);
            group.scope = match open {
                Some(open) if open.key == project.key => ProjectScope::ThisProject,
                _ => ProjectScope::OtherProject,
            };
            groups.push(group);
        }
    }
    groups
}

/// The entry that `.claude.json` keeps for this folder, or for the root of its repository.
pub fn open_project<'a>(root: &'a Node, folder: &Path) -> Option<&'a MapEntry> {
    let projects = root.get("projects")?.members();
    let repository = folder.ancestors().find(|up| up.join(".git").exists());
    let mut wanted = [folder].into_iter().chain(repository);
    wanted.find_map(|folder| projects.iter().find(|p| Path::new(&*p.key) == folder))
}

/// The folder in which the client runs the file's servers.
fn workspace(client: Option<ClientApp>, context: &ClientContext) -> PathBuf {
    let document = context.document;
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let is_users = client.is_some_and(|client| {
        let mut own = client.user_files(context.environment).into_iter();
        match client.project_file() {
            Some(_) => own.any(|file| real(&file) == real(&document.path)),
            // It knows no projects, so an included file's paths start at that file, like any other's.
            None => !context.is_included,
        }
    });
    let mut folder = document.folder.clone();
    if folder.components().contains(&Component::ParentDir) {
        folder = real(&folder);
    }
    let is_hidden = [".vscode", ".cursor", ".gemini", ".codex"].map(|name| folder.ends_with(name));
    match folder.parent() {
        _ if is_users || document.path.ends_with(".claude.json") => context.project.to_owned(),
        Some(parent) if is_hidden.contains(&true) => parent.to_owned(),
        _ => folder,
    }
}

/// Whether a list elsewhere in the file disables the server.
fn is_disabled_by_list(
    root: &Node,
    group: &ServerGroup,
    name: &str,
    context: &ClientContext,
) -> bool {
    let lists = |owner: Option<&Node>, key| {
        let owner = owner.filter(|owner| owner.get(key).is_some())?;
        Some(owner.texts_of(key).contains(name))
    };
    let project = match group.scope {
        ProjectScope::File => open_project(root, context.project).map(|project| &project.node),
        _ => Some(group.owner),
    };
    lists(root.get("mcp"), "allowed") == Some(false)
        || lists(root.get("mcp"), "excluded") == Some(true)
        || lists(project, "disabledMcpServers") == Some(true)
}

/// Turns any text into the name of a variable.
pub fn variable_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).join("_");
    if name.starts_with(char::is_alphabetic) {
        return name.to_ascii_uppercase();
    }
    format!("MCP_{}", name.to_ascii_uppercase())
}
