//! Parses a client's message strictly, so that no server can read it differently than policy did.

use bytes::Bytes;

use super::meta;
use crate::protocol::json::{Object, skip};
use crate::protocol::jsonrpc::{Envelope, InvalidMessageError, Message};

pub const MAX_NESTING: usize = 256;
const MAX_MEMBERS: usize = 256;

/// The names, in a message and in its `params`, that the gateway acts on.
const ENVELOPE: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
const PARAMS: [&str; 11] = [
    "name",
    "arguments",
    "uri",
    "ref",
    "_meta",
    "task",
    "taskId",
    "requestState",
    "inputResponses",
    "argument",
    "context",
];
/// The names in a completion's `ref` that the gateway acts on.
pub const REFERENCE: [&str; 3] = ["type", "name", "uri"];

/// Reads one message of a client. A request's `_meta` is taken out of it and returned opened.
pub fn read(source: &Bytes) -> Result<(Message, Object), InvalidMessageError> {
    let (envelope, depth) = Envelope::with_depth(source)?;
    let id = envelope.members.get("id").cloned();
    let refuse = |reason: String| InvalidMessageError::new(id.as_ref(), reason);
    if depth > MAX_NESTING {
        let reason = format!("the message nests deeper than {MAX_NESTING} levels");
        return Err(refuse(reason));
    }
    if envelope.members.string("jsonrpc").as_deref() != Some("2.0") {
        return Err(refuse("`jsonrpc` must be \"2.0\"".into()));
    }
    check_keys(&envelope.members, &ENVELOPE).map_err(refuse)?;
    check_keys(&envelope.params, &PARAMS).map_err(refuse)?;
    for opened in [&envelope.params, &envelope.result] {
        let checked = opened.check_member_count();
        checked.map_err(|wide| refuse(wide.to_string()))?;
    }

    let mut message = Message::read(envelope)?;
    let mut meta = Object::new();
    if let Message::Request(request) = &mut message
        && let Some(raw) = request.params.remove("_meta").filter(|raw| !raw.is("null"))
    {
        let not_an_object = || refuse("`_meta` must be an object".into());
        meta = raw.object().ok_or_else(not_an_object)?;
        check_keys(&meta, &meta::PER_HOP).map_err(refuse)?;
    }
    Ok((message, meta))
}

/// Refuses a repeated name, and one that differs from a `known` name only in case: parsers
/// disagree on which of two counts, and Go's matches names without regard to case.
pub fn check_keys(object: &Object, known: &[&str]) -> Result<(), String> {
    if object.len() > MAX_MEMBERS {
        return Err(format!("an envelope object has over {MAX_MEMBERS} members"));
    }
    for (index, (key, _)) in object.iter().enumerate() {
        if object.iter().take(index).any(|(earlier, _)| earlier == key) {
            return Err(format!("the key `{:.100}` is repeated", key.name()));
        }
        if known.iter().any(|name| name.as_bytes() == key.as_bytes()) {
            continue;
        }
        // These fold into ASCII: the long s, the Kelvin sign and, in Java, the two Turkish i's.
        let folded = key.name().replace('\u{17f}', "s").replace('\u{212a}', "k");
        let folded = folded.replace(['\u{130}', '\u{131}'], "i");
        if let Some(name) = known.iter().find(|name| name.eq_ignore_ascii_case(&folded)) {
            return Err(format!("the key `{}` must be spelled `{name}`", key.name()));
        }
    }
    Ok(())
}

/// Whether text nests deeper than [`MAX_NESTING`], or is not JSON at all.
pub fn nests_too_deep(mut json: &[u8]) -> bool {
    !skip::value(&mut json, 0).is_ok_and(|value| value.depth <= MAX_NESTING)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_message(json: impl Into<Bytes>) -> Option<String> {
        read(&json.into())
            .err()
            .map(|invalid| invalid.error.message().into_owned())
    }

    fn call(params: &str) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
    }

    #[test]
    fn keys_that_a_server_might_read_differently_are_refused() {
        for (params, reason) in [
            (r#"{"name":"a","name":"b"}"#, "repeated"),
            (r#"{"name":"a","n\u0061me":"b"}"#, "repeated"),
            (r#"{"name":"a","Name":"b"}"#, "must be spelled `name`"),
            (
                r#"{"name":"a","argumentſ":{}}"#,
                "must be spelled `arguments`",
            ),
            (r#"{"name":"a"},"params":{"name":"b"}"#, "repeated"),
            (r#"{"name":"a"},"METHOD":"x""#, "must be spelled `method`"),
            (
                r#"{"_meta":{"progresstoken":1}}"#,
                "must be spelled `progressToken`",
            ),
            (r#"{"urı":"a"}"#, "must be spelled `uri`"),
            (r#"{"taskİd":"a"}"#, "must be spelled `taskId`"),
            ("[1]", "must be an object"),
        ] {
            assert!(
                error_message(call(params)).unwrap().contains(reason),
                "{params}"
            );
        }
        assert_eq!(
            error_message(call(r#"{"name":"a","arguments":{"Name":1,"name":2}}"#)),
            None
        );
    }

    #[test]
    fn nesting_is_counted_outside_strings_only() {
        let nested = |depth| {
            call(&format!(
                r#"{{"a":{}{}}}"#,
                "[".repeat(depth),
                "]".repeat(depth)
            ))
        };
        assert_eq!(error_message(nested(MAX_NESTING - 2)), None);
        assert!(
            error_message(nested(MAX_NESTING - 1))
                .unwrap()
                .contains("nests deeper")
        );
        assert_eq!(
            error_message(call(&format!(r#"{{"a":"\"{}"}}"#, "[".repeat(1000)))),
            None
        );
    }

    #[test]
    fn broken_text_is_a_parse_error() {
        assert!(
            error_message(&b"{\"a\":\"\xff\"}"[..])
                .unwrap()
                .contains("UTF-8")
        );
        assert!(error_message("{\"a\":").unwrap().starts_with("Parse error"));
        assert!(error_message("7").unwrap().starts_with("Invalid request"));
    }
}
