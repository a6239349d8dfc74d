//! The types that clients require of the members of a definition.

use super::tree::Tree;

/// A member's path, a test of its value, and a description of what is expected.
type MemberShape = (&'static [&'static str], fn(&Tree) -> bool, &'static str);

/// The members that are checked if they are present.
#[rustfmt::skip]
pub const SHAPES: &[MemberShape] = &[
    (&["name"], is_string, "a string"),
    (&["title"], is_string, "a string"),
    (&["description"], is_string, "a string"),
    (&["mimeType"], is_string, "a string"),
    (&["size"], is_number, "a number"),
    (&["_meta"], is_object, "an object"),
    (&["icons"], |icons| all(icons, is_icon), "a list of icons"),
    (&["arguments"], |list| all(list, is_argument), "a list of named arguments"),
    (&["annotations"], is_object, "an object"),
    (&["annotations", "title"], is_string, "a string"),
    (&["annotations", "readOnlyHint"], is_boolean, "a boolean"),
    (&["annotations", "destructiveHint"], is_boolean, "a boolean"),
    (&["annotations", "idempotentHint"], is_boolean, "a boolean"),
    (&["annotations", "openWorldHint"], is_boolean, "a boolean"),
    (&["execution"], is_object, "an object"),
    (&["execution", "taskSupport"], |said| is_one_of(said, &["forbidden", "optional", "required"]), "forbidden, optional or required"),
    (&["annotations", "audience"], |roles| all(roles, |role| is_one_of(role, &["user", "assistant"])), "a list of roles"),
    (&["annotations", "priority"], |priority| matches!(priority, Tree::Number(0.0..=1.0)), "between 0 and 1"),
    (&["annotations", "lastModified"], is_string, "a string"),
    (&["outputSchema", "required"], |names| all(names, is_string), "a list of names"),
    (&["inputSchema"], is_object, "an object"),
    (&["inputSchema", "type"], |kind| is_one_of(kind, &["object"]), "\"object\""),
    (&["inputSchema", "properties"], are_schemas, "an object of schemas"),
    (&["inputSchema", "required"], |names| all(names, is_string), "a list of names"),
    (&["outputSchema"], is_object, "an object"),
    (&["outputSchema", "properties"], are_schemas, "an object of schemas"),
];

fn all(list: &Tree, test: fn(&Tree) -> bool) -> bool {
    matches!(list, Tree::Array(items) if items.iter().all(test))
}

fn is_one_of(value: &Tree, words: &[&str]) -> bool {
    value.as_str().is_some_and(|word| words.contains(&word))
}

fn if_present(value: &Tree, test: impl Fn(&Tree) -> bool) -> bool {
    matches!(value, Tree::Null) || test(value)
}

fn is_icon(icon: &Tree) -> bool {
    is_string(&icon["src"])
        && if_present(&icon["mimeType"], is_string)
        && if_present(&icon["sizes"], |sizes| all(sizes, is_string))
        && if_present(&icon["theme"], |theme| is_one_of(theme, &["light", "dark"]))
}

fn is_argument(argument: &Tree) -> bool {
    is_string(&argument["name"])
        && if_present(&argument["title"], is_string)
        && if_present(&argument["description"], is_string)
        && if_present(&argument["required"], is_boolean)
}

fn are_schemas(map: &Tree) -> bool {
    matches!(map, Tree::Object(map) if map.iter().all(|(_, one)| is_object(one) || is_boolean(one)))
}

fn is_string(value: &Tree) -> bool {
    matches!(value, Tree::String(_))
}

fn is_number(value: &Tree) -> bool {
    matches!(value, Tree::Number(_))
}

fn is_boolean(value: &Tree) -> bool {
    matches!(value, Tree::Boolean)
}

fn is_object(value: &Tree) -> bool {
    matches!(value, Tree::Object(_))
}
