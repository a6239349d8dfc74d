//! Outlines a large JSON value: its shape, its sizes and its first items. Does blocking I/O.

use std::io;

use crate::protocol::Raw;
use crate::spool::{self, Children, SMALL};

/// How deep an outline goes. Each level costs one more pass over the value.
const LEVELS: usize = 4;
const ITEMS: usize = 3;
const MEMBERS: usize = 24;
/// Values up to this size are shown whole, and longer ones are expanded or truncated to it.
const LITERAL: u64 = 80;

/// An outline of `value`, which stops expanding values once it has about `budget` bytes.
pub fn of(value: &Raw, budget: usize) -> io::Result<String> {
    outline(value, budget, LEVELS)
}

fn outline(value: &Raw, budget: usize, levels: usize) -> io::Result<String> {
    if value.size() > LITERAL && levels > 0 {
        if let Some(items) = Children::of_array(value)? {
            return Ok(format!("[{}]", children(items, false, budget, levels - 1)?));
        }
        if let Some(members) = Children::of_object(value)? {
            let members = children(members, true, budget, levels - 1)?;
            return Ok(format!("{{{members}}}"));
        }
    }
    let start = spool::read(value, 0, LITERAL)?;
    let start = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    Ok(match value.size() {
        ..=LITERAL => start.to_owned(),
        size => format!("{start}… ({size} bytes)"),
    })
}

fn children(mut all: Children, named: bool, budget: usize, levels: usize) -> io::Result<String> {
    let max = if named { MEMBERS } else { ITEMS };
    let (mut shown, mut count, mut left) = (Vec::new(), 0, budget);
    while let Some(first) = all.next(SMALL)? {
        let value = if named { all.next(SMALL)? } else { None };
        count += 1;
        if count <= max && left > 0 {
            // Each child gets half the rest, so that a large one leaves space for those after it.
            let mut child = outline(value.as_ref().unwrap_or(&first), left / 2, levels)?;
            if value.is_some() {
                child = format!("{}: {child}", outline(&first, 0, 0)?);
            }
            left = left.saturating_sub(child.len());
            shown.push(child);
        }
    }
    if count > shown.len() {
        let noun = if named { "members" } else { "items" };
        shown.push(format!("… {count} {noun} in all"));
    }
    Ok(shown.join(", "))
}
