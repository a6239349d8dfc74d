//! TOML as a located tree.

use itertools::Itertools;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Node, NodeValue, within_depth};
use crate::config::diagnostic::{Diagnostic, Location, quoted};

/// Parses TOML. The parser drops duplicate keys, so they are reported in `duplicates`.
pub fn parse(
    file: usize,
    text: &str,
    duplicates: &mut Vec<Diagnostic>,
) -> Result<Node, Diagnostic> {
    let (table, errors) = DeTable::parse_recoverable(text);
    for error in errors {
        let span = error.span().unwrap_or_default();
        let location = Location::at(file, span.start);
        match (error.message(), text.get(span)) {
            ("duplicate key", Some(key)) => {
                let key = quoted(key.trim_matches(['"', '\'']));
                duplicates.push(location.error(format!("{key} is given twice")));
            }
            // What the parser makes of the text after a syntax error is guesswork.
            (cause, _) => return Err(location.error(format!("not valid TOML: {cause}"))),
        }
    }
    let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    node(file, text, &root, 0)
}

fn node(
    file: usize,
    text: &str,
    toml: &Spanned<DeValue>,
    depth: usize,
) -> Result<Node, Diagnostic> {
    let location = Location::at(file, toml.span().start);
    within_depth(depth, location)?;
    let child = |toml| node(file, text, toml, depth + 1);
    let value = match toml.get_ref() {
        DeValue::String(string) => string.as_ref().into(),
        DeValue::Array(array) => NodeValue::List(array.iter().map(child).try_collect()?),
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, value)| {
                Ok(child(value)?.under(key.get_ref(), Location::at(file, key.span().start)))
            });
            let mut entries: Vec<_> = entries.collect::<Result<_, _>>()?;
            entries.sort_by_key(|entry| entry.location);
            entries.into()
        }
        _ => text.get(toml.span()).unwrap_or_default().into(),
    };
    Ok(Node { location, value })
}
