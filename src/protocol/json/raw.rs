//! A JSON value held as the text that its sender wrote.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// One valid JSON value, unparsed. The readers below give `None` for a value of another type,
/// and for a spooled one, which only the `spool` module can read.
#[derive(Clone, Debug)]
pub enum Raw {
    Memory(Bytes),
    Spooled(Arc<FileSpan>),
}

/// Where a value lies in the file that a very large message was spooled to.
#[derive(Debug)]
pub struct FileSpan {
    pub file: Arc<File>,
    pub range: Range<u64>,
}

impl Raw {
    pub const NULL: Raw = Raw::literal("null");
    pub const EMPTY_OBJECT: Raw = Raw::literal("{}");

    /// Wraps a constant, which must be valid JSON.
    pub const fn literal(json: &'static str) -> Raw {
        Raw::Memory(Bytes::from_static(json.as_bytes()))
    }

    /// Serialises a value that the gateway built.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Raw {
        // Only a map with keys that are not strings can fail, and we build none.
        serde_json::to_vec(value).map_or(Raw::NULL, |json| Raw::Memory(json.into()))
    }

    /// Joins values into an array. They must all be in memory.
    pub fn array(items: impl IntoIterator<Item = Raw>) -> Raw {
        let mut json = vec![b'['];
        for item in items {
            if json.len() > 1 {
                json.push(b',');
            }
            json.extend_from_slice(item.bytes().map_or(b"null", |bytes| bytes));
        }
        json.push(b']');
        Raw::Memory(json.into())
    }

    /// The value that lies at `range` in `file`.
    pub fn spooled(file: impl Into<Arc<File>>, range: Range<u64>) -> Raw {
        let file = file.into();
        Raw::Spooled(Arc::new(FileSpan { file, range }))
    }

    /// The length of the JSON text in bytes.
    pub fn size(&self) -> u64 {
        match self {
            Raw::Memory(bytes) => bytes.len() as u64,
            Raw::Spooled(span) => span.range.end - span.range.start,
        }
    }

    pub fn bytes(&self) -> Option<&Bytes> {
        match self {
            Raw::Memory(bytes) => Some(bytes),
            Raw::Spooled(_) => None,
        }
    }

    /// The JSON text, if the value is in memory.
    pub fn json(&self) -> Option<&str> {
        simdutf8::basic::from_utf8(self.bytes()?).ok()
    }

    /// Whether the text is exactly `json`.
    pub fn is(&self, json: &str) -> bool {
        self.bytes().is_some_and(|bytes| bytes == json.as_bytes())
    }

    pub fn is_object(&self) -> bool {
        self.first_byte() == Some(b'{')
    }

    pub fn is_array(&self) -> bool {
        self.first_byte() == Some(b'[')
    }

    pub fn is_string(&self) -> bool {
        self.first_byte() == Some(b'"')
    }

    pub fn is_number(&self) -> bool {
        matches!(self.first_byte(), Some(b'-' | b'0'..=b'9'))
    }

    fn first_byte(&self) -> Option<u8> {
        self.bytes()?.first().copied()
    }

    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_str(self.json()?).ok()
    }

    /// The text of a JSON string, borrowed unless it has escapes.
    pub fn string(&self) -> Option<Cow<'_, str>> {
        let inner = self.json()?.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            self.parse::<String>().map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(inner))
        }
    }
}

/// Values are equal when they are spelled alike.
impl PartialEq for Raw {
    fn eq(&self, other: &Raw) -> bool {
        self.bytes().is_some() && self.bytes() == other.bytes()
    }
}
