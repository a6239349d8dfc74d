//! The two tools that stand for another request. The call is rewritten into that request before
//! any gate, so policy, limits and the audit see exactly what a direct one would show them.

use crate::catalog::built_in::{CALL_TOOL, READ_RESOURCE};
use crate::config::{Profile, RESERVED_NAME};
use crate::protocol::{Method, Object, Raw, content, strict};
use crate::spool;

/// The largest resource that is loaded into memory to become a tool's result.
const MAX_CONTENTS: u64 = 64 << 20;

/// If a `tools/call` is to a meta-tool, replaces its parameters with those of the inner request, and
/// returns that request's method. The error is the tool's result.
pub fn unwrap_meta_tool(profile: &Profile, params: &mut Object) -> Result<Option<Method>, Object> {
    let (method, target) = match own_name(params).as_deref() {
        Some(CALL_TOOL) if profile.searches_tools => (Method::CallTool, "name"),
        Some(READ_RESOURCE) if profile.resource_tools => (Method::ReadResource, "uri"),
        _ => return Ok(None),
    };
    let refuse = |why: String| content::tool_error(&format!("Not run: {why}."));
    let inner = params.get("arguments").map_or(Ok(None), Raw::open);
    let inner = inner
        .map_err(|wide| refuse(wide.to_string()))?
        .unwrap_or_default();
    strict::check_keys(&inner, &[target, "arguments"]).map_err(refuse)?;
    let named = inner
        .get(target)
        .filter(|named| named.is_string())
        .ok_or_else(|| refuse(format!("`{target}` must be text")))?;
    // A tool's argument that is put beside `arguments` would otherwise be dropped in silence.
    let is_known = |name: &str| name == target || name == "arguments" && method == Method::CallTool;
    if let Some((stray, _)) = inner.iter().find(|(key, _)| !is_known(&key.name())) {
        let name = stray.name();
        return Err(refuse(format!(
            "`{name:.100}` is no parameter of this tool"
        )));
    }
    if method == Method::CallTool
        && matches!(own_name(&inner).as_deref(), Some(CALL_TOOL | READ_RESOURCE))
    {
        return Err(refuse("call that tool directly".into()));
    }
    for outer in ["name", "arguments", "task"] {
        params.remove(outer);
    }
    params.set(target, named.clone());
    if let Some(arguments) = inner.get_non_null("arguments") {
        params.set("arguments", arguments.clone());
    }
    Ok(Some(method))
}

/// Turns the result of a `resources/read` into that of a tool.
pub async fn resource_as_result(read: &Object) -> Object {
    let contents = spool::load(read.get("contents").unwrap_or(&Raw::NULL), MAX_CONTENTS).await;
    let Some(contents) = contents.ok().and_then(|contents| contents.items()) else {
        return content::tool_error(
            "Not read: the resource's contents are malformed or too large.",
        );
    };
    let is_alone = contents.len() == 1;
    let blocks = contents
        .into_iter()
        .flat_map(|part| as_blocks(part, is_alone));
    Object::new().with("content", Raw::array(blocks))
}

/// The name of the built-in tool that `params` names, without its prefix.
fn own_name(params: &Object) -> Option<String> {
    let name = params.string("name")?;
    Some(name.strip_prefix(RESERVED_NAME)?.strip_prefix("__")?.into())
}

/// Turns one part of a resource into content blocks: text or an image where it can be, since
/// clients that know only tools show little else.
fn as_blocks(part: Raw, is_alone: bool) -> impl Iterator<Item = Raw> {
    let mut fields = part.object().unwrap_or_default();
    let heading = fields
        .string("uri")
        .filter(|_| !is_alone)
        .map(|uri| content::text(&format!("{uri}:")));
    let of_type = |kind| Object::new().with("type", Raw::of(kind));
    let image_type = fields
        .remove("mimeType")
        .filter(|kind| kind.string().is_some_and(|kind| kind.starts_with("image/")));
    let block = match (fields.remove("text"), fields.remove("blob").zip(image_type)) {
        (Some(text), _) => of_type("text").with("text", text),
        (_, Some((data, kind))) => of_type("image").with("data", data).with("mimeType", kind),
        _ => of_type("resource").with("resource", part),
    };
    heading.into_iter().chain([block.to_raw()])
}
