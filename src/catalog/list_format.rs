//! The forms in which clients accept a tool's schemas.

use crate::output::widen_output_schema;
use crate::protocol::{Era, Object, Raw};

/// Rewrites a tool's schemas for the list format of an era. In the legacy one, an output schema must
/// describe an object, and a property's schema cannot be a boolean. With `spills`, the output schema
/// is widened to accept the notice that replaces a spilled result.
pub fn adapt_schemas(tool: &mut Object, format: Era, spills: bool) {
    if let Some(schema) = tool.get("outputSchema") {
        let kind = schema.object().and_then(|mut schema| schema.remove("type"));
        let adapted = match format {
            Era::Legacy if !kind.is_some_and(|kind| kind.is("\"object\"")) => None,
            _ if spills => widen_output_schema(schema),
            _ => Some(schema.clone()),
        };
        match adapted {
            Some(schema) => tool.set("outputSchema", schema),
            None => drop(tool.remove("outputSchema")),
        }
    }
    if format == Era::Legacy {
        expand_boolean_schemas(tool, "inputSchema");
        expand_boolean_schemas(tool, "outputSchema");
    }
}

/// Replaces the property schemas `true` and `false` with objects that mean the same.
fn expand_boolean_schemas(tool: &mut Object, schema: &'static str) {
    let expanded = |property: &Raw| match property.json()? {
        "true" => Some(Raw::EMPTY_OBJECT),
        "false" => Some(Raw::literal(r#"{"not":{}}"#)),
        _ => None,
    };
    let mut members = tool.object(schema).unwrap_or_default();
    let mut properties = members.object("properties").unwrap_or_default();
    if properties.iter().any(|(_, one)| !one.is_object()) {
        properties.replace_values(expanded);
        members.set("properties", properties.to_raw());
        tool.set(schema, members.to_raw());
    }
}
