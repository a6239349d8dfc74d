//! Reads a spill back one page at a time. Does blocking I/O.

use std::io::{self, BufWriter, Write};

use serde_json::json;

use super::escape;
use super::id::SpillId;
use super::store::{SpillStore, StoredObject};
use crate::protocol::{Object, Raw, content};

pub const READ_OUTPUT: &str = "read_output";
pub const SEARCH_OUTPUT: &str = "search_output";

pub const DEFAULT_PAGE: u64 = 10_000;
/// The most of a spill that is held in memory, however high the cap is.
pub const MAX_IN_MEMORY: u64 = 1 << 20;
/// The most bytes of a UTF-8 character that follow its first.
const CONTINUATION: u64 = 3;

pub struct OutputPage {
    pub start: u64,
    pub text: String,
}

impl OutputPage {
    /// Reads a page that takes at most `budget` bytes as a JSON string. Except at the end, it has
    /// at least one character.
    pub fn read(
        stored: &StoredObject,
        offset: u64,
        length: u64,
        budget: u64,
    ) -> io::Result<OutputPage> {
        check_offset(stored, offset)?;
        let budget = budget.min(MAX_IN_MEMORY);
        let (start, mut text) = characters(stored, offset, length.min(budget))?;
        let fitting = escape::head(&text, budget as usize).len();
        text.truncate(text.ceil_char_boundary(fitting.max(1)));
        Ok(OutputPage { start, text })
    }

    pub fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }
}

pub fn read_output(
    stored: &StoredObject,
    offset: u64,
    length: u64,
    budget: u64,
) -> io::Result<Object> {
    if length == 0 {
        return Err(io::Error::other("length must be at least 1."));
    }
    let page = OutputPage::read(stored, offset, length, budget)?;
    let (start, next, size) = (page.start, page.end(), stored.size());
    if next == size {
        return Ok(tool_result(&[&page.text], None));
    }
    let continuation =
        format!("[Bytes {start} to {next} of {size}. To go on, call again with offset {next}.]");
    Ok(tool_result(&[&page.text, &continuation], Some(next)))
}

/// The result of a built-in tool.
pub fn tool_result(texts: &[&str], next_offset: Option<u64>) -> Object {
    let content = Raw::array(texts.iter().map(|text| content::text(text)));
    let result = Object::new().with("content", content);
    match next_offset {
        Some(next) => result.with("_meta", Raw::of(&json!({ "trunkline/nextOffset": next }))),
        None => result,
    }
}

pub fn check_offset(stored: &StoredObject, offset: u64) -> io::Result<()> {
    let size = stored.size();
    if offset > size {
        let cause = format!("offset {offset} is past the end: this output has {size} bytes.");
        return Err(io::Error::other(cause));
    }
    Ok(())
}

/// Where the character at `offset` starts, and the characters from there that end within `length`
/// bytes of `offset`. Before the end there is at least one.
fn characters(stored: &StoredObject, offset: u64, length: u64) -> io::Result<(u64, String)> {
    let from = offset.saturating_sub(CONTINUATION);
    let bytes = stored.read(from..from + length + 2 * CONTINUATION + 1)?;
    let is_boundary = |index: &usize| !matches!(bytes.get(*index), Some(0x80..0xc0));
    let wanted = (offset - from) as usize;
    let start = (0..=wanted).rfind(is_boundary).unwrap_or(0);
    let within = (start + 1..=wanted + length as usize).rfind(is_boundary);
    let end = within
        .or_else(|| (start + 1..).find(is_boundary))
        .unwrap_or(start);
    let text = String::from_utf8(bytes[start..end.min(bytes.len())].to_vec());
    let text = text.map_err(|_| io::Error::other("the stored output is damaged."))?;
    Ok((from + start as u64, text))
}

/// Collects the JSON that `write` produces: in a temporary file if it is large, else in memory.
pub fn write_json(
    store: &SpillStore,
    is_large: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Raw> {
    if !is_large {
        let mut json = Vec::new();
        write(&mut json)?;
        return Ok(Raw::Memory(json.into()));
    }
    let mut out = BufWriter::new(store.scratch()?);
    write(&mut out)?;
    let file = out.into_inner()?;
    let size = file.metadata()?.len();
    Ok(Raw::spooled(file, 0..size))
}

/// Opens the user's spill at `uri`.
pub fn find(store: &SpillStore, user: &str, uri: &str) -> io::Result<StoredObject> {
    let cause = "unknown output: give the whole trunkline://output/ URI from the result's notice.";
    let id = SpillId::in_uri(uri).ok_or_else(|| io::Error::other(cause))?;
    store.get(user, id)
}
