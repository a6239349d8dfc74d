//! Reads a spill back: a page at a time for the model, or whole as a resource. Blocks.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::id::Id;
use super::store::{Encoding, Store, Stored};
use super::{escape, text_block};
use crate::protocol::{Object, Raw, Span};
use crate::spool::SMALL;

pub const READ_OUTPUT: &str = "read_output";
const DEFAULT_PAGE: u64 = 10_000;
/// No more of a spill is held in memory, however high the cap is.
const MAX_HELD: u64 = 1 << 20;
/// The most that a page's result takes besides the page.
const PAGE_WRAPPING: u64 = 220;
/// The most bytes of a UTF-8 character that follow its first.
const CONTINUATION: u64 = 3;

/// The built-in tools, under their bare names.
pub fn tools() -> Vec<Raw> {
    vec![Raw::of(&json!({
        "name": READ_OUTPUT,
        "title": "Read stored output",
        "description": "Reads a page of a tool result that was too large to show and was stored \
            under a trunkline://output/ URI. Each page but the last says at which offset to go on.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "uri": { "type": "string", "description": "The URI from the result's notice." },
                "offset": { "type": "integer", "minimum": 0, "description": "The byte to start at. Default: 0." },
                "length": { "type": "integer", "minimum": 1, "description": format!("The most bytes to read. Default: {DEFAULT_PAGE}.") },
            },
            "required": ["uri"],
            "additionalProperties": false,
        },
        "annotations": { "readOnlyHint": true, "idempotentHint": true, "openWorldHint": false },
    }))]
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    uri: String,
    offset: Option<u64>,
    length: Option<u64>,
}

/// The result takes at most `room` bytes.
pub fn call_tool(
    store: &Store,
    user: &str,
    name: &str,
    arguments: Option<&Raw>,
    room: u64,
) -> io::Result<Object> {
    if name != READ_OUTPUT {
        return Err(io::Error::other(format!(
            "there is no built-in tool {name:?}."
        )));
    }
    let json = arguments
        .filter(|value| value.is_object())
        .and_then(Raw::json);
    let arguments: Arguments = serde_json::from_str(json.unwrap_or("{}")).map_err(|error| {
        io::Error::other(format!(
            "the arguments are uri (a string), and optionally offset and length (whole numbers of bytes): {error}"
        ))
    })?;
    let body = find(store, user, &arguments.uri)?;
    let (offset, size) = (arguments.offset.unwrap_or(0), body.size());
    let length = arguments.length.unwrap_or(DEFAULT_PAGE);
    if length == 0 {
        return Err(io::Error::other("length must be at least 1."));
    }
    if offset > size {
        let cause = format!("offset {offset} is past the end: this output has {size} bytes.");
        return Err(io::Error::other(cause));
    }
    page(
        &body,
        offset,
        length,
        room.saturating_sub(PAGE_WRAPPING).min(MAX_HELD),
    )
}

fn page(body: &Stored, offset: u64, length: u64, room: u64) -> io::Result<Object> {
    let (start, text) = characters(body, offset, length.min(room))?;
    let fitting = escape::head(&text, room as usize).len();
    let page = &text[..text.ceil_char_boundary(fitting.max(1))];
    let (next, size) = (start + page.len() as u64, body.size());
    if next == size {
        return Ok(Object::new().with("content", Raw::array([text_block(page)])));
    }
    let onward =
        format!("[Bytes {start} to {next} of {size}. To go on, call again with offset {next}.]");
    Ok(Object::new()
        .with(
            "content",
            Raw::array([text_block(page), text_block(&onward)]),
        )
        .with("_meta", Raw::of(&json!({ "trunkline/nextOffset": next }))))
}

/// Where the character at `offset` starts, and the characters from there that end within `length`
/// bytes of `offset`. Before the end there is at least one.
fn characters(body: &Stored, offset: u64, length: u64) -> io::Result<(u64, String)> {
    let from = offset.saturating_sub(CONTINUATION);
    let bytes = body.read(from..from + length + 2 * CONTINUATION + 1)?;
    let is_boundary = |index: &usize| !matches!(bytes.get(*index), Some(0x80..0xc0));
    let wanted = (offset - from) as usize;
    let start = (0..=wanted).rfind(is_boundary).unwrap_or(0);
    let within = (start + 1..=wanted + length as usize).rfind(is_boundary);
    let end = within
        .or_else(|| (start + 1..).find(is_boundary))
        .unwrap_or(start);
    let text = String::from_utf8(bytes[start..end.min(bytes.len())].to_vec());
    let text = text.map_err(|_| io::Error::other("the stored output is damaged."))?;
    Ok((from + start as u64, text))
}

pub fn resource(store: &Store, user: &str, uri: &str) -> io::Result<Object> {
    let stored = find(store, user, uri)?;
    let contents = if stored.size() <= MAX_HELD {
        let mut json = Vec::new();
        write_contents(&stored, &mut json)?;
        Raw::Memory(json.into())
    } else {
        let mut out = BufWriter::new(store.scratch()?);
        write_contents(&stored, &mut out)?;
        let file = Arc::new(out.into_inner()?);
        let range = 0..file.metadata()?.len();
        Raw::Spooled(Arc::new(Span { file, range }))
    };
    Ok(Object::new().with("contents", contents))
}

fn write_contents(stored: &Stored, out: &mut impl Write) -> io::Result<()> {
    let member = match stored.header.encoding {
        Encoding::Text => "text",
        Encoding::Base64 => "blob",
    };
    let (uri, mime_type) = (json!(stored.id.uri()), json!(stored.header.mime_type));
    write!(out, r#"[{{"uri":{uri},"mimeType":{mime_type},"{member}":""#)?;
    let mut offset = 0;
    while offset < stored.size() {
        let (_, text) = characters(stored, offset, SMALL)?;
        let quoted = serde_json::to_vec(&text)?;
        out.write_all(&quoted[1..quoted.len() - 1])?;
        offset += text.len() as u64;
    }
    out.write_all(br#""}]"#)
}

fn find(store: &Store, user: &str, uri: &str) -> io::Result<Stored> {
    let cause = "unknown output: give the whole trunkline://output/ URI from the result's notice.";
    store.get(
        user,
        Id::in_uri(uri).ok_or_else(|| io::Error::other(cause))?,
    )
}
