//! JSON with comments and trailing commas, as a located tree.

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};

use super::{Entry, Node, Value, within_depth};
use crate::config::mistake::{Mistake, Place};

pub fn parse(file: usize, text: &str) -> Result<Node, Mistake> {
    let options = ParseOptions {
        // `["a" "b"]` could be one argument or two.
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
    let parsed = parsed.map_err(|error| {
        let place = Place::at(file, error.range().start);
        let cause = error.kind().to_string().to_lowercase();
        Mistake::new(place, format!("not valid JSON: {cause}"))
    })?;
    match &parsed.value {
        Some(root) => node(file, root, 0),
        None => Ok(Node {
            place: Place::at(file, 0),
            value: Value::Null,
        }),
    }
}

fn node(file: usize, json: &ast::Value, depth: usize) -> Result<Node, Mistake> {
    let place = Place::at(file, json.start());
    within_depth(depth, place)?;
    let child = |json| node(file, json, depth + 1);
    let value = match json {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(text) => Value::Scalar(text.value.as_ref().into()),
        ast::Value::NumberLit(number) => Value::Scalar(number.value.into()),
        ast::Value::BooleanLit(flag) => Value::Scalar(flag.value.to_string().into()),
        ast::Value::Array(array) => {
            Value::List(array.elements.iter().map(child).collect::<Result<_, _>>()?)
        }
        ast::Value::Object(object) => {
            let entries = object.properties.iter().map(|property| {
                Ok(Entry {
                    key: property.name.as_str().into(),
                    place: Place::at(file, property.name.start()),
                    node: child(&property.value)?,
                })
            });
            Value::Map(entries.collect::<Result<_, _>>()?)
        }
    };
    Ok(Node { place, value })
}
