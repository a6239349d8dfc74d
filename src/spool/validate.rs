//! Checks that a spooled message is one JSON value in UTF-8. It does blocking I/O.

use std::io;

use super::cursor::{self, Cursor};
use super::{CHUNK, invalid};
use crate::protocol::Raw;

/// Checks that `text` is one JSON value, and returns it without the whitespace around it.
pub fn validate(text: &Raw) -> io::Result<Raw> {
    check_utf8(text)?;
    let mut cursor = Cursor::new(text);
    let range = cursor.skip_value()?;
    let end = range.end;
    match cursor.peek()? {
        None => cursor.part(range, 0),
        Some(_) => Err(invalid(format!("it is not JSON: more follows byte {end}"))),
    }
}

fn check_utf8(value: &Raw) -> io::Result<()> {
    let mut offset = 0;
    while offset < value.size() {
        let chunk = cursor::read(value, offset, CHUNK)?;
        // A character that the chunk's end cuts in two starts the next chunk.
        let valid = simdutf8::compat::from_utf8(&chunk).map_or_else(|e| e.valid_up_to(), str::len);
        if valid == 0 {
            return Err(invalid(format!("it is not UTF-8 at byte {offset}")));
        }
        offset += valid as u64;
    }
    Ok(())
}
