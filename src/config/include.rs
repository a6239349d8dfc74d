//! `include`: the servers of other clients' files.

mod approval;
mod dialect;

use std::collections::HashSet;
use std::path::PathBuf;

use super::document::Document;
use super::mistake::quoted;
use super::reader::{Field, Reader};
use super::section::Section;
use super::server::Entry;
use super::settings::ServerConfig;
use super::values::flag;
use crate::policy::{Effect, Pattern, Rule};

/// Keys by which clients choose a server's tools, and whether they name the ones to keep.
pub const TOOL_FILTERS: [(&str, bool); 5] = [
    ("enabled_tools", true),
    ("includeTools", true),
    ("disabled_tools", false),
    ("disabledTools", false),
    ("excludeTools", false),
];

/// The files that the `-c` files include, with whether each is trusted.
pub fn named(entries: Vec<Field>) -> Vec<(PathBuf, bool)> {
    let file = |field: Field| {
        if field.written().is_some() {
            return Some((field.path()?, false));
        }
        let mut entry = Section::of(field)?;
        let (path, trust) = (entry.read("path", Field::path), entry.read("trust", flag));
        entry.finish_with(field, "an `include`", &["path"]);
        Some((path?, trust == Some(true)))
    };
    entries.into_iter().filter_map(file).collect()
}

/// Opens those files, as maps of servers in our own spelling. Mistakes in `include` itself are
/// left for the reader of all files to find again.
pub fn open(reader: &Reader, first: usize) -> Vec<Document> {
    let named = named(Section::new(reader.roots()).gathered("include"));
    let documents = named.into_iter().zip(first..).map(|((path, trust), file)| {
        let mut document = Document::open_included(file, &path, trust);
        document.root = document
            .root
            .take()
            .map(|root| dialect::servers(&root, &document));
        document
    });
    documents.collect()
}

/// Adds the included servers to those of the `-c` files.
pub fn add_entries<'a>(reader: &'a Reader, entries: &mut Vec<Entry<'a>>) {
    let mut taken: HashSet<_> = entries.iter().map(|(field, _)| field.name).collect();
    for root in reader.included_roots() {
        for field in Section::new([root]).into_fields() {
            if taken.insert(field.name) {
                entries.push((field, Vec::new()));
            } else {
                field.report_key(format!(
                    "the server name {} is already taken",
                    quoted(field.name)
                ));
            }
        }
    }
}

/// Has an untrusted server wait for approval, and gives the rules for the tools that its entry leaves out.
pub fn restrict(field: Field, server: &mut ServerConfig) -> Vec<Rule> {
    if !field.is_trusted() {
        server.approval = Some(approval::of(field, server));
    }
    let filters = TOOL_FILTERS.into_iter().filter_map(|(key, keeps)| {
        let list = field.member(key).filter(|_| field.is_included())?;
        let pattern = Pattern::tools_named(&server.name, list.list(tool_name), keeps);
        Some(Rule::new(
            Effect::Hide,
            pattern,
            &list.label(format!("{key} of {}", server.name)),
        ))
    });
    filters.collect()
}

fn tool_name(field: Field) -> Option<String> {
    match field.written() {
        Some(name) if !name.contains(['*', '(']) => Some(name.to_owned()),
        _ => field.reject("must hold plain names of tools; use a `hide` rule for anything else"),
    }
}
