//! The one pass over a received message: its top level, with `params` or `result` opened.

use std::fmt;

use bytes::Bytes;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::object::Members;
use super::{Invalid, Key, Object, Raw, RpcError, code};

#[derive(Debug, Default)]
pub struct Envelope {
    /// Every top-level member. A `params` or `result` stands here as `null` if it was null, as
    /// `{}` if it was an object, and as `false` if it was anything else.
    pub members: Object,
    pub params: Object,
    pub result: Object,
}

impl Envelope {
    pub fn parse(source: &Bytes) -> Result<Envelope, Invalid> {
        let text = Envelope::text(source)?;
        let mut parser = serde_json::Deserializer::from_str(text);
        let envelope = parser
            .deserialize_map(TopLevel(source))
            .map_err(unreadable)?;
        parser.end().map_err(unreadable)?;
        Ok(envelope)
    }

    /// The messages of a batch, or `None` if `source` is no array.
    pub fn batch(source: &Bytes, most: usize) -> Option<Result<Vec<Bytes>, Invalid>> {
        let split = || {
            let mut parser = serde_json::Deserializer::from_str(Envelope::text(source)?);
            let items = parser
                .deserialize_seq(Batch(source, most))
                .map_err(unreadable)?;
            parser.end().map_err(unreadable)?;
            Ok(items)
        };
        source.trim_ascii_start().starts_with(b"[").then(split)
    }

    fn text(source: &[u8]) -> Result<&str, Invalid> {
        simdutf8::basic::from_utf8(source).map_err(|_| {
            RpcError::new(
                code::PARSE_ERROR,
                "Parse error: the message is not valid UTF-8",
            )
            .into()
        })
    }
}

fn unreadable(error: serde_json::Error) -> Invalid {
    if error.is_data() {
        RpcError::invalid_request(format!("Invalid request: {:.200}", error.to_string())).into()
    } else {
        RpcError::new(code::PARSE_ERROR, format!("Parse error: {error}")).into()
    }
}

struct TopLevel<'a>(&'a Bytes);

impl<'de> Visitor<'de> for TopLevel<'_> {
    type Value = Envelope;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Envelope, A::Error> {
        let mut envelope = Envelope::default();
        while let Some(key) = map.next_key::<&RawValue>()? {
            let key = Key::within(self.0, key);
            let value = match key.as_bytes() {
                b"params" => map.next_value_seed(Opened(self.0, &mut envelope.params))?,
                b"result" => map.next_value_seed(Opened(self.0, &mut envelope.result))?,
                _ => Raw::within(self.0, map.next_value()?),
            };
            Members::check_count::<A::Error>(envelope.members.len())?;
            envelope.members.push(key, value);
        }
        Ok(envelope)
    }
}

/// Opens a value that should be an object. One that is not is skipped rather than failed, so
/// that the refusal can still carry the message's id.
struct Opened<'a>(&'a Bytes, &'a mut Object);

const NO_OBJECT: Raw = Raw::literal("false");

impl<'de> DeserializeSeed<'de> for Opened<'_> {
    type Value = Raw;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Raw, D::Error> {
        parser.deserialize_any(self)
    }
}

macro_rules! no_object {
    ($($visit:ident($kind:ty)),*) => {
        $(fn $visit<E>(self, _: $kind) -> Result<Raw, E> {
            Ok(NO_OBJECT)
        })*
    };
}

impl<'de> Visitor<'de> for Opened<'_> {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Raw, A::Error> {
        *self.1 = Members(self.0).visit_map(map)?;
        Ok(Raw::EMPTY_OBJECT)
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::NULL)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Raw, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| NO_OBJECT)
    }

    no_object!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}

struct Batch<'a>(&'a Bytes, usize);

impl<'de> Visitor<'de> for Batch<'_> {
    type Value = Vec<Bytes>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a batch of 1 to {} messages", self.1)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<Bytes>, A::Error> {
        let mut messages = Vec::new();
        while messages.len() <= self.1
            && let Some(item) = items.next_element::<&RawValue>()?
        {
            messages.push(self.0.slice_ref(item.get().as_bytes()));
        }
        if messages.is_empty() || messages.len() > self.1 {
            return Err(serde::de::Error::invalid_length(messages.len(), &self));
        }
        Ok(messages)
    }
}
