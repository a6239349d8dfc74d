//! Generates the JSON Schema of a configuration file from the declarations of its keys.

use regex::Regex;
use serde_json::{Map, Value, json};

use super::parse::{COMMENT_KEYS, ConfigKey, Shape};
use super::settings;

/// The JSON Schema of a configuration file.
pub fn schema() -> Value {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Trunkline configuration",
    });
    extend(&mut schema, of_shape(settings::ROOT));
    schema["definitions"] = json!({
        "text": { "type": ["string", "number", "boolean"] },
        "variable": { "type": "string", "pattern": r"\$\{" },
        "flag": { "anyOf": [{ "type": "boolean" }, { "type": "string", "pattern": r"^(true|false)$|\$\{" }] },
        "count": { "type": ["integer", "string"], "minimum": 1, "pattern": r"^[0-9_]+$|\$\{" },
        "duration": { "type": ["integer", "string"], "minimum": 1, "pattern": r"^[0-9]|\$\{", "examples": ["30s", "5m"] },
        "size": { "type": ["integer", "string"], "minimum": 0, "pattern": r"^[0-9]|\$\{", "examples": ["32KiB", "1GB"] },
    });
    schema
}

fn of_shape(shape: Shape) -> Value {
    let definition = |name: &str| json!({ "$ref": format!("#/definitions/{name}") });
    let each_required = |keys: &[ConfigKey]| {
        Value::from_iter(keys.iter().map(|key| json!({ "required": [key.name] })))
    };
    let with = |inner: &Shape, more: Value| {
        let mut schema = of_shape(*inner);
        extend(&mut schema, more);
        schema
    };
    match shape {
        Shape::Text => definition("text"),
        Shape::Flag => definition("flag"),
        Shape::Count => definition("count"),
        Shape::Time => definition("duration"),
        Shape::Size => definition("size"),
        Shape::Variable => definition("variable"),
        Shape::Word(word) => json!({ "const": word }),
        Shape::Choice(words) => json!({ "anyOf": [{ "enum": words }, definition("variable")] }),
        Shape::List(item) => json!({ "type": "array", "items": of_shape(*item) }),
        Shape::OneOrMore(one) => json!({ "anyOf": [of_shape(*one), of_shape(Shape::List(one))] }),
        Shape::Named(value) => {
            json!({ "type": "object", "additionalProperties": of_shape(*value) })
        }
        Shape::Section(groups) => of_section(&groups.concat()),
        Shape::AnyOf(all) => {
            json!({ "anyOf": Value::from_iter(all.iter().copied().map(of_shape)) })
        }
        Shape::Nullable(inner) => with(inner, json!({ "type": ["object", "null"] })),
        Shape::NeedsAny(keys, inner) => with(inner, json!({ "anyOf": each_required(keys) })),
        Shape::NeedsOne(keys, inner) => with(inner, json!({ "oneOf": each_required(keys) })),
        Shape::Ignoring(keys, inner) => with(inner, json!({ "patternProperties": ignored(keys) })),
    }
}

fn of_section(keys: &[ConfigKey]) -> Value {
    // Links lead to pages of the manual, which an editor does not have.
    let link = Regex::new(r"\[([^\]]+)\]\([^)]+\)").expect("the literal is a regular expression");
    let properties = keys.iter().map(|key| {
        let mut property = json!({ "description": link.replace_all(key.doc.trim(), "$1") });
        extend(&mut property, of_shape(key.shape));
        if let Some(default) = key.default {
            property["default"] = serde_json::from_str(default).expect("a default is JSON");
        }
        (key.name.to_owned(), property)
    });
    let mut section = json!({
        "type": "object",
        "properties": Map::from_iter(properties),
        "patternProperties": ignored(&[]),
        "additionalProperties": false,
    });
    if keys.iter().any(|key| key.is_required) {
        let required = keys.iter().filter(|key| key.is_required);
        section["required"] = required.map(|key| key.name).collect();
    }
    section
}

/// The `patternProperties` that accept comments, and the keys that match `patterns`.
fn ignored(patterns: &[&str]) -> Value {
    let comments = COMMENT_KEYS.join("|").replace('$', r"\$");
    json!({ format!("^({})$", [&[&*comments], patterns].concat().join("|")): true })
}

fn extend(schema: &mut Value, more: Value) {
    if let (Value::Object(schema), Value::Object(more)) = (schema, more) {
        schema.extend(more);
    }
}
