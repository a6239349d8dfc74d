//! Downgrades an input request to a legacy revision, and restores the response to the form that the
//! server asked for.

use super::Revision;
use crate::protocol::json::{Key, Object, Raw};
use crate::protocol::jsonrpc::Method;

/// A multi-select field that was split into one boolean field for each choice, since revisions
/// before 2025-11-25 have no multi-select.
pub struct SplitField {
    field: Key,
    /// Each boolean field, with the choice that it stands for.
    choices: Vec<(Key, Raw)>,
}

/// Downgrades `params` to `revision`, and gives the fields that [`restore`] must join again. A URL
/// elicitation without an `elicitationId` gets `id`.
pub fn downgrade(
    method: Method,
    params: &mut Object,
    revision: Revision,
    id: u64,
) -> Vec<SplitField> {
    let mut split_fields = Vec::new();
    match method {
        Method::Elicit if params.string("mode").as_deref() == Some("url") => {
            let has_id = params.get_non_null("elicitationId").is_some();
            if !has_id {
                params.set("elicitationId", Raw::of(&id.to_string()));
            }
        }
        _ if revision >= Revision::V2025_11_25 => {}
        Method::Elicit => {
            params.remove("mode");
            params.edit("requestedSchema", |schema| {
                split_fields = downgrade_form(schema)
            });
        }
        Method::Sample => split_sampling_messages(params),
        _ => {}
    }
    split_fields
}

/// Joins the booleans in an elicitation's response into the multi-select fields that they came from.
pub fn restore(split_fields: &[SplitField], response: &mut Object) {
    if split_fields.is_empty() || response.get_non_null("content").is_none() {
        return;
    }
    response.edit("content", |content| {
        for SplitField { field, choices } in split_fields {
            let checked = Some(Raw::literal("true"));
            let chosen = choices
                .iter()
                .filter(|(key, _)| content.remove(key.as_bytes()) == checked);
            let chosen = Raw::array(chosen.map(|(_, choice)| choice.clone()));
            content.set(field.clone(), chosen);
        }
    });
}

fn downgrade_form(schema: &mut Object) -> Vec<SplitField> {
    let (mut fields, mut split_fields) = (Object::new(), Vec::new());
    for (name, raw) in schema.object("properties").unwrap_or_default().iter() {
        let mut field = raw.object().unwrap_or_default();
        if let Some(choices) = choices(&field.object("items").unwrap_or_default(), "anyOf") {
            split_fields.push(split_multi_select(name, &field, choices, &mut fields));
        } else if let Some(choices) = field.get("oneOf").and_then(|_| choices(&field, "oneOf")) {
            // Choices with titles were `enum` and `enumNames`.
            let (values, titles): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
            field.remove("oneOf");
            field.set("enum", Raw::array(values));
            field.set("enumNames", Raw::array(titles));
            fields.push(name.clone(), field.to_raw());
        } else {
            fields.push(name.clone(), raw.clone());
        }
    }
    schema.set("properties", fields.to_raw());
    if let Some(mut required) = schema.get("required").and_then(Raw::items) {
        for split in &split_fields {
            required.retain(|name| name.string() != Some(split.field.name()));
        }
        schema.set("required", Raw::array(required));
    }
    split_fields
}

/// The value and title of each choice, from `enum` or else from the keyword `titled`.
fn choices(schema: &Object, titled: &str) -> Option<Vec<(Raw, Raw)>> {
    if let Some(values) = schema.get("enum").and_then(Raw::items) {
        return Some(values.iter().cloned().zip(values.clone()).collect());
    }
    let read = |choice: &Raw| {
        let mut choice = choice.object()?;
        Some((choice.remove("const")?, choice.remove("title")?))
    };
    schema.get(titled)?.items()?.iter().map(read).collect()
}

fn split_multi_select(
    name: &Key,
    field: &Object,
    choices: Vec<(Raw, Raw)>,
    fields: &mut Object,
) -> SplitField {
    let label = field.string("title").unwrap_or_else(|| name.name());
    let defaults = field.get("default").and_then(Raw::items);
    let add_boolean = |(index, (value, title)): (usize, (Raw, Raw))| {
        let key = Key::new(&format!("{}[{index}]", name.name()));
        let title = format!("{label}: {}", title.string().unwrap_or_default());
        let is_default = defaults.iter().flatten().any(|default| *default == value);
        let mut boolean = Object::new()
            .with("type", Raw::literal("\"boolean\""))
            .with("title", Raw::of(&title))
            .with("default", Raw::of(&is_default));
        if let Some(description) = field.get("description").filter(|_| index == 0) {
            boolean.set("description", description.clone());
        }
        fields.push(key.clone(), boolean.to_raw());
        (key, value)
    };
    SplitField {
        field: name.clone(),
        choices: choices.into_iter().enumerate().map(add_boolean).collect(),
    }
}

/// Gives each content block a message of its own, as revisions before 2025-11-25 require.
fn split_sampling_messages(params: &mut Object) {
    let split = |raw: Raw| {
        let message = raw.object().unwrap_or_default();
        let with_block = |block| message.clone().with("content", block).to_raw();
        match message.get("content").and_then(Raw::items) {
            Some(blocks) => blocks.into_iter().map(with_block).collect(),
            None => vec![raw],
        }
    };
    if let Some(messages) = params.get("messages").and_then(Raw::items) {
        params.set("messages", Raw::array(messages.into_iter().flat_map(split)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(value: Value) -> Object {
        Raw::of(&value).object().unwrap()
    }

    #[test]
    fn newer_fields_are_asked_in_older_terms_and_answered_in_their_own() {
        let titled = json!([{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]);
        let fields = json!({
            "one": {"type": "string", "oneOf": titled},
            "many": {"type": "array", "title": "Colours", "items": {"anyOf": titled}, "default": ["g"]},
        });
        let mut params = object(
            json!({"mode": "form", "requestedSchema": {"properties": fields, "required": ["one", "many"]}}),
        );
        let split_fields = downgrade(Method::Elicit, &mut params, Revision::V2025_06_18, 1);
        let downgraded = json!({
            "one": {"type": "string", "enum": ["r", "g"], "enumNames": ["Red", "Green"]},
            "many[0]": {"type": "boolean", "title": "Colours: Red", "default": false},
            "many[1]": {"type": "boolean", "title": "Colours: Green", "default": true},
        });
        assert_eq!(
            params,
            object(json!({"requestedSchema": {"properties": downgraded, "required": ["one"]}}))
        );

        let mut response =
            object(json!({"content": {"one": "g", "many[0]": true, "many[1]": false}}));
        restore(&split_fields, &mut response);
        assert_eq!(
            response,
            object(json!({"content": {"one": "g", "many": ["r"]}}))
        );
    }

    #[test]
    fn a_message_of_several_blocks_becomes_several_messages() {
        let mut params = object(json!({"messages": [{"role": "user", "content": [1, 2]}]}));
        downgrade(Method::Sample, &mut params, Revision::V2025_06_18, 1);
        let split = json!([{"role": "user", "content": 1}, {"role": "user", "content": 2}]);
        assert_eq!(params, object(json!({"messages": split})));
    }
}
