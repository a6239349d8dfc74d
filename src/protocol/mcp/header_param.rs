//! Tool parameters that a schema marks with `x-mcp-header`, and their `Mcp-Param-*` headers.

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::headers;
use crate::protocol::json::{Raw, TooManyMembersError};

const KEYWORD: &str = "x-mcp-header";

/// A tool parameter whose value is mirrored into an HTTP header.
#[derive(Debug)]
pub struct HeaderParam {
    pub header: HeaderName,
    /// The member names that lead from `arguments` to the parameter.
    path: Vec<String>,
}

/// The mirrored parameters of an input schema, or what is wrong with them.
pub fn find(schema: &Raw) -> Result<Vec<HeaderParam>, String> {
    let mut mirrors = Vec::new();
    if schema.json().is_some_and(|json| json.contains(KEYWORD)) {
        let schema: Value = schema.parse().ok_or("its inputSchema nests too deeply")?;
        walk(&schema, Some(&[]), &mut mirrors)?;
    }
    Ok(mirrors)
}

/// Collects the annotations in a schema. `path` is `None` below any keyword but `properties`.
fn walk(
    schema: &Value,
    path: Option<&[String]>,
    found: &mut Vec<HeaderParam>,
) -> Result<(), String> {
    let keywords = match schema {
        Value::Array(all) => return all.iter().try_for_each(|one| walk(one, None, found)),
        Value::Object(keywords) => keywords,
        _ => return Ok(()),
    };
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            (KEYWORD, _) => {
                let mirror = mirror(value, &schema["type"], path)?;
                if found.iter().any(|other| other.header == mirror.header) {
                    return Err(format!("two parameters have the {KEYWORD} {value}"));
                }
                found.push(mirror);
            }
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties {
                    let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                    walk(property, path.as_deref(), found)?;
                }
            }
            ("const" | "default" | "enum" | "examples", _) => {}
            _ => walk(value, None, found)?,
        }
    }
    Ok(())
}

fn mirror(name: &Value, types: &Value, path: Option<&[String]>) -> Result<HeaderParam, String> {
    let header = (name.as_str().filter(|name| !name.is_empty()))
        .and_then(|name| HeaderName::try_from(format!("{}{name}", headers::PARAM_PREFIX)).ok())
        .ok_or_else(|| format!("its {KEYWORD} {name} is not a header name"))?;
    let path = path.filter(|path| !path.is_empty()).ok_or_else(|| {
        format!("its {KEYWORD} {name} is not on a parameter reached by `properties` alone")
    })?;
    let types = types
        .as_array()
        .map_or(std::slice::from_ref(types), Vec::as_slice);
    let is_simple = |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean"));
    if !types.iter().any(is_simple) || !types.iter().all(|kind| is_simple(kind) || kind == "null") {
        return Err(format!(
            "its {KEYWORD} {name} is not on a string, integer or boolean"
        ));
    }
    let path = path.to_vec();
    Ok(HeaderParam { header, path })
}

impl HeaderParam {
    fn argument(&self, arguments: Option<&Raw>) -> Result<Option<Raw>, TooManyMembersError> {
        let mut value = arguments.cloned().unwrap_or(Raw::NULL);
        for name in &self.path {
            let object = value.open()?.unwrap_or_default();
            let member = object.iter().filter(|(key, _)| key.name() == *name).last();
            value = member.map_or(Raw::NULL, |(_, member)| member.clone());
        }
        Ok((!value.is("null") && !value.is_object() && !value.is_array()).then_some(value))
    }

    /// Checks that no object on the way to the parameter has too many members to open.
    pub fn check(&self, arguments: Option<&Raw>) -> Result<(), TooManyMembersError> {
        let everywhere = arguments.map_or(Ok(()), Raw::check_member_count);
        everywhere.or_else(|_| self.argument(arguments).map(drop))
    }

    /// The header's value for a call, unless the parameter is absent.
    pub fn value(&self, arguments: Option<&Raw>) -> Option<HeaderValue> {
        let argument = self.argument(arguments).ok()??;
        let text = argument
            .string()
            .or_else(|| argument.json().map(Into::into));
        Some(headers::encode(&text?))
    }

    /// Whether the values that a client sent for this header match its arguments.
    pub fn agrees<'a>(
        &self,
        arguments: Option<&Raw>,
        mut sent: impl Iterator<Item = &'a HeaderValue>,
    ) -> bool {
        match (self.argument(arguments), sent.next(), sent.next()) {
            (Ok(None), None, _) => true,
            (Ok(Some(argument)), Some(header), None) => {
                // Both are read by one parser, since serde_json's rounds some long numbers differently.
                let number = |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite());
                headers::decode(header).is_some_and(|text| {
                    match (argument.string(), argument.json().and_then(number)) {
                        (Some(string), _) => string == text,
                        (None, Some(value)) => number(&text) == Some(value),
                        (None, None) => argument.is(&text),
                    }
                })
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn with_property(property: Value) -> Result<Vec<HeaderParam>, String> {
        find(&Raw::of(
            &json!({"type": "object", "properties": {"p": property}}),
        ))
    }

    #[test]
    fn misplaced_annotations_are_explained() {
        for (property, reason) in [
            (json!({"type": "string", KEYWORD: ""}), "not a header name"),
            (
                json!({"type": "string", KEYWORD: "a b"}),
                "not a header name",
            ),
            (json!({"type": "number", KEYWORD: "N"}), "not on a string"),
            (
                json!({"items": {"type": "string", KEYWORD: "N"}}),
                "`properties` alone",
            ),
        ] {
            assert!(with_property(property).unwrap_err().contains(reason));
        }
    }

    #[test]
    fn nested_parameters_are_mirrored_and_numbers_compare_by_value() {
        let inner = json!({"properties": {"n": {"type": "integer", KEYWORD: "N"}}});
        let mirror = with_property(inner).unwrap().remove(0);
        let arguments = Raw::literal(r#"{"p":{"n":42}}"#);
        assert_eq!(mirror.header, "mcp-param-n");
        assert_eq!(mirror.value(Some(&arguments)).unwrap(), "42");
        let agrees = |sent: &[&'static str]| {
            let sent: Vec<_> = sent
                .iter()
                .map(|text| HeaderValue::from_static(text))
                .collect();
            mirror.agrees(Some(&arguments), sent.iter())
        };
        assert!(agrees(&["42.0"]));
        assert!(!agrees(&["43"]) && !agrees(&[]) && !agrees(&["42", "43"]));
        let long = Raw::literal(r#"{"p":{"n":12345678901234567890123456}}"#);
        assert!(mirror.agrees(Some(&long), mirror.value(Some(&long)).iter()));
    }
}
