//! Generates the tables of `docs/configuration.md` from the declarations of the keys.
//!
//! A table follows each line `<!-- keys PATH -->`. It has every key below that path that no other
//! table has, so the table of the empty path takes whatever is new.

use super::*;
use crate::config::parse::key::{ConfigKey, Shape};

const MARKER: &str = "<!-- keys ";

/// Every key in `shape`, with its dotted path. `*` stands for a name that the user chooses.
fn keys_in(shape: Shape, prefix: &str) -> Vec<(String, ConfigKey)> {
    match shape {
        Shape::Section(groups) => Vec::from_iter(groups.concat().into_iter().flat_map(|key| {
            let path = format!("{prefix}{}", key.name);
            let mut inner = keys_in(key.shape, &format!("{path}."));
            // This is only another spelling of `auth.oauth`.
            inner.retain(|_| path != "mcpServers.*.oauth");
            [(path, key)].into_iter().chain(inner)
        })),
        Shape::Named(value) => keys_in(*value, &format!("{prefix}*.")),
        Shape::AnyOf(all) => all.iter().flat_map(|one| keys_in(*one, prefix)).collect(),
        Shape::List(inner)
        | Shape::Nullable(inner)
        | Shape::NeedsAny(_, inner)
        | Shape::NeedsOne(_, inner)
        | Shape::Ignoring(_, inner) => keys_in(*inner, prefix),
        _ => Vec::new(),
    }
}

fn table(prefix: &str, prefixes: &[&str]) -> String {
    let mut rows: Vec<(String, ConfigKey)> = Vec::new();
    for (path, key) in keys_in(settings::ROOT, "") {
        let owners = prefixes.iter().filter(|owner| path.starts_with(**owner));
        if owners.max_by_key(|owner| owner.len()) != Some(&prefix) {
            continue;
        }
        let name = format!("`{}`", &path[prefix.len()..]);
        // Keys that several sections share have one row.
        let mut earlier = rows.iter_mut();
        match earlier.find(|(_, other)| (other.name, other.doc) == (key.name, key.doc)) {
            Some((names, _)) => write!(names, ", {name}").unwrap(),
            None => rows.push((name, key)),
        }
    }
    let mut table = String::from("| Key | Default | Meaning |\n|---|---|---|\n");
    for (names, key) in rows {
        let default = match key.default {
            Some(default) => format!("`{}` ", default.replace('"', "")),
            None if key.is_required => "required ".to_owned(),
            None => String::new(),
        };
        writeln!(table, "| {names} | {default}| {} |", key.doc.trim()).unwrap();
    }
    table
}

#[test]
fn the_manuals_tables_are_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (start, parts) = page.split_once(MARKER).unwrap();
    let parts = parts.split(MARKER);
    let parts = Vec::from_iter(parts.map(|part| part.split_once("-->\n").unwrap()));
    let prefixes = Vec::from_iter(parts.iter().map(|(prefix, _)| prefix.trim()));
    assert!(prefixes.contains(&""));
    let mut generated = start.to_owned();
    for (prefix, rest) in parts {
        let lines = rest.split_inclusive('\n');
        let prose = String::from_iter(lines.skip_while(|line| line.starts_with('|')));
        let table = table(prefix.trim(), &prefixes);
        write!(generated, "{MARKER}{prefix}-->\n{table}{prose}").unwrap();
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, generated).unwrap();
    } else {
        let hint = "UPDATE_DOCS=1 cargo test --lib config::tests::reference";
        assert!(page == generated, "{path} is out of date; run `{hint}`");
    }
}
