//! An event stream, however it is cut, reads as the HTML standard says. The headers that travel
//! with one survive a round trip.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;

use crate::input::{chunkings, fields};
use crate::protocol::headers;
use crate::protocol::sse::{Decoder, EventPart, EventType};
use crate::telemetry::traces::context::{Context, is_baggage};

/// The length at which the decoder cuts a line that is not data. The standard has no such limit.
const MAX_FIELD: usize = 4096;

#[derive(Debug, Default, PartialEq)]
struct Stream {
    events: Vec<(EventType, Vec<u8>)>,
    last_id: Option<Bytes>,
    retry: Option<Duration>,
}

pub fn check(input: &[u8]) {
    let [whole, bytewise, uneven] = chunkings(input).map(decode);
    assert_eq!(whole, bytewise);
    assert_eq!(whole, uneven);
    let body = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    match body
        .iter()
        .position(|byte| !b"\r\n".contains(byte))
        .map(|at| &body[at..])
    {
        Some(json @ [b'{', ..]) => assert_eq!(whole.events, [(EventType::Message, json.to_vec())]),
        // Pieces of a byte-order mark are skipped too.
        Some([0xEF | 0xBB | 0xBF, ..]) => {}
        _ if input.len() <= MAX_FIELD => assert_eq!(whole, by_the_standard(body)),
        _ => {}
    }
    if let Ok(text) = str::from_utf8(input) {
        in_headers(text);
    }
}

fn decode(chunks: Vec<Bytes>) -> Stream {
    let (mut decoder, mut tokens) = (Decoder::default(), Vec::new());
    for mut chunk in chunks {
        tokens.extend(std::iter::from_fn(|| decoder.next(&mut chunk)));
        assert!(chunk.is_empty());
    }
    tokens.extend(decoder.finish());
    let (mut events, mut data) = (Vec::new(), Vec::new());
    for token in tokens {
        match token {
            EventPart::Data(part) => data.extend(part),
            EventPart::End(kind) => events.push((kind, std::mem::take(&mut data))),
        }
    }
    assert!(data.is_empty());
    let Decoder { last_id, retry, .. } = decoder;
    Stream {
        events,
        last_id,
        retry,
    }
}

/// Parses a stream as the HTML standard does, except that the stream's end also ends an event.
fn by_the_standard(mut rest: &[u8]) -> Stream {
    let (mut stream, mut kind, mut id) = (Stream::default(), EventType::Message, None);
    let mut data: Vec<&[u8]> = Vec::new();
    while let Some(end) = rest.iter().position(|byte| b"\r\n".contains(byte)) {
        let line = &rest[..end];
        rest = rest[end..]
            .strip_prefix(b"\r\n")
            .unwrap_or(&rest[end + 1..]);
        match field(line) {
            _ if line.is_empty() => {
                stream.last_id = id.clone();
                stream
                    .events
                    .extend((!data.is_empty()).then(|| (kind, data.join(&b'\n'))));
                (kind, data) = (EventType::Message, Vec::new());
            }
            (b"data", value) => data.push(value),
            (b"event", b"" | b"message") => kind = EventType::Message,
            (b"event", b"endpoint") => kind = EventType::Endpoint,
            (b"event", _) => kind = EventType::Other,
            (b"id", value) if !value.contains(&0) => {
                id = (!value.is_empty()).then(|| Bytes::copy_from_slice(value));
            }
            (b"retry", digits) if digits.iter().all(u8::is_ascii_digit) => {
                let millis = str::from_utf8(digits).unwrap().parse().ok();
                stream.retry = millis.map(Duration::from_millis).or(stream.retry);
            }
            _ => {}
        }
    }
    data.extend(matches!(rest.strip_prefix(b"data:"), Some([_, ..])).then(|| field(rest).1));
    stream
        .events
        .extend((!data.is_empty()).then(|| (kind, data.join(&b'\n'))));
    stream
}

fn field(line: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = line.splitn(2, |byte| *byte == b':');
    let (name, value) = (parts.next().unwrap(), parts.next().unwrap_or_default());
    (name, value.strip_prefix(b" ").unwrap_or(value))
}

fn in_headers(text: &str) {
    assert_eq!(headers::decode(&headers::encode(text)).unwrap(), text);
    let header = HeaderValue::from_str(text).ok();
    assert!(!is_baggage(text) || header.is_some());
    if let Some(decoded) = header.as_ref().and_then(headers::decode) {
        assert!(decoded.len() <= text.len());
    }
    let [parent, state] = fields(text);
    if let Some(context) = Context::read(parent, Some(state)) {
        let state = context.state.as_deref();
        assert!(state.is_none_or(|state| HeaderValue::from_str(state).is_ok()));
        assert_eq!(Context::read(&context.traceparent(), state), Some(context));
    }
}
