//! `trunkline import`: turns clients' files into the text of a configuration, and a report on it.
//!
//! `discovery` reads the files, and has `validation` try each entry on the configuration's own
//! reader. This file merges the entries, `extraction` takes their secrets out, and `rules` and
//! `yaml` write them.

mod client_settings;
mod discovery;
mod extraction;
mod mcp_remote;
mod rules;
mod validation;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::{Itertools, chain};
use serde::Serialize;
use serde_json::{Value as Json, json};

use self::discovery::{ClientDiscovery, FoundServer};
use self::extraction::SecretExtractor;
use super::clients::ClientApp;
use super::diagnostic::{ConfigError, quoted};
use super::endpoint::ClientEndpoint;
use super::model::RESERVED_NAME;
use super::parse::{Environment, Node};

/// The longest name to keep. The rest of the 128 bytes allowed is for a suffix that makes it
/// unique.
const MAX_NAME_BYTES: usize = 100;

/// The settings that say which server an entry is.
const IDENTITY: &[&str] = &[
    "command", "args", "env", "envFile", "cwd", "url", "headers", "auth",
];

/// What to import, and where the result will be.
pub struct Import<'a> {
    /// The files to read. With none, those that the clients keep for this user and for `project`.
    pub files: &'a [PathBuf],
    /// Whose the files are, if their names do not tell. Without files, the one client to look for.
    pub client: Option<ClientApp>,
    /// The absolute path of the folder that the clients are taken to be open in.
    pub project: &'a Path,
    pub all_projects: bool,
    /// The absolute path of the folder that the configuration will be in.
    pub base: &'a Path,
    pub gateway: &'a ClientEndpoint,
}

/// The result of an import. Nothing in it is secret.
#[derive(Serialize)]
pub struct Imported {
    /// The clients' files that were read.
    pub files: Vec<String>,
    pub servers: Vec<ImportedServer>,
    /// What has to be set before the configuration loads.
    pub variables: Vec<RequiredVariable>,
    pub notes: Vec<ImportNote>,
    /// The configuration, as YAML.
    pub configuration: String,
}

/// One server in the report.
#[derive(Serialize)]
pub struct ImportedServer {
    pub name: String,
    /// Its command line or its URL.
    pub runs: String,
    pub clients: Vec<&'static str>,
    pub disabled: bool,
}

/// A variable that the user has to set.
#[derive(Serialize)]
pub struct RequiredVariable {
    pub name: String,
    /// Where its value is now.
    pub source: String,
}

/// Something that was left out or changed.
#[derive(Serialize)]
pub struct ImportNote {
    pub server: Option<String>,
    /// Where it is, as `file:line`.
    #[serde(rename = "place")]
    pub location: String,
    pub text: String,
}

impl Import<'_> {
    /// Runs the import. It fails only if a file that was named cannot be read.
    pub fn run(&self) -> Result<Imported, ConfigError> {
        self.run_in(&Environment::from_process())
    }

    pub(super) fn run_in(&self, environment: &Environment) -> Result<Imported, ConfigError> {
        let mut discovery = discovery::discover(self, environment)?;
        let mut merged = merge(&mut discovery);
        name(&mut merged, &mut discovery, &self.gateway.servers);
        let mut extractor = SecretExtractor::new(&merged, &discovery, environment);
        for server in &mut merged {
            server.entry = extractor.extract_secrets(server, &server.entry, &[]);
        }
        Ok(Imported {
            servers: merged.iter().map(summary).collect(),
            configuration: yaml::configuration(&merged),
            variables: extractor.required,
            files: discovery.files(),
            notes: discovery.notes,
        })
    }
}

/// Merges the entries that are the same server. One file may have a server twice on purpose, as for
/// two accounts, so those stay apart.
fn merge(discovery: &mut ClientDiscovery) -> Vec<FoundServer> {
    let mut merged: Vec<(Json, FoundServer)> = Vec::new();
    for found in std::mem::take(&mut discovery.found) {
        let key = identity(&found.entry);
        let mut earlier = merged.iter_mut();
        let same = earlier.find(|(other, first)| {
            *other == key && (first.name == found.name || first.file != found.file)
        });
        match same {
            Some((_, first)) => absorb(first, found, discovery),
            None => merged.push((key, found)),
        }
    }
    merged.into_iter().map(|(_, found)| found).collect()
}

fn identity(entry: &Node) -> Json {
    let value = |&key: &&str| {
        let node = entry.get(key)?;
        let members = node.members().iter();
        let members = members.map(|member| (member.key.to_string(), member.node.text()));
        let lower_case = |(name, value): (String, _)| (name.to_lowercase(), value);
        Some(match key {
            "env" => json!(BTreeMap::from_iter(members)),
            "headers" => json!(BTreeMap::from_iter(members.map(lower_case))),
            _ => node.to_json(),
        })
    };
    IDENTITY.iter().map(value).collect()
}

/// Merges `other` into `first`, and notes where they differ.
fn absorb(first: &mut FoundServer, other: FoundServer, discovery: &mut ClientDiscovery) {
    let mut note = |text: String| discovery.note(&other.name, other.location, text);
    if first.name != other.name {
        let name = quoted(&first.name);
        note(format!(
            "it is the same server as {name}, and goes by that name"
        ));
    }
    if first.filters != other.filters {
        note("its clients filter its tools differently; a tool that any of them leaves out is hidden".into());
    }
    let are_both_disabled = is_disabled(&first.entry) && is_disabled(&other.entry);
    for added in other.entry.members() {
        match first.entry.get(&added.key) {
            _ if IDENTITY.contains(&&*added.key) || &*added.key == "disabled" => {}
            None => first.entry.push(added.clone()),
            Some(kept) if kept.to_json() == added.node.to_json() => {}
            Some(_) => note(format!(
                "its {} differs from the first client's, which is kept",
                quoted(&added.key)
            )),
        }
    }
    first.entry.remove("disabled");
    if are_both_disabled {
        first.entry.set("disabled", first.location, "true");
    }
    first.filters.extend(other.filters);
    first.variables.extend(other.variables);
    first.clients.extend(other.clients);
}

fn is_disabled(entry: &Node) -> bool {
    let flag = entry.text_of("disabled");
    flag.is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
}

/// Gives each server a name of its own that can be a prefix, and that no pattern confuses with another.
fn name(servers: &mut [FoundServer], discovery: &mut ClientDiscovery, configured: &[String]) {
    let wanted = Vec::from_iter(servers.iter().map(|server| plain_name(&server.name)));
    let mut taken: Vec<String> = Vec::new();
    for (server, plain) in servers.iter_mut().zip(&wanted) {
        let client = server.clients.first().map(ClientApp::to_string);
        let suffixes = chain(client, (2..).map(|count| count.to_string()));
        let others = suffixes.map(|suffix| format!("{plain}-{suffix}"));
        let others = others.filter(|name| !wanted.contains(name));
        let name = chain([plain.clone()], others).find(|name| !taken.contains(name));
        let name = name.unwrap_or_default();
        let mut note = |text: String| discovery.note(&server.name, server.location, text);
        let shown = quoted(&name);
        if name != *plain {
            note(format!(
                "another server has its name, so it is named {shown}"
            ));
        } else if name != server.name {
            note(format!(
                "it is named {shown}, which can start the names of its tools"
            ));
        }
        if configured.contains(&name) {
            note("the gateway's configuration has a server of this name; with both files, the later one's counts".into());
        }
        taken.push(name.clone());
        server.name = name;
    }
}

fn plain_name(name: &str) -> String {
    let mut plain = String::new();
    for c in name.chars() {
        if c.is_alphanumeric() {
            plain.push(c);
        } else if plain.ends_with(char::is_alphanumeric) {
            plain.push(if c == '_' { c } else { '-' });
        }
    }
    plain.truncate(plain.floor_char_boundary(MAX_NAME_BYTES));
    match plain.trim_end_matches(['-', '_']) {
        "" => "server".to_owned(),
        // A pattern may start with Claude Code's `mcp__`.
        name @ (RESERVED_NAME | "mcp") => format!("{name}-server"),
        name => name.to_owned(),
    }
}

fn summary(server: &FoundServer) -> ImportedServer {
    let entry = &server.entry;
    let program = chain(entry.text_of("url"), entry.text_of("command"));
    let clients = server.clients.iter().map(|client| client.title());
    let word = |word: &str| {
        if word.is_empty() || word.contains(char::is_whitespace) {
            json!(word).to_string()
        } else {
            word.to_owned()
        }
    };
    ImportedServer {
        name: server.name.clone(),
        runs: program.chain(entry.texts_of("args")).map(word).join(" "),
        clients: clients.unique().collect(),
        disabled: is_disabled(entry),
    }
}
