//! Tries an entry on the configuration's own reader, so that what is written passes `check`.

use std::path::Path;

use crate::config::diagnostic::{Diagnostic, Location, quoted, quoted_redacted};
use crate::config::parse::{ConfigDocument, ConfigReader, Environment, MapEntry, Node, variables};
use crate::config::settings::server;
use crate::config::settings::server_policy::ServerPolicy;

/// The keys that cannot be left out of a process's entry, since it would be another server.
const ESSENTIAL_PROCESS_KEYS: &[&str] = &[
    "command", "args", "env", "envFile", "cwd", "url", "disabled",
];
const ESSENTIAL_REMOTE_KEYS: &[&str] = &["url", "disabled"];

/// Returns the entry without the settings that the reader refuses, or the error that this cannot
/// fix.
pub fn validate(
    mut entry: MapEntry,
    document: &mut ConfigDocument,
    environment: &Environment,
    notes: &mut Vec<Diagnostic>,
) -> Result<Node, Diagnostic> {
    let essential = match entry.node.get("command") {
        Some(_) => ESSENTIAL_PROCESS_KEYS,
        None => ESSENTIAL_REMOTE_KEYS,
    };
    // Each round leaves out a setting, so this ends.
    loop {
        let diagnostics = diagnostics(&entry, document, environment);
        if diagnostics.is_empty() {
            return Ok(entry.node);
        }
        let mut left_out = false;
        for diagnostic in &diagnostics {
            if let Some((rest, key)) = without(&entry.node, diagnostic.location, essential) {
                let (key, Diagnostic { location, cause }) = (quoted_redacted(&key), diagnostic);
                notes.push(location.error(format!("{key} is left out: {cause}")));
                (entry.node, left_out) = (rest, true);
            }
        }
        if !left_out {
            return Err(diagnostics[0].clone());
        }
    }
}

/// Reads the entry and returns its errors. As for a disabled server, variables and files need not
/// exist.
fn diagnostics(
    entry: &MapEntry,
    document: &mut ConfigDocument,
    environment: &Environment,
) -> Vec<Diagnostic> {
    let root = document.root.replace(entry.node.with(vec![entry.clone()]));
    let reader = ConfigReader::new(std::slice::from_ref(document), environment);
    let fields = reader.included_servers();
    let entries = Vec::from_iter(fields.map(|field| (field.inactive(), Vec::new())));
    server::read_all(&reader, &entries, &ServerPolicy::default(), &[]);
    let diagnostics = reader.into_diagnostics();
    document.root = root;
    diagnostics
}

/// The map without its innermost member that contains `location`, and that member's key.
fn without(map: &Node, location: Location, essential: &[&str]) -> Option<(Node, String)> {
    let mut members = map.members().to_vec();
    let at = members.iter().position(|member| has(member, location))?;
    let key = members[at].key.clone();
    // Of a key that is given twice, nobody knows which was meant.
    if essential.contains(&&*key) || members.iter().filter(|other| other.key == key).count() > 1 {
        return None;
    }
    let inner = without(&members[at].node, location, &[]);
    let key = match inner.filter(|_| members[at].location != location) {
        Some((rest, inner)) => {
            members[at].node = rest;
            inner
        }
        None => members.remove(at).key.to_string(),
    };
    Some((map.with(members), key))
}

fn has(member: &MapEntry, location: Location) -> bool {
    let node = &member.node;
    member.location == location
        || node.location == location
        || node.items().iter().any(|item| item.location == location)
        || node.members().iter().any(|inner| has(inner, location))
}

/// The error for a file that the entry names and that does not exist.
pub fn missing_file(entry: &Node, base: &Path, environment: &Environment) -> Option<Diagnostic> {
    let is_missing = |written: &str| {
        let (path, unset) = variables::expand(written, environment, |_, _| ());
        let path = base.join(environment.in_home(&path).unwrap_or_else(|| path.into()));
        unset.is_empty() && !path.is_file()
    };
    let missing = entry.members().iter().find(|setting| {
        matches!(&*setting.key, "envFile" | "caFile")
            && is_missing(setting.node.text().unwrap_or_default())
    })?;
    let cause = format!("{} names no existing file", quoted(&missing.key));
    Some(missing.location.error(cause))
}
