//! Finds the value at a JSON pointer in a spill, without loading the rest. Does blocking I/O.

use std::io;

use tokio_util::sync::CancellationToken;

use super::page::{READ_OUTPUT, tool_result};
use super::search::check_cancelled;
use super::store::StoredObject;
use super::{escape, outline};
use crate::config::RESERVED_NAME;
use crate::protocol::{Object, Raw};
use crate::spool::{self, Children, SMALL};

/// The most segments of a pointer. Each costs a pass over the value that it leads into.
const MAX_STEPS: usize = 64;

/// The value if it takes at most `budget` bytes, and otherwise its shape.
pub fn value(
    stored: &StoredObject,
    pointer: &str,
    budget: u64,
    cancellation: &CancellationToken,
) -> io::Result<Object> {
    let steps = steps(pointer).map_err(io::Error::other)?;
    let (mut value, mut offset) = (stored.whole()?, 0);
    // What the gateway itself stored as JSON was checked when it arrived.
    if stored.header.mime_type != "application/json" {
        spool::validate(&value).map_err(|error| {
            let cause = format!("this output is not JSON, so search it by pattern ({error}).");
            io::Error::other(cause)
        })?;
    }
    for (index, step) in steps.iter().enumerate() {
        check_cancelled(cancellation)?;
        let Some((child, end)) = child(&value, step)? else {
            let (number, shape) = (index + 1, outline::of(&value, 120)?);
            let step = escape::head(step, 60);
            let cause = format!("step {number} of the pointer, {step:?}, is not in {shape}");
            return Err(io::Error::other(cause));
        };
        offset += end - child.size();
        value = child;
    }
    let (length, budget) = (value.size(), budget as usize);
    let position = format!("offset {offset}, length {length}");
    if length <= budget as u64 {
        let json = spool::read(&value, 0, length)?;
        let json = String::from_utf8_lossy(&json);
        if escape::size(&json) <= budget {
            let hint = format!("[The whole value: {position}.]");
            return Ok(tool_result(&[&json, &hint], None));
        }
    }
    let hint = format!(
        "[Too large to show: {position}. Its shape follows. Give a longer pointer, or call \
         {RESERVED_NAME}__{READ_OUTPUT}.]"
    );
    let shape = outline::of(&value, budget / 2)?;
    Ok(tool_result(&[&hint, escape::head(&shape, budget)], None))
}

fn steps(pointer: &str) -> Result<Vec<String>, String> {
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return Err("pointer must be empty or start with /, as in /items/0/name.".into());
    }
    let steps = pointer.split('/').skip(1);
    if steps.clone().count() > MAX_STEPS {
        return Err(format!("pointer has more than {MAX_STEPS} steps."));
    }
    let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
    Ok(steps.map(unescape).collect())
}

/// The child that `step` names, and the offset in `value` where it ends. The last of repeated keys
/// wins.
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
