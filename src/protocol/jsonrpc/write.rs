//! Writing messages: a new envelope around members that stay as they were received.

use super::{Method, Outcome, RpcError};
use crate::protocol::json::{Object, Raw, Rope};

/// The initial size of a message's buffer, so that most messages take one allocation.
const TYPICAL_SIZE: usize = 512;

/// A `_meta` key that describes one hop, and its value if it has one.
pub type Hop = (&'static str, Option<Raw>);

/// Writes a request. `meta` and `hop` together become the `_meta` of `params`, which must have none.
pub fn request(id: u64, method: Method, params: &Object, meta: &Object, hop: &[Hop]) -> Rope {
    let mut out = Rope::with_capacity(TYPICAL_SIZE);
    out.text(r#"{"jsonrpc":"2.0","id":"#);
    out.number(id);
    out.text(r#","method":""#);
    out.text(method.as_str());
    out.text(r#"","params":"#);
    with_meta(&mut out, params, meta, hop);
    out.text("}");
    out
}

pub fn notification(method: Method, params: &Object) -> Rope {
    let mut out = Rope::with_capacity(TYPICAL_SIZE);
    out.text(r#"{"jsonrpc":"2.0","method":""#);
    out.text(method.as_str());
    out.text("\"");
    if !params.is_empty() {
        out.text(r#","params":"#);
        params.write(&mut out);
    }
    out.text("}");
    out
}

pub fn response(id: &Raw, outcome: &Outcome) -> Rope {
    match outcome {
        Ok(result) => write_response(id, "result", result),
        Err(rpc_error) => error(id, rpc_error),
    }
}

pub fn error(id: &Raw, error: &RpcError) -> Rope {
    write_response(id, "error", error.members())
}

fn write_response(id: &Raw, member: &str, body: &Object) -> Rope {
    let mut out = Rope::with_capacity(TYPICAL_SIZE);
    out.text(r#"{"jsonrpc":"2.0","id":"#);
    out.raw(id);
    out.text(",\"");
    out.text(member);
    out.text("\":");
    body.write(&mut out);
    out.text("}");
    out
}

fn with_meta(out: &mut Rope, params: &Object, meta: &Object, hop: &[Hop]) {
    if meta.is_empty() && hop.iter().all(|(_, value)| value.is_none()) {
        return params.write(out);
    }
    out.text("{");
    params.write_members(out);
    out.text(if params.is_empty() { "" } else { "," });
    out.text("\"_meta\":{");
    meta.write_members(out);
    let mut opening = if meta.is_empty() { "\"" } else { ",\"" };
    for (key, value) in hop {
        let Some(value) = value else { continue };
        out.text(std::mem::replace(&mut opening, ",\""));
        out.text(key);
        out.text("\":");
        out.raw(value);
    }
    out.text("}}");
}

/// Makes JSON text fit on one line, as stdio and SSE need. In valid JSON a line break can only
/// be whitespace between tokens.
pub fn on_one_line(json: bytes::Bytes) -> bytes::Bytes {
    if memchr::memchr2(b'\n', b'\r', &json).is_none() {
        return json;
    }
    let is_kept = |byte: &u8| !matches!(byte, b'\n' | b'\r');
    json.iter().copied().filter(is_kept).collect()
}
