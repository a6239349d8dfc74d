//! What a client calls itself, cut short enough to travel in a session's id.

use itertools::Itertools;

use crate::protocol::json::Object;

const MAX_LENGTH: usize = 64;

/// A client's name and version, stored inline so that it can be copied without allocating.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClientName {
    bytes: [u8; MAX_LENGTH],
    length: u8,
}

impl ClientName {
    pub fn new(text: &str) -> ClientName {
        let (mut bytes, length) = ([0; MAX_LENGTH], text.floor_char_boundary(MAX_LENGTH));
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        ClientName {
            bytes,
            length: length as u8,
        }
    }

    /// Reads a `clientInfo` as `name/version`.
    pub fn read(info: &Object) -> ClientName {
        let parts = ["name", "version"].map(|part| info.string(part));
        ClientName::new(&parts.into_iter().flatten().join("/"))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..usize::from(self.length)]).unwrap_or_default()
    }
}
