//! An outgoing message under construction: small pieces are copied, large ones referenced.

use bytes::Bytes;

use super::Raw;

/// Below this, copying a value is cheaper than giving it a buffer of its own in a vectored write.
const COPY_BELOW: usize = 8 * 1024;

/// A sequence of bytes in pieces, so that a large value is sent on without being copied.
#[derive(Clone, Debug, Default)]
pub struct Rope {
    /// Each is in memory or in a file, and need not be a whole JSON value.
    pieces: Vec<Raw>,
    tail: Vec<u8>,
}

impl Rope {
    pub fn with_capacity(bytes: usize) -> Rope {
        Rope {
            pieces: Vec::new(),
            tail: Vec::with_capacity(bytes),
        }
    }

    pub fn text(&mut self, text: &str) {
        self.copy(text.as_bytes());
    }

    pub fn copy(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    pub fn number(&mut self, number: u64) {
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(&mut self.tail, &number);
    }

    /// Appends a JSON value: a copy if it is small, and otherwise a reference.
    pub fn raw(&mut self, value: &Raw) {
        match value {
            Raw::Memory(bytes) if bytes.len() < COPY_BELOW => self.copy(bytes),
            _ => self.push_piece(value.clone()),
        }
    }

    pub fn append(&mut self, other: Rope) {
        for piece in other.pieces {
            self.push_piece(piece);
        }
        self.copy(&other.tail);
    }

    fn push_piece(&mut self, piece: Raw) {
        if !self.tail.is_empty() {
            let tail = std::mem::take(&mut self.tail);
            self.pieces.push(Raw::Memory(tail.into()));
        }
        self.pieces.push(piece);
    }

    pub fn size(&self) -> u64 {
        self.pieces.iter().map(Raw::size).sum::<u64>() + self.tail.len() as u64
    }

    pub fn is_one_piece(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn into_pieces(self) -> impl Iterator<Item = Raw> {
        let tail = (!self.tail.is_empty()).then(|| Raw::Memory(self.tail.into()));
        self.pieces.into_iter().chain(tail)
    }

    /// Joins the pieces, unless one of them is spooled.
    pub fn into_bytes(self) -> Option<Bytes> {
        if self.pieces.is_empty() {
            return Some(self.tail.into());
        }
        let mut joined = Vec::new();
        for piece in self.into_pieces() {
            joined.extend_from_slice(piece.bytes()?);
        }
        Some(joined.into())
    }
}
