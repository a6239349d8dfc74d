//! JSON with comments and trailing commas, as a located tree.

use std::borrow::Cow;
use std::sync::LazyLock;

use itertools::Itertools;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use regex::{Captures, Regex};

use super::{Node, NodeValue, within_depth};
use crate::config::diagnostic::{Diagnostic, Location};

pub fn parse(file: usize, text: &str) -> Result<Node, Diagnostic> {
    let text = without_lone_surrogates(text);
    let options = ParseOptions {
        // `["a" "b"]` could be one argument or two.
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let parsed = jsonc_parser::parse_to_ast(&text, &CollectOptions::default(), &options);
    let parsed = parsed.map_err(|error| {
        let location = Location::at(file, error.range().start);
        let cause = error.kind().to_string().to_lowercase();
        location.error(format!("not valid JSON: {cause}"))
    })?;
    match &parsed.value {
        Some(root) => node(file, root, 0),
        None => Ok(Node::new(Location::at(file, 0), NodeValue::Null)),
    }
}

/// Replaces each escaped lone surrogate with U+FFFD, which keeps every offset. JavaScript writes
/// one where it cuts a text short, and Claude Code keeps such texts beside its servers.
fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})";
        Regex::new(pattern).expect("the literal is a regular expression")
    });
    ESCAPE.replace_all(text, |found: &Captures| match found.get(1) {
        Some(_) => r"\ufffd".to_owned(),
        None => found[0].to_owned(),
    })
}

fn node(file: usize, json: &ast::Value, depth: usize) -> Result<Node, Diagnostic> {
    let location = Location::at(file, json.start());
    within_depth(depth, location)?;
    let child = |json| node(file, json, depth + 1);
    let value = match json {
        ast::Value::NullKeyword(_) => NodeValue::Null,
        ast::Value::StringLit(text) => text.value.as_ref().into(),
        ast::Value::NumberLit(number) => number.value.into(),
        ast::Value::BooleanLit(flag) => flag.value.to_string().into(),
        ast::Value::Array(array) => {
            NodeValue::List(array.elements.iter().map(child).try_collect()?)
        }
        ast::Value::Object(object) => {
            let entries = object.properties.iter().map(|property| {
                let location = Location::at(file, property.name.start());
                Ok(child(&property.value)?.under(property.name.as_str(), location))
            });
            entries.collect::<Result<Vec<_>, _>>()?.into()
        }
    };
    Ok(Node { location, value })
}
