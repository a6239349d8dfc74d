//! Decodes a JSON string of any length, a piece at a time. It does blocking I/O.

use std::fmt;
use std::io;

use serde::de::{Deserializer, Visitor};

use super::{SMALL, invalid, read};
use crate::protocol::Raw;

/// The length of `\uXXXX`.
const LONGEST_ESCAPE: usize = 6;
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

/// Gives the text of `string` to `each` in pieces, and tells whether that was exact: UTF-8 has no
/// lone surrogates, so each becomes U+FFFD.
pub fn unescape(string: &Raw, mut each: impl FnMut(&str)) -> io::Result<bool> {
    let (mut offset, end, mut exact) = (1, string.size().saturating_sub(1), true);
    while offset < end {
        let chunk = read(string, offset, SMALL.min(end - offset))?;
        let is_last = offset + chunk.len() as u64 == end;
        let mut length = chunk.len();
        if !is_last {
            length = whole_characters(&chunk);
        }
        let quoted = [b"\"", &chunk[..length], b"\""].concat();
        let mut text = serde_json::Deserializer::from_slice(&quoted).deserialize_bytes(Wtf8)?;
        if !is_last && matches!(text[..], [.., 0xed, 0xa0..=0xaf, _]) {
            // The other half of this surrogate pair may open the next chunk.
            text.truncate(text.len() - REPLACEMENT.len());
            length -= LONGEST_ESCAPE;
        }
        exact &= replace_surrogates(&mut text) == 0;
        each(simdutf8::basic::from_utf8(&text).map_err(|_| invalid("a string is not UTF-8"))?);
        offset += length as u64;
    }
    Ok(exact)
}

/// A length just short of a full chunk's that cuts neither an escape nor a UTF-8 sequence.
fn whole_characters(chunk: &[u8]) -> usize {
    let starts_escape = |index: usize| {
        let slashes = chunk[..=index].iter().rev().take_while(|b| **b == b'\\');
        slashes.count() % 2 == 1
    };
    let mut near_end = (chunk.len() - LONGEST_ESCAPE..chunk.len()).rev();
    near_end
        .find(|&index| chunk[index] >= 0xc0 || starts_escape(index))
        .unwrap_or(chunk.len())
}

fn replace_surrogates(text: &mut [u8]) -> usize {
    let starts = memchr::memchr_iter(0xed, text);
    let starts: Vec<usize> = starts
        .filter(|start| matches!(text[*start..], [_, 0xa0..=0xbf, _, ..]))
        .collect();
    for start in &starts {
        text[*start..][..REPLACEMENT.len()].copy_from_slice(REPLACEMENT);
    }
    starts.len()
}

/// A visitor that takes a string as WTF-8 bytes. Asked for a `String`, serde_json would refuse a
/// lone surrogate.
struct Wtf8;

impl Visitor<'_> for Wtf8 {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}
