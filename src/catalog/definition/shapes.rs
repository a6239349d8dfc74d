//! The types that clients require of the members of a definition.

use super::tree::Tree;

/// A member's path, a test of its value, and a description of what is expected.
type MemberShape<'a> = (&'static [&'static str], fn(&Tree<'a>) -> bool, &'static str);

/// The members that are checked if they are present.
#[rustfmt::skip]
pub fn shapes<'a>() -> [MemberShape<'a>; 26] { [
    (&["name"], Tree::is_string, "a string"),
    (&["title"], Tree::is_string, "a string"),
    (&["description"], Tree::is_string, "a string"),
    (&["mimeType"], Tree::is_string, "a string"),
    (&["size"], Tree::is_number, "a number"),
    (&["_meta"], Tree::is_object, "an object"),
    (&["icons"], |icons| all(icons, is_icon), "a list of icons"),
    (&["arguments"], |list| all(list, is_argument), "a list of named arguments"),
    (&["annotations"], Tree::is_object, "an object"),
    (&["annotations", "title"], Tree::is_string, "a string"),
    (&["annotations", "readOnlyHint"], Tree::is_boolean, "a boolean"),
    (&["annotations", "destructiveHint"], Tree::is_boolean, "a boolean"),
    (&["annotations", "idempotentHint"], Tree::is_boolean, "a boolean"),
    (&["annotations", "openWorldHint"], Tree::is_boolean, "a boolean"),
    (&["execution"], Tree::is_object, "an object"),
    (&["execution", "taskSupport"], |said| is_one_of(said, &["forbidden", "optional", "required"]), "forbidden, optional or required"),
    (&["annotations", "audience"], |roles| all(roles, |role| is_one_of(role, &["user", "assistant"])), "a list of roles"),
    (&["annotations", "priority"], |priority| matches!(priority, Tree::Number(0.0..=1.0)), "between 0 and 1"),
    (&["annotations", "lastModified"], Tree::is_string, "a string"),
    (&["outputSchema", "required"], |names| all(names, Tree::is_string), "a list of names"),
    (&["inputSchema"], Tree::is_object, "an object"),
    (&["inputSchema", "type"], |kind| is_one_of(kind, &["object"]), "\"object\""),
    (&["inputSchema", "properties"], are_schemas, "an object of schemas"),
    (&["inputSchema", "required"], |names| all(names, Tree::is_string), "a list of names"),
    (&["outputSchema"], Tree::is_object, "an object"),
    (&["outputSchema", "properties"], are_schemas, "an object of schemas"),
] }

fn all<'a>(list: &Tree<'a>, test: impl Fn(&Tree<'a>) -> bool) -> bool {
    matches!(list, Tree::Array(items) if items.iter().all(test))
}

fn is_one_of(value: &Tree, words: &[&str]) -> bool {
    value.as_str().is_some_and(|word| words.contains(&word))
}

fn if_present<'a>(value: &Tree<'a>, test: impl Fn(&Tree<'a>) -> bool) -> bool {
    value.is_null() || test(value)
}

fn is_icon(icon: &Tree) -> bool {
    icon["src"].is_string()
        && if_present(&icon["mimeType"], Tree::is_string)
        && if_present(&icon["sizes"], |sizes| all(sizes, Tree::is_string))
        && if_present(&icon["theme"], |theme| is_one_of(theme, &["light", "dark"]))
}

fn is_argument(argument: &Tree) -> bool {
    argument["name"].is_string()
        && if_present(&argument["title"], Tree::is_string)
        && if_present(&argument["description"], Tree::is_string)
        && if_present(&argument["required"], Tree::is_boolean)
}

fn are_schemas(map: &Tree) -> bool {
    matches!(map, Tree::Object(map) if map.iter().all(|(_, one)| one.is_object() || one.is_boolean()))
}
