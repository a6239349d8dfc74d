//! Steps through a value, in memory or spooled, to find where its children lie. Blocks.
//!
//! serde_json tells no positions inside a value and holds each name whole, so this follows quotes
//! and brackets itself. It judges no syntax: that is done once, by serde_json, in `validate`.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::{invalid, size};
use crate::protocol::{Raw, Span};

const WINDOW: u64 = size(64 << 10, 23);
/// serde_json spends a byte of memory on each level.
const MAX_DEPTH: usize = 1_000_000;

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

/// Reads the JSON text of a value.
pub struct Cursor {
    value: Raw,
    window: Bytes,
    window_start: u64,
    used: usize,
}

impl Cursor {
    pub fn new(value: &Raw) -> Cursor {
        Cursor {
            value: value.clone(),
            window: Bytes::new(),
            window_start: 0,
            used: 0,
        }
    }

    fn position(&self) -> u64 {
        self.window_start + self.used as u64
    }

    /// Moves to the first byte that `stop` accepts, and tells it.
    fn seek(&mut self, stop: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            let window = self.fill_buf()?;
            let index = window.iter().position(|byte| stop(*byte));
            let index = index.unwrap_or(window.len());
            let (found, ended) = (window.get(index).copied(), window.is_empty());
            self.consume(index);
            if found.is_some() || ended {
                return Ok(found);
            }
        }
    }

    /// Moves to the first byte of the next value or closing bracket, and tells it.
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        self.seek(|byte| !is_separator(byte))
    }

    /// Moves past the next value, and tells where it lies.
    pub(super) fn skip_value(&mut self) -> io::Result<Range<u64>> {
        let first = self.peek()?;
        let start = self.position();
        if !matches!(first, Some(b'"' | b'[' | b'{')) {
            self.seek(|byte| is_separator(byte) || matches!(byte, b']' | b'}'))?;
            return Ok(start..self.position());
        }
        let mut depth = 0;
        loop {
            let mark = self.seek(|byte| matches!(byte, b'"' | b'[' | b'{' | b']' | b'}'))?;
            let mark = mark.ok_or_else(ends_early)?;
            self.consume(1);
            match mark {
                b'"' => self.skip_rest_of_string()?,
                b'[' | b'{' => depth += 1,
                _ => depth -= 1,
            }
            if depth == 0 {
                return Ok(start..self.position());
            }
            if depth > MAX_DEPTH {
                return Err(invalid(format!("it nests past {MAX_DEPTH} levels")));
            }
        }
    }

    fn skip_rest_of_string(&mut self) -> io::Result<()> {
        let mut escaped = false;
        loop {
            let window = self.fill_buf()?;
            if window.is_empty() {
                return Err(ends_early());
            }
            let quote = memchr::memchr(b'"', window);
            let before = &window[..quote.unwrap_or(window.len())];
            let slashes = before.iter().rev().take_while(|b| **b == b'\\').count();
            escaped = (slashes % 2 == 1) != (escaped && slashes == before.len());
            let length = before.len() + usize::from(quote.is_some());
            self.consume(length);
            if quote.is_some() && !std::mem::take(&mut escaped) {
                return Ok(());
            }
        }
    }

    /// A part of the value, which is brought into memory if it has at most `small` bytes.
    pub(super) fn part(&self, range: Range<u64>, small: u64) -> io::Result<Raw> {
        let length = range.end - range.start;
        let bytes = match &self.value {
            Raw::Spooled(span) if length > small => {
                return Ok(Raw::Spooled(Arc::new(Span {
                    file: span.file.clone(),
                    range: span.range.start + range.start..span.range.start + range.end,
                })));
            }
            // A slice would keep the whole window alive.
            Raw::Spooled(_) if range.start >= self.window_start => {
                let start = (range.start - self.window_start) as usize;
                Bytes::copy_from_slice(&self.window[start..start + length as usize])
            }
            value => read(value, range.start, length)?,
        };
        Ok(Raw::Memory(bytes))
    }
}

impl BufRead for Cursor {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.used == self.window.len() && self.position() < self.value.size() {
            let window = read(&self.value, self.position(), WINDOW)?;
            (self.window_start, self.window, self.used) = (self.position(), window, 0);
        }
        Ok(&self.window[self.used..])
    }

    fn consume(&mut self, amount: usize) {
        self.used += amount;
    }
}

impl Read for Cursor {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(into)?;
        self.consume(length);
        Ok(length)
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
        cursor.consume(1);
        Ok(Some(Children(cursor)))
    }

    /// Where the last child ended, from the start of its parent.
    pub fn position(&self) -> u64 {
        self.0.position()
    }

    /// The next child, which is in memory if it has at most `small` bytes.
    pub fn next(&mut self, small: u64) -> io::Result<Option<Raw>> {
        if matches!(self.0.peek()?, None | Some(b']' | b'}')) {
            return Ok(None);
        }
        let range = self.0.skip_value()?;
        self.0.part(range, small).map(Some)
    }
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | b':')
}

fn ends_early() -> io::Error {
    invalid("it ends in the middle of a JSON value")
}
