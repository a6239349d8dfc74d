//! Steps through a value, in memory or spooled, to find where its children lie. It does blocking
//! I/O, so call it from `spawn_blocking`.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use super::{CHUNK, invalid, size};
use crate::protocol::Raw;
use crate::protocol::skip::{self, BLOCK, Source};

const WINDOW: u64 = size(64 << 10, BLOCK as u64 + 9);

/// Up to `length` bytes of a value's JSON text.
pub fn read(value: &Raw, offset: u64, length: u64) -> io::Result<Bytes> {
    let start = offset.min(value.size());
    let length = length.min(value.size() - start) as usize;
    match value {
        Raw::Memory(bytes) => Ok(bytes.slice(start as usize..start as usize + length)),
        Raw::Spooled(span) => {
            let mut bytes = vec![0; length];
            span.file
                .read_exact_at(&mut bytes, span.range.start + start)?;
            Ok(bytes.into())
        }
    }
}

/// All of a value's JSON text, a piece at a time.
pub fn pieces(value: &Raw) -> impl Iterator<Item = io::Result<Bytes>> {
    let offsets = (0..value.size()).step_by(CHUNK as usize);
    offsets.map(|offset| read(value, offset, CHUNK))
}

/// Reads the JSON text of a value through a sliding window.
pub struct Cursor {
    value: Raw,
    at: usize,
    window: Bytes,
    window_start: usize,
    /// From this offset on, too little of the window is left to read a block.
    slides_at: usize,
    /// The error of a failed read, kept here because `skip` sees only the end of the text.
    read_error: Option<io::Error>,
}

impl Cursor {
    pub fn new(value: &Raw) -> Cursor {
        Cursor {
            value: value.clone(),
            at: 0,
            window: Bytes::new(),
            window_start: 0,
            slides_at: 0,
            read_error: None,
        }
    }

    /// Moves to the next byte that is not whitespace, and returns it.
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        let byte;
        (byte, self.at) = skip::token(self, self.at);
        self.check()?;
        Ok(((self.at as u64) < self.value.size()).then_some(byte))
    }

    /// Moves past the next value, and returns its range.
    pub(super) fn skip_value(&mut self) -> io::Result<Range<usize>> {
        self.peek()?;
        let (start, skipped) = (self.at, skip::value(self, self.at));
        self.check()?;
        let skipped = skipped.map_err(|error| invalid(format!("it is not JSON: {error}")))?;
        self.at = skipped.end;
        Ok(start..self.at)
    }

    /// A part of the value, which is brought into memory if it has at most `small` bytes.
    pub(super) fn part(&self, range: Range<usize>, small: u64) -> io::Result<Raw> {
        let (start, length) = (range.start as u64, range.len() as u64);
        let in_window = (range.start.checked_sub(self.window_start))
            .and_then(|offset| self.window.get(offset..offset + range.len()));
        let bytes = match (&self.value, in_window) {
            (Raw::Spooled(span), _) if length > small => {
                let start = span.range.start + start;
                return Ok(Raw::spooled(span.file.clone(), start..start + length));
            }
            // A slice would keep the whole window alive.
            (Raw::Spooled(_), Some(bytes)) => Bytes::copy_from_slice(bytes),
            (value, _) => read(value, start, length)?,
        };
        Ok(Raw::Memory(bytes))
    }

    #[cold]
    fn slide(&mut self, to: usize) {
        let window = read(&self.value, to as u64, WINDOW);
        self.window = window.unwrap_or_else(|error| {
            self.read_error = Some(error);
            Bytes::new()
        });
        self.window_start = to;
        self.slides_at = match self.window.len() {
            length if length as u64 == WINDOW => length - BLOCK,
            last => last + 1,
        };
    }

    fn check(&mut self) -> io::Result<()> {
        self.read_error.take().map_or(Ok(()), Err)
    }
}

impl Source for Cursor {
    const MAX_DEPTH: usize = 1_000_000;

    #[inline(always)]
    fn bytes_from(&mut self, at: usize) -> &[u8] {
        if at.wrapping_sub(self.window_start) >= self.slides_at {
            self.slide(at);
        }
        &self.window[at - self.window_start..]
    }
}

/// The items of an array, or the names and values of an object in turn.
pub struct Children(Cursor);

impl Children {
    pub fn of_array(value: &Raw) -> io::Result<Option<Children>> {
        Children::after(b'[', value)
    }

    pub fn of_object(value: &Raw) -> io::Result<Option<Children>> {
        Children::after(b'{', value)
    }

    fn after(bracket: u8, value: &Raw) -> io::Result<Option<Children>> {
        let mut cursor = Cursor::new(value);
        if cursor.peek()? != Some(bracket) {
            return Ok(None);
        }
        cursor.at += 1;
        Ok(Some(Children(cursor)))
    }

    /// Where the last child ended, from the start of its parent.
    pub fn position(&self) -> u64 {
        self.0.at as u64
    }

    /// The next child, which is in memory if it has at most `small` bytes.
    pub fn next(&mut self, small: u64) -> io::Result<Option<Raw>> {
        match self.0.peek()? {
            None | Some(b']' | b'}') => return Ok(None),
            Some(b',' | b':') => self.0.at += 1,
            Some(_) => {}
        }
        let range = self.0.skip_value()?;
        self.0.part(range, small).map(Some)
    }
}
