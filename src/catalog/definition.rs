//! Validates and repairs one listed item. Some clients drop a whole server because of one malformed
//! tool, so nothing that they would reject is passed on.

mod shapes;
mod tree;

use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::ListKind;
use crate::protocol::header_param::{self, HeaderParam};
use crate::protocol::{Object, Raw, canonical, content};
use crate::state::digest;
use shapes::shapes;
use tree::Tree;

/// A validated tool, prompt, resource or resource template.
#[derive(Clone, Debug, PartialEq)]
pub struct ListItem {
    /// Its name, URI or URI template.
    pub key: String,
    pub definition: Object,
}

/// The parts of a tool's definition that matter when it is called.
#[derive(Debug, Default)]
pub struct Tool {
    /// The arguments that are mirrored into HTTP headers.
    pub header_params: Vec<HeaderParam>,
    pub has_output_schema: bool,
    /// Whether the server only runs it as a task (revision 2025-11-25).
    pub requires_task: bool,
    pub annotations: Option<Raw>,
    /// Whether it belongs to an MCP App.
    pub has_app: bool,
    /// Whether only its App may call it, and not the model.
    pub is_for_app_only: bool,
    /// Its `anthropic/maxResultSizeChars`.
    pub max_result_size: Option<u64>,
    definition: Object,
    fingerprint: OnceLock<[u8; 32]>,
}

/// Whether a validator could compile `part` of the schema `root`. The TypeScript SDK compiles every
/// output schema when it lists tools, and fails the whole list if one does not compile.
fn compiles(part: &Value, root: &Value) -> bool {
    const TYPES: [&str; 7] = [
        "object", "array", "string", "number", "integer", "boolean", "null",
    ];
    let member = |(keyword, value): (&String, &Value)| match (keyword.as_str(), value) {
        ("$ref", Value::String(target)) => target.strip_prefix('#').is_some_and(|fragment| {
            let pointer = percent_decode_str(fragment).decode_utf8_lossy();
            root.pointer(&pointer).is_some() || !pointer.starts_with('/')
        }),
        ("type", Value::String(kind)) => TYPES.contains(&kind.as_str()),
        // Python's named groups and inline flags are not valid in ECMAScript.
        ("pattern", Value::String(pattern)) => !["(?P", "(?i)", "(?s)", "(?m)", "(?x)"]
            .iter()
            .any(|form| pattern.contains(form)),
        ("const" | "default" | "enum" | "examples", _) => true,
        _ => compiles(value, root),
    };
    match part {
        Value::Object(members) => members.iter().all(member),
        Value::Array(items) => items.iter().all(|item| compiles(item, root)),
        _ => true,
    }
}

impl ListItem {
    /// Returns the repaired item, or the reason why it must be withheld.
    pub fn check(list: ListKind, raw: &Raw) -> Result<ListItem, String> {
        raw.check_member_count()
            .map_err(|wide| format!("in it, {wide}"))?;
        let mut definition = raw.object().ok_or("it is not an object")?;
        let key = definition.string(list.key()).filter(|key| !key.is_empty());
        let key = String::from(key.ok_or_else(|| format!("it has no `{}`", list.key()))?);
        let tree: Tree = serde_json::from_str(raw.json().unwrap_or_default())
            .map_err(|error| format!("common JSON parsers reject it: {error}"))?;

        for (path, fits, expected) in shapes() {
            match path.iter().try_fold(&tree, |value, name| value.get(name)) {
                // An absent member is often sent as null, which the TypeScript SDK rejects.
                Some(Tree::Null) => match *path {
                    [outer, inner] => definition.edit(outer, |outer| drop(outer.remove(inner))),
                    _ => drop(definition.remove(path[0])),
                },
                Some(value) if !fits(value) => {
                    return Err(format!("its `{}` is not {expected}", path.join(".")));
                }
                _ => {}
            }
        }
        for name in ["icons", "arguments"] {
            content::replace_items(&mut definition, name, "null", |mut one| {
                one.replace_values(|value| value.is("null").then_some(Raw::NULL));
                Some(one.to_raw())
            });
        }
        let output = definition.get("outputSchema").and_then(Raw::parse);
        if output.is_some_and(|schema| !compiles(&schema, &schema)) {
            definition.remove("outputSchema");
        }
        if definition.get("name").is_none() {
            definition.set("name", Raw::of(&key));
        }
        if list == ListKind::Tools {
            if tree["inputSchema"].is_null() {
                return Err("it has no `inputSchema`".into());
            } else if tree["inputSchema"]["type"].is_null() {
                let object = Raw::literal("\"object\"");
                definition.edit("inputSchema", |schema| schema.set("type", object));
            }
        }
        Ok(ListItem { key, definition })
    }
}

impl Tool {
    /// The hash of the definition's canonical JSON, which pins store. It is computed on first use,
    /// because it costs more than all the validation together.
    pub fn fingerprint(&self) -> [u8; 32] {
        let make = || digest([canonical::text(&self.definition.to_raw())]);
        *self.fingerprint.get_or_init(make)
    }

    pub(super) fn read(definition: &Object) -> Result<Tool, String> {
        let task_support = || definition.object("execution")?.remove("taskSupport");
        let meta = definition.object("_meta").unwrap_or_default();
        let visibility = || meta.object("ui")?.get("visibility")?.parse::<Vec<String>>();
        let max_result_size = || meta.get("anthropic/maxResultSizeChars")?.parse::<f64>();
        Ok(Tool {
            has_app: meta.get("ui").or(meta.get("ui/resourceUri")).is_some(),
            is_for_app_only: visibility().is_some_and(|roles| !roles.contains(&"model".into())),
            header_params: header_param::find(definition.get("inputSchema").unwrap_or(&Raw::NULL))?,
            annotations: definition.get("annotations").cloned(),
            max_result_size: max_result_size().map(|size| size as u64),
            definition: definition.clone(),
            fingerprint: OnceLock::new(),
            has_output_schema: definition.get("outputSchema").is_some(),
            requires_task: task_support().is_some_and(|support| support.is("\"required\"")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(json: &'static str) -> Result<String, String> {
        let item = ListItem::check(ListKind::Tools, &Raw::literal(json))?;
        Ok(item.definition.to_raw().json().unwrap().to_owned())
    }

    #[test]
    fn what_clients_would_reject_has_a_cause() {
        for (json, cause) in [
            ("7", "not an object"),
            (
                r#"{"name":"a","inputSchema":{},"icons":[{"src":"s","sizes":"1x1"}]}"#,
                "`icons` is not",
            ),
            (
                r#"{"name":"a","inputSchema":{},"execution":{"taskSupport":"never"}}"#,
                "`execution.taskSupport` is not",
            ),
            (r#"{"inputSchema":{}}"#, "no `name`"),
            (r#"{"name":"a"}"#, "no `inputSchema`"),
            (
                r#"{"name":"a","inputSchema":{"type":"array"}}"#,
                "`inputSchema.type` is not",
            ),
            (
                r#"{"name":"a","inputSchema":{"required":true}}"#,
                "`inputSchema.required` is not",
            ),
            (
                r#"{"name":"a","inputSchema":{},"description":7}"#,
                "`description` is not",
            ),
            (
                r#"{"name":"a","inputSchema":{},"description":"\ud83d"}"#,
                "parsers reject",
            ),
        ] {
            assert!(check(json).unwrap_err().contains(cause), "{json}");
        }
    }

    #[test]
    fn unambiguous_defects_are_repaired() {
        let given = r#"{"name":"a","title":null,"inputSchema":{"required":null},"x":1.10}"#;
        let repaired = r#"{"name":"a","inputSchema":{"type":"object"},"x":1.10}"#;
        assert_eq!(check(given).unwrap(), repaired);
        let given = r##"{"name":"a","icons":[{"src":"s","theme":null}],"inputSchema":{},"outputSchema":{"$ref":"#/no"}}"##;
        let repaired = r#"{"name":"a","icons":[{"src":"s"}],"inputSchema":{"type":"object"}}"#;
        assert_eq!(check(given).unwrap(), repaired);
    }
}
