//! The one pass over a received message: its top level, with `params` or `result` opened.

use bytes::Bytes;

use super::InvalidMessageError;
use crate::protocol::json::{Object, Raw, Scanner};

/// A message's members, before it is known to be a request, a notification or a response.
#[derive(Debug, Default)]
pub struct Envelope {
    /// Every top-level member. A `params` or `result` that was opened stands here as `{}`.
    pub members: Object,
    pub params: Object,
    pub result: Object,
}

impl Envelope {
    pub fn parse(source: &Bytes) -> Result<Envelope, InvalidMessageError> {
        Envelope::with_depth(source).map(|(envelope, _)| envelope)
    }

    /// Like `parse`, and also gives the number of levels that the message nests.
    pub fn with_depth(source: &Bytes) -> Result<(Envelope, usize), InvalidMessageError> {
        let mut envelope = Envelope::default();
        let depth = Scanner::whole(source, |scanner| {
            if scanner.peek() != Some(b'{') {
                return scanner.value().map(|_| None);
            }
            envelope.members = scanner.object_with(|scanner, key| {
                match (key.as_bytes(), scanner.peek()) {
                    (b"params", Some(b'{')) => envelope.params = scanner.object()?,
                    (b"result", Some(b'{')) => envelope.result = scanner.object()?,
                    _ => return scanner.value(),
                }
                Ok(Raw::EMPTY_OBJECT)
            })?;
            Ok(Some(scanner.max_depth))
        })?;
        let not_an_object = || InvalidMessageError::new(None, "a message must be an object");
        Ok((envelope, depth.ok_or_else(not_an_object)?))
    }

    /// The messages of a batch, or `None` if `source` is no array.
    pub fn batch(source: &Bytes, limit: usize) -> Option<Result<Vec<Bytes>, InvalidMessageError>> {
        let split = || match Scanner::whole(source, |scanner| scanner.items(limit))? {
            items if items.is_empty() => Err(InvalidMessageError::new(None, "the batch is empty")),
            items => Ok(items.iter().filter_map(Raw::bytes).cloned().collect()),
        };
        source.trim_ascii_start().starts_with(b"[").then(split)
    }
}
