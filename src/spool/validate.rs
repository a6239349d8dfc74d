//! Checks that a spooled message is one JSON value in UTF-8. Blocks.

use std::fs::File;
use std::io::{self, BufReader};
use std::sync::Arc;

use serde::de::IgnoredAny;

use super::cursor::{self, Cursor};
use super::{CHUNK, invalid};
use crate::protocol::{Raw, Span};

/// The value in the first `size` bytes of `file`, without the whitespace around it.
pub(super) fn value_in(file: File, size: u64) -> io::Result<Raw> {
    let whole = Raw::Spooled(Arc::new(Span {
        file: Arc::new(file),
        range: 0..size,
    }));
    check_utf8(&whole)?;
    // This comes first because it limits the nesting, and so serde_json's memory.
    let mut cursor = Cursor::new(&whole);
    let range = cursor.skip_value()?;
    serde_json::from_reader::<_, IgnoredAny>(BufReader::new(Cursor::new(&whole)))
        .map_err(|error| invalid(format!("it is not JSON: {error}")))?;
    cursor.part(range, 0)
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
