//! Widening an output schema.

use super::*;

fn widen(schema: &str) -> Option<String> {
    let widened = widen_output_schema(&Raw::Memory(schema.to_owned().into()))?;
    Some(
        widened
            .json()
            .unwrap()
            .replace(notice::SCHEMA.json().unwrap(), "NOTICE"),
    )
}

#[test]
fn the_schema_moves_into_a_branch_and_its_pointers_follow() {
    for (schema, widened) in [
        (
            r#"{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"a":{"maximum":1.10}},"additionalProperties":false}"#,
            r#"{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","anyOf":[{"type":"object","properties":{"a":{"maximum":1.10}},"additionalProperties":false},NOTICE]}"#,
        ),
        (
            r##"{"type":"array","items":{"$ref":"#"}}"##,
            r##"{"anyOf":[{"type":"array","items":{"$ref":"#/anyOf/0"}},NOTICE]}"##,
        ),
        (
            r##"{"$id":"urn:a","$defs":{"a":{"$ref":"#/properties/enum"}},"properties":{"enum":{"$ref":"#/%24defs/a"},"$ref":{"$ref":"#anchor"}}}"##,
            r##"{"$id":"urn:a","$defs":{"a":{"$ref":"#/anyOf/0/properties/enum"}},"anyOf":[{"properties":{"enum":{"$ref":"#/%24defs/a"},"$ref":{"$ref":"#anchor"}}},NOTICE]}"##,
        ),
        (
            r##"{"anyOf":[{"$id":"urn:inner","items":{"$ref":"#"}},{"$ref":"#/anyOf/0"}]}"##,
            r##"{"anyOf":[{"anyOf":[{"$id":"urn:inner","items":{"$ref":"#"}},{"$ref":"#/anyOf/0/anyOf/0"}]},NOTICE]}"##,
        ),
    ] {
        assert_eq!(widen(schema).as_deref(), Some(widened));
    }
}

#[test]
fn a_schema_whose_meaning_might_change_is_not_widened() {
    let deep = r#"{"not":"#.repeat(10_000) + "{}" + &"}".repeat(10_000);
    for schema in [
        "true",
        r#"{"$schema":"https://example.com/dialect"}"#,
        r##"{"$dynamicAnchor":"a","items":{"$dynamicRef":"#a"}}"##,
        r#"{"$id":"urn:a","items":{"$ref":"urn:a#/items"}}"#,
        r##"{"default":{"$ref":"#"}}"##,
        &deep,
    ] {
        assert_eq!(widen(schema), None);
    }
}
