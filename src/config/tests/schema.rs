//! Holds the declarations of the keys to the reader, by putting probes at each place
//! that the schema describes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;

const PROBE: &str = "probe";

thread_local! {
    /// The keys that were asked of the sections which had [`PROBE`] in them.
    static ASKED: RefCell<BTreeSet<String>> = RefCell::default();
}

/// Called by each section as it finishes.
pub fn note_asked(unknown: &[parse::Field], asked: &[&str]) {
    if unknown.iter().any(|field| field.name == PROBE) {
        ASKED.with_borrow_mut(|all| all.extend(asked.iter().map(|key| key.to_string())));
    }
}

/// A place in a configuration, and the forms that the schema allows there.
struct SchemaNode {
    /// Keys, with `[]` for an item of a list.
    path: Vec<String>,
    forms: Vec<Value>,
}

fn nodes() -> Vec<SchemaNode> {
    let root = crate::config::schema();
    let (mut nodes, mut waiting) = (Vec::new(), vec![(Vec::new(), root.clone())]);
    while let Some((path, schema)) = waiting.pop() {
        let forms = forms(&schema, &root);
        for form in &forms {
            let named = form["properties"].as_object().into_iter().flatten();
            let others = [
                ("[]", &form["items"]),
                ("any", &form["additionalProperties"]),
            ];
            for (key, inner) in named.map(|(key, inner)| (&**key, inner)).chain(others) {
                if inner.is_object() {
                    waiting.push(([&path[..], &[key.to_owned()]].concat(), inner.clone()));
                }
            }
        }
        nodes.push(SchemaNode { path, forms });
    }
    assert!(nodes.len() > 100);
    nodes
}

fn forms(schema: &Value, root: &Value) -> Vec<Value> {
    match (schema["$ref"].as_str(), schema["anyOf"].as_array()) {
        (Some(name), _) => forms(root.pointer(&name[1..]).unwrap(), root),
        (_, Some(any)) if schema["type"].is_null() => {
            any.iter().flat_map(|one| forms(one, root)).collect()
        }
        _ => vec![schema.clone()],
    }
}

impl SchemaNode {
    /// The errors with `value` here. What a server reads depends on its transport, so both are tried.
    fn diagnostics(&self, value: Value) -> String {
        let nested = self
            .path
            .iter()
            .rev()
            .fold(value, |inner, key| match &**key {
                "[]" => json!([inner]),
                key => json!({ key: inner }),
            });
        let with = |(key, value): (&str, &str)| {
            let mut whole = nested.clone();
            if let Some(Value::Object(server)) = whole.pointer_mut("/mcpServers/any") {
                server.entry(key).or_insert(json!(value));
            }
            if let Some(Value::Object(hook)) = whole.pointer_mut("/policy/hooks/0") {
                hook.entry("url").or_insert(json!("https://a.example/"));
            }
            let (outcome, _) = file("a.json", whole.to_string()).load();
            outcome.err().map(|diagnostics| format!("{diagnostics}\n"))
        };
        [("command", "x"), ("url", "https://a.example/")]
            .into_iter()
            .filter_map(with)
            .collect()
    }

    fn allows(&self, kind: &str) -> bool {
        let is_word = |form: &Value| {
            kind == "string" && (form["enum"].is_array() || form["const"].is_string())
        };
        self.forms
            .iter()
            .any(|form| is_word(form) || form["type"].to_string().contains(kind))
    }
}

#[test]
fn the_schema_has_exactly_the_keys_that_the_reader_asks_for() {
    for node in nodes() {
        node.diagnostics(json!({ PROBE: "x" }));
        let described = node
            .forms
            .iter()
            .filter_map(|form| form["properties"].as_object());
        let described = BTreeSet::from_iter(described.flat_map(|keys| keys.keys().cloned()));
        let asked = ASKED.take();
        let [lacking, idle] = [&asked - &described, &described - &asked];
        assert!(
            lacking.is_empty() && idle.is_empty(),
            "at `{}`, the schema lacks {lacking:?}, and has {idle:?} that nothing reads",
            node.path.join(".")
        );
    }
}

#[test]
fn the_schema_has_exactly_the_words_that_the_reader_takes() {
    for node in nodes() {
        let diagnostics = node.diagnostics(json!(PROBE));
        let listed = diagnostics
            .lines()
            .find_map(|line| line.split_once("must be one of ")?.1.split(';').next());
        let taken = Vec::from_iter(listed.unwrap_or_default().split('`').skip(1).step_by(2));
        let described = node
            .forms
            .iter()
            .filter_map(|form| form["enum"].as_array())
            .flatten();
        assert_eq!(
            Vec::from_iter(described),
            taken,
            "at `{}`",
            node.path.join(".")
        );
    }
}

#[test]
fn the_reader_refuses_a_single_value_where_the_schema_does() {
    for node in nodes().into_iter().filter(|node| !node.allows("string")) {
        let diagnostics = node.diagnostics(json!("x"));
        let is_refused =
            diagnostics.contains("must be a list") || diagnostics.contains("must be a map");
        assert!(is_refused, "at `{}`: {diagnostics}", node.path.join("."));
    }
}

#[test]
fn the_reader_takes_each_kind_of_value_that_the_schema_allows() {
    for node in nodes() {
        let kinds = [
            ("string", json!("x")),
            ("array", json!([])),
            ("object", json!({})),
        ];
        for (_, value) in kinds.into_iter().filter(|(kind, _)| node.allows(kind)) {
            let diagnostics = node.diagnostics(value);
            let messages = ["must be a single value", "must be a list", "must be a map"];
            let is_refused = messages.iter().any(|message| diagnostics.contains(message));
            assert!(!is_refused, "at `{}`: {diagnostics}", node.path.join("."));
        }
    }
}

#[test]
fn the_reader_has_the_defaults_that_the_schema_gives() {
    let base = json!({
        "mcpServers": { "any": { "url": "https://a.example/" } },
        "profiles": { "other": {} },
        "audit": {},
        "output": {},
        "auth": {
            "jwt": [{ "issuer": "https://id.example", "audience": "a" }],
            "login": { "issuer": "https://id.example", "clientId": "a" },
        },
        "policy": {
            "hooks": [{ "on": "call", "url": "https://a.example/" }],
            "limits": [{ "concurrent": 1 }],
        },
    });
    // The settings also record whether some keys were given at all.
    let given = regex::Regex::new(r"(is_max_bytes_set|expects_groups): \w+").unwrap();
    let settings = |whole: &Value| {
        let settings = file("a.json", whole.to_string()).settings();
        given.replace_all(&settings, "").into_owned()
    };
    let (expected, mut checked) = (settings(&base), 0);
    for node in nodes() {
        let pointer = String::from_iter(node.path.iter().map(|key| format!("/{key}")));
        let pointer = pointer
            .replace("[]", "0")
            .replace("profiles/any", "profiles/other");
        let keys = node
            .forms
            .iter()
            .filter_map(|form| form["properties"].as_object());
        for (key, property) in keys.flatten() {
            let mut whole = base.clone();
            if let Some((section, default)) =
                whole.pointer_mut(&pointer).zip(property.get("default"))
            {
                section[key] = default.clone();
                assert_eq!(settings(&whole), expected, "at {pointer}/{key}");
                checked += 1;
            }
        }
    }
    assert!(checked > 30);
}
