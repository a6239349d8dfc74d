//! Server-sent events, decoded as they arrive. An event's data is handed on in slices, never
//! gathered here, so that it can be of any size.

use std::time::Duration;

use bytes::{Buf, Bytes};

/// The length at which a line of any field but `data` is cut.
const MAX_FIELD: usize = 4096;

/// What the decoder yields: a slice of an event's data, or the event's end.
#[derive(Debug, PartialEq)]
pub enum EventPart {
    Data(Bytes),
    /// The end of an event that had data.
    End(EventType),
}

/// An event's type, from its `event` field.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum EventType {
    #[default]
    Message,
    /// The HTTP+SSE transport's first event, which says where to post.
    Endpoint,
    Other,
}

/// An incremental decoder of one event stream.
#[derive(Debug, Default)]
pub struct Decoder {
    state: DecoderState,
    field: Vec<u8>,
    after_cr: bool,
    has_data: bool,
    kind: EventType,
    id: Option<Bytes>,
    /// The id of the last complete event, from which a broken stream can be resumed.
    pub last_id: Option<Bytes>,
    /// How long the server asked its client to wait before reconnecting.
    pub retry: Option<Duration>,
}

/// Where in the stream the decoder is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum DecoderState {
    #[default]
    StreamStart,
    Field,
    DataStart,
    Data,
    /// The whole body is one message.
    Bare,
}

impl Decoder {
    /// A decoder for a body that is plain JSON.
    pub fn bare() -> Decoder {
        Decoder {
            state: DecoderState::Bare,
            ..Decoder::default()
        }
    }

    /// Takes the next token from `input`. `None` means that `input` is used up.
    pub fn next(&mut self, input: &mut Bytes) -> Option<EventPart> {
        loop {
            let first = *input.first()?;
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                input.advance(1);
                continue;
            }
            let token = match self.state {
                DecoderState::StreamStart => self.begin(first, input),
                DecoderState::Bare => {
                    self.has_data = true;
                    Some(EventPart::Data(std::mem::take(input)))
                }
                DecoderState::Field => self.field(input),
                DecoderState::DataStart => {
                    input.advance(usize::from(first == b' '));
                    self.state = DecoderState::Data;
                    self.begin_data()
                }
                DecoderState::Data => {
                    let end = memchr::memchr2(b'\n', b'\r', input);
                    let data = input.split_to(end.unwrap_or(input.len()));
                    if end.is_some() {
                        self.end_line(input);
                    }
                    (!data.is_empty()).then_some(EventPart::Data(data))
                }
            };
            if token.is_some() {
                return token;
            }
        }
    }

    /// Ends the event that the stream's end cut short. Some servers omit the last blank line.
    pub fn finish(&mut self) -> Option<EventPart> {
        let kind = std::mem::take(&mut self.kind);
        std::mem::take(&mut self.has_data).then_some(EventPart::End(kind))
    }

    fn begin(&mut self, first: u8, input: &mut Bytes) -> Option<EventPart> {
        match first {
            // A byte-order mark, or blank lines.
            0xEF | 0xBB | 0xBF | b'\r' | b'\n' => input.advance(1),
            // Some servers label plain JSON as an event stream.
            b'{' => self.state = DecoderState::Bare,
            _ => self.state = DecoderState::Field,
        }
        None
    }

    fn field(&mut self, input: &mut Bytes) -> Option<EventPart> {
        const DATA: &[u8] = b"data:";
        if let Some(rest) = DATA.strip_prefix(&self.field[..])
            && input.starts_with(rest)
        {
            input.advance(rest.len());
            self.field.clear();
            self.state = DecoderState::DataStart;
            return None;
        }
        let end = memchr::memchr2(b'\n', b'\r', input);
        let length = end.unwrap_or(input.len());
        let kept = length.min(MAX_FIELD - self.field.len());
        self.field.extend_from_slice(&input[..kept]);
        input.advance(length);
        end?;
        self.end_line(input);
        if self.field.is_empty() {
            if let Some(id) = self.id.take() {
                self.last_id = (!id.is_empty()).then_some(id);
            }
            return self.finish();
        }
        let token = (self.field == b"data").then(|| self.begin_data()).flatten();
        self.apply_field();
        self.field.clear();
        token
    }

    /// Gives the break between this line of data and the one before it.
    fn begin_data(&mut self) -> Option<EventPart> {
        let is_further_line = std::mem::replace(&mut self.has_data, true);
        is_further_line.then(|| EventPart::Data(Bytes::from_static(b"\n")))
    }

    fn apply_field(&mut self) {
        let mut parts = self.field.splitn(2, |byte| *byte == b':');
        let name = parts.next().unwrap_or_default();
        let value = parts.next().unwrap_or_default();
        match (name, value.strip_prefix(b" ").unwrap_or(value)) {
            (b"event", b"message" | b"") => self.kind = EventType::Message,
            (b"event", b"endpoint") => self.kind = EventType::Endpoint,
            (b"event", _) => self.kind = EventType::Other,
            (b"id", id) if !id.contains(&0) => self.id = Some(Bytes::copy_from_slice(id)),
            (b"retry", millis) if millis.iter().all(u8::is_ascii_digit) => {
                let millis = String::from_utf8_lossy(millis).parse().ok();
                self.retry = millis.map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
    }

    fn end_line(&mut self, input: &mut Bytes) {
        self.after_cr = input.get_u8() == b'\r';
        self.state = DecoderState::Field;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(stream: &'static str, chunk_size: usize) -> (Vec<(EventType, String)>, Decoder) {
        let (mut decoder, mut tokens) = (Decoder::default(), Vec::new());
        for chunk in stream.as_bytes().chunks(chunk_size) {
            let mut chunk = Bytes::from_static(chunk);
            tokens.extend(std::iter::from_fn(|| decoder.next(&mut chunk)));
        }
        tokens.extend(decoder.finish());
        let (mut events, mut data) = (Vec::new(), Vec::new());
        for token in tokens {
            match token {
                EventPart::Data(part) => data.extend_from_slice(&part),
                EventPart::End(kind) => {
                    events.push((kind, String::from_utf8(std::mem::take(&mut data)).unwrap()));
                }
            }
        }
        (events, decoder)
    }

    fn check(stream: &'static str, expected: &[(EventType, &str)]) {
        let expected: Vec<_> = expected
            .iter()
            .map(|(k, data)| (*k, data.to_string()))
            .collect();
        for chunk_size in 1..=stream.len() {
            assert_eq!(
                events(stream, chunk_size).0,
                expected,
                "{stream:?} by {chunk_size}"
            );
        }
    }

    #[test]
    fn every_line_ending_and_every_split_gives_the_same_events() {
        let expected = [(EventType::Message, "a\n b"), (EventType::Endpoint, "/x")];
        check(
            "\u{feff}: hi\ndata: a\ndata:  b\n\nevent: endpoint\ndata:/x\n\n",
            &expected,
        );
        check(
            "data: a\r\ndata:  b\r\n\r\nevent: endpoint\r\ndata: /x\r\n\r\n",
            &expected,
        );
        check(
            "data: a\rdata:  b\r\rdatum: no\revent:endpoint\rdata: /x",
            &expected,
        );
    }

    #[test]
    fn a_field_needs_no_colon_and_a_malformed_one_is_ignored() {
        check("data\ndata: a\ndata\n\n", &[(EventType::Message, "\na\n")]);
        let (_, decoder) = events("id: 1\nid: 2\0\nretry: +5\n\n", 3);
        assert_eq!(
            (decoder.last_id.unwrap(), decoder.retry),
            ("1".into(), None)
        );
    }

    #[test]
    fn plain_json_is_one_event() {
        check(
            "{\n\"a\": 1\n\n}",
            &[(EventType::Message, "{\n\"a\": 1\n\n}")],
        );
    }

    #[test]
    fn only_a_complete_event_moves_the_last_id() {
        let (_, decoder) = events("id: 1\nretry: 250\ndata:\n\nid: 2\ndata: {", 3);
        assert_eq!(decoder.last_id.unwrap(), "1");
        assert_eq!(decoder.retry, Some(Duration::from_millis(250)));
    }
}
