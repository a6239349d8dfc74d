//! Content blocks in results: making them, editing them, and fitting them to an older revision.

use super::Revision;
use crate::protocol::json::{Object, Raw};
use crate::protocol::jsonrpc::{Method, RpcError};

/// A text block.
pub fn text(text: &str) -> Raw {
    text_block(Raw::of(text))
}

fn text_block(quoted: Raw) -> Raw {
    let block = Object::new().with("type", Raw::literal("\"text\""));
    block.with("text", quoted).to_raw()
}

/// A tool result with `isError` and one text block.
pub fn tool_error(message: &str) -> Object {
    let result = Object::new().with("content", Raw::array([text(message)]));
    result.with("isError", Raw::literal("true"))
}

/// Turns a JSON-RPC error into a tool error that keeps its message, code and data. These may be
/// large, so they are copied sparingly.
pub fn error_as_result(error: &RpcError) -> Object {
    let message = error.members().get("message").cloned().unwrap_or(Raw::NULL);
    let mut detail = format!("That was error {}", error.code());
    if let Some(data) = error.data().and_then(Raw::json) {
        detail.extend([", with the data ", data]);
    }
    let blocks = Raw::array([text_block(message), text(&detail)]);
    let result = Object::new().with("content", blocks);
    result.with("isError", Raw::literal("true"))
}

/// Adds a text block to the end of a result's `content`.
pub fn append_text(result: &mut Object, message: &str) {
    let content = result.get_non_null("content");
    if let Some(mut blocks) = content.map_or(Some(Vec::new()), Raw::items) {
        blocks.push(text(message));
        result.set("content", Raw::array(blocks));
    }
}

/// Replaces the items of the array `name` for which `replace` gives another. The array is only
/// opened if its text has `marker`, which spares most results a second pass.
pub fn replace_items(
    result: &mut Object,
    name: &'static str,
    marker: &str,
    mut replace: impl FnMut(Object) -> Option<Raw>,
) {
    let has_marker = |raw: &&Raw| {
        let bytes = raw.bytes();
        bytes.is_some_and(|bytes| memchr::memmem::find(bytes, marker.as_bytes()).is_some())
    };
    let Some(mut items) = result.get(name).filter(has_marker).and_then(Raw::items) else {
        return;
    };
    let mut changed = false;
    for item in &mut items {
        if let Some(new) = item.object().and_then(&mut replace) {
            (*item, changed) = (new, true);
        }
    }
    if changed {
        result.set(name, Raw::array(items));
    }
}

/// Replaces the blocks of one type, given in quotes, in a tool's or a prompt's result.
pub fn replace_blocks(
    result: &mut Object,
    quoted_type: &str,
    mut replace: impl FnMut(Object) -> Option<Raw>,
) {
    let mut of_type = |block: Object| {
        let matches = block.get("type")?.is(quoted_type);
        matches.then(|| replace(block))?
    };
    replace_items(result, "content", quoted_type, &mut of_type);
    replace_items(result, "messages", quoted_type, |message| {
        let block = of_type(message.object("content")?)?;
        Some(message.with("content", block).to_raw())
    });
}

/// Downgrades a result to a legacy `revision`, converting the content that it does not know.
pub fn downgrade(method: Method, result: &mut Object, revision: Revision) {
    if matches!(method, Method::CallTool | Method::TaskResult) {
        downgrade_structured(result, revision);
    } else if method != Method::GetPrompt {
        return;
    }
    if revision < Revision::V2025_06_18 {
        replace_blocks(result, "\"resource_link\"", link_as_text);
    }
    if revision < Revision::V2025_03_26 {
        replace_blocks(result, "\"audio\"", audio_as_resource);
    }
}

fn downgrade_structured(result: &mut Object, revision: Revision) {
    let Some(structured) = result.get("structuredContent").cloned() else {
        return;
    };
    let Some(json) = structured.bytes() else {
        return;
    };
    // The legacy revisions allow only an object here.
    if structured.is("null") {
        result.remove("structuredContent");
        return;
    } else if !structured.is_object() {
        let wrapped = Object::new().with("result", structured.clone());
        result.set("structuredContent", wrapped.to_raw());
    }
    let has_no_content = || {
        let content = result.get_non_null("content");
        content.is_none_or(|content| content.items().is_some_and(|blocks| blocks.is_empty()))
    };
    if revision < Revision::V2025_06_18 && has_no_content() {
        append_text(result, &String::from_utf8_lossy(json));
    }
}

fn link_as_text(link: Object) -> Option<Raw> {
    let mut line = format!("Resource: {}", link.string("uri").unwrap_or_default());
    for label in ["name", "mimeType", "description"] {
        if let Some(value) = link.string(label) {
            line += &format!("\n{label}: {value}");
        }
    }
    Some(text(&line))
}

fn audio_as_resource(audio: Object) -> Option<Raw> {
    let resource = Object::new()
        .with("uri", Raw::literal("\"trunkline://audio\""))
        .with("mimeType", audio.get("mimeType")?.clone())
        .with("blob", audio.get("data")?.clone());
    let block = Object::new().with("type", Raw::literal("\"resource\""));
    Some(block.with("resource", resource.to_raw()).to_raw())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(revision: Revision, given: &'static str, expected: &str) {
        let mut result = Raw::literal(given).object().unwrap();
        downgrade(Method::CallTool, &mut result, revision);
        assert_eq!(result.to_raw().json().unwrap(), expected);
    }

    #[test]
    fn a_link_becomes_text_only_where_links_are_unknown() {
        let link = r#"{"content":[{"type":"resource_link","uri":"a:b","name":"n"},{"x":1.10}]}"#;
        check(Revision::V2025_06_18, link, link);
        let text = r#"{"content":[{"type":"text","text":"Resource: a:b\nname: n"},{"x":1.10}]}"#;
        check(Revision::V2025_03_26, link, text);
    }

    #[test]
    fn structured_content_is_wrapped_or_shown_as_text() {
        let list = r#"{"content":[],"structuredContent":[1]}"#;
        let wrapped = r#"{"content":[],"structuredContent":{"result":[1]}}"#;
        check(Revision::V2025_11_25, list, wrapped);
        let shown = wrapped.replace("[]", r#"[{"type":"text","text":"[1]"}]"#);
        check(Revision::V2024_11_05, list, &shown);
    }
}
