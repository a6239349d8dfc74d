//! Finds the value at a JSON pointer in a spill, without holding the rest. Blocks.

use std::io;

use super::reading::answer;
use super::store::Stored;
use super::tools::READ_OUTPUT;
use super::{escape, outline};
use crate::config::RESERVED_NAME;
use crate::protocol::{Object, Raw};
use crate::spool::{self, Children, SMALL};

/// Each step costs a pass over the value that it leads into.
const MAX_STEPS: usize = 64;

/// The value if it takes at most `room` bytes, and otherwise its shape.
pub fn value(stored: &Stored, pointer: &str, room: u64) -> io::Result<Object> {
    let steps = steps(pointer)?;
    let (mut value, mut offset) = (stored.whole()?, 0);
    // What the gateway itself stored as JSON was checked when it arrived.
    if stored.header.mime_type != "application/json" {
        spool::validate(&value).map_err(|error| {
            io::Error::other(format!(
                "this output is not JSON, so search it by pattern ({error})."
            ))
        })?;
    }
    for (index, step) in steps.iter().enumerate() {
        let Some((child, end)) = child(&value, step)? else {
            let (number, shape) = (index + 1, outline::of(&value, 120)?);
            return Err(io::Error::other(format!(
                "step {number} of the pointer, {:?}, is not in {shape}",
                escape::head(step, 60)
            )));
        };
        offset += end - child.size();
        value = child;
    }
    let (length, room) = (value.size(), room as usize);
    let place = format!("offset {offset}, length {length}");
    if length <= room as u64 {
        let json = spool::read(&value, 0, length)?;
        let json = String::from_utf8_lossy(&json);
        if escape::size(&json) <= room {
            return Ok(answer(
                &[&json, &format!("[The whole value: {place}.]")],
                None,
            ));
        }
    }
    let words = format!(
        "[Too large to show: {place}. Its shape follows. Give a longer pointer, or call \
         {RESERVED_NAME}__{READ_OUTPUT}.]"
    );
    let shape = outline::of(&value, room / 2)?;
    Ok(answer(&[&words, escape::head(&shape, room)], None))
}

fn steps(pointer: &str) -> io::Result<Vec<String>> {
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return Err(io::Error::other(
            "pointer must be empty or start with /, as in /items/0/name.",
        ));
    }
    let steps = pointer.split('/').skip(1);
    if steps.clone().count() > MAX_STEPS {
        return Err(io::Error::other(format!(
            "pointer has more than {MAX_STEPS} steps."
        )));
    }
    Ok(steps
        .map(|step| step.replace("~1", "/").replace("~0", "~"))
        .collect())
}

/// The child, and where in `value` it ends. Of repeated names the last counts.
fn child(value: &Raw, step: &str) -> io::Result<Option<(Raw, u64)>> {
    let mut found = None;
    if let Some(mut members) = Children::of_object(value)? {
        while let (Some(name), Some(member)) = (members.next(SMALL)?, members.next(0)?) {
            if name.string().is_some_and(|name| name == step) {
                found = Some((member, members.position()));
            }
        }
    } else if let Some(mut items) = Children::of_array(value)?
        && let Ok(index) = step.parse::<u64>()
        && index.to_string() == step
    {
        for _ in 0..=index {
            found = items.next(0)?.map(|item| (item, items.position()));
            if found.is_none() {
                break;
            }
        }
    }
    Ok(found)
}
