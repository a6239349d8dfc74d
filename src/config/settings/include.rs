//! `include`: the servers of other clients' files.

mod approval;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::server::ServerEntry;
use crate::config::clients::{
    self, ClientApp, ClientContext, ProjectScope, TOOL_FILTERS, TranslatedServer,
};
use crate::config::diagnostic::{Diagnostic, quoted};
use crate::config::model::ServerConfig;
use crate::config::parse::values::variant;
use crate::config::parse::{ConfigDocument, ConfigReader, ConfigSection, Field, Node, keys};
use crate::policy::{Effect, Pattern, Rule};

keys! {
    pub mod key {
        /// The client's file.
        PATH = "path": Text, required;
        /// Starts its servers without `trunkline approve`.
        TRUST = "trust": Flag = false;
        /// Whose file it is, where its name does not tell.
        CLIENT = "client": Choice(ClientApp::VARIANTS);
    }
}

/// An entry of `include`.
pub struct Include<'a> {
    path: PathBuf,
    is_trusted: bool,
    client: Option<ClientApp>,
    /// The folder of the file that has the entry.
    project: &'a Path,
}

/// Reads an entry of `include`.
pub fn read(field: Field) -> Option<Include> {
    let (path, is_trusted, client) = if field.as_written().is_some() {
        (field.path(), false, None)
    } else {
        let mut entry = ConfigSection::of(field)?;
        let (path, is_trusted) = (entry.read(key::PATH, Field::path), entry.flag(key::TRUST));
        let client = entry.read(key::CLIENT, variant);
        entry.finish_with(field, "an `include`");
        (path, is_trusted, client)
    };
    Some(Include {
        path: path?,
        is_trusted,
        client,
        project: &field.document.folder,
    })
}

/// Opens the included files, as maps of servers in the gateway's format. Errors in `include` itself
/// are left for the reader of all files to find again.
pub fn open(reader: &ConfigReader, first: usize) -> Vec<ConfigDocument> {
    let named = ConfigSection::top_level(reader).all_items(super::key::INCLUDE, read);
    let documents = named.into_iter().zip(first..).map(|(include, file)| {
        let mut document = ConfigDocument::open_included(file, &include.path, include.is_trusted);
        if let Some(root) = document.root.take() {
            let context = ClientContext {
                document: &document,
                environment: reader.environment,
                client: include.client,
                project: include.project,
                base: &document.folder,
                is_included: true,
            };
            let (servers, diagnostics) = servers(&root, &context);
            document.root = servers;
            document.diagnostics.extend(diagnostics);
        }
        document
    });
    documents.collect()
}

/// The servers that the client would run in this project, and the errors in them.
fn servers(root: &Node, context: &ClientContext) -> (Option<Node>, Vec<Diagnostic>) {
    let mut servers = match clients::servers(root, context) {
        Ok(servers) => servers,
        Err(diagnostic) => return (None, vec![diagnostic]),
    };
    let is_own = |server: &&TranslatedServer| server.scope == ProjectScope::ThisProject;
    let own = servers.iter().filter(is_own);
    let own: HashSet<_> = own.map(|server| server.entry.key.clone()).collect();
    servers.retain(|server| match server.scope {
        ProjectScope::File => !own.contains(&server.entry.key),
        scope => scope == ProjectScope::ThisProject,
    });
    let errors = |server: &TranslatedServer| [&server.blockers[..], &server.notes].concat();
    let errors = servers.iter().flat_map(errors).collect();
    let entries = Vec::from_iter(servers.into_iter().map(|server| server.entry));
    (Some(root.with(entries)), errors)
}

/// Adds the included servers to those of the `-c` files.
pub fn add_entries<'a>(reader: &'a ConfigReader, entries: &mut Vec<ServerEntry<'a>>) {
    let mut taken: HashSet<_> = entries.iter().map(|(field, _)| field.name).collect();
    for field in reader.included_servers() {
        if taken.insert(field.name) {
            entries.push((field, Vec::new()));
        } else {
            let name = quoted(field.name);
            field.report_key(format!("the server name {name} is already taken"));
        }
    }
}

/// Makes an untrusted server wait for approval, and returns the rules for its tool filters.
pub fn restrict(field: Field, server: &mut ServerConfig) -> Vec<Rule> {
    if !field.document.is_trusted {
        server.approval = Some(approval::of(field, server));
    }
    let filters = TOOL_FILTERS.into_iter().filter_map(|(key, keeps)| {
        let list = field.member(key).filter(|_| field.document.is_included)?;
        let pattern = Pattern::tools_named(&server.name, list.list(tool_name), keeps);
        let label = list.label(format!("{key} of {}", server.name));
        Some(Rule::new(Effect::Hide, pattern, &label))
    });
    filters.collect()
}

fn tool_name(field: Field) -> Option<String> {
    match field.as_written() {
        Some(name) if !name.contains(['*', '(']) => Some(name.to_owned()),
        _ => field.reject("must hold plain names of tools; use a `hide` rule for anything else"),
    }
}
