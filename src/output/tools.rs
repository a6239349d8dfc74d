//! The built-in tools that read a spill back: their definitions and arguments. Does blocking I/O.

use std::io;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::page::{self, DEFAULT_PAGE, READ_OUTPUT, SEARCH_OUTPUT, find};
use super::store::{Encoding, SpillStore};
use super::{pointer, search};
use crate::protocol::{Object, Raw};

/// The most that a result takes besides what it shows of the spill.
const RESULT_OVERHEAD: u64 = 250;

/// The built-in tools, under their bare names.
pub fn tools() -> Vec<Raw> {
    let uri = json!({ "type": "string", "description": "The URI from the result's notice." });
    let offset = json!({ "type": "integer", "minimum": 0, "description": "The byte to start at. Default: 0." });
    vec![
        tool(
            READ_OUTPUT,
            "Read stored output",
            "Reads a page of a result that was too large to show and was stored under a \
             trunkline://output/ URI. Each page but the last says at which offset to go on.",
            json!({
                "uri": uri,
                "offset": offset,
                "length": { "type": "integer", "minimum": 1, "description": format!("The most bytes to read. Default: {DEFAULT_PAGE}.") },
            }),
        ),
        tool(
            SEARCH_OUTPUT,
            "Search stored output",
            "Searches a result that was stored under a trunkline://output/ URI. Give pattern for \
             the matching lines with their byte offsets, or pointer for one value of JSON.",
            json!({
                "uri": uri,
                "pattern": { "type": "string", "description": "A regular expression, matched within each line. (?i) ignores case. No look-around or backreferences." },
                "pointer": { "type": "string", "description": "A JSON pointer, such as /items/0/name. The empty one gives the shape of the whole." },
                "offset": offset,
            }),
        ),
    ]
}

fn tool(name: &str, title: &str, description: &str, properties: Value) -> Raw {
    Raw::of(&json!({
        "name": name,
        "title": title,
        "description": description,
        "inputSchema": {
            "type": "object",
            "properties": properties,
            "required": ["uri"],
            "additionalProperties": false,
        },
        "annotations": { "readOnlyHint": true, "idempotentHint": true, "openWorldHint": false },
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadArguments {
    uri: String,
    offset: Option<u64>,
    length: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SearchArguments {
    uri: String,
    pattern: Option<String>,
    pointer: Option<String>,
    offset: Option<u64>,
}

/// Runs one of the tools. Its result takes at most `budget` bytes.
pub fn call(
    store: &SpillStore,
    user: &str,
    name: &str,
    arguments: Option<&Raw>,
    budget: u64,
    cancellation: &CancellationToken,
) -> io::Result<Object> {
    let budget = budget.saturating_sub(RESULT_OVERHEAD);
    let refuse = |cause: &str| Err(io::Error::other(cause));
    match name {
        READ_OUTPUT => {
            let usage = "optionally offset and length (whole numbers of bytes)";
            let read: ReadArguments = parse(arguments, usage)?;
            let stored = find(store, user, &read.uri)?;
            let length = read.length.unwrap_or(DEFAULT_PAGE);
            page::read_output(&stored, read.offset.unwrap_or(0), length, budget)
        }
        SEARCH_OUTPUT => {
            let usage = "pattern or pointer (strings), and optionally offset (a whole number)";
            let search: SearchArguments = parse(arguments, usage)?;
            let stored = find(store, user, &search.uri)?;
            if matches!(stored.header.encoding, Encoding::Base64) {
                return refuse("this output is binary data, which cannot be searched.");
            }
            // Some models send every argument, with empty values for those that they do not mean to use.
            let pattern = search.pattern.filter(|pattern| !pattern.is_empty());
            let (offset, budget) = (search.offset.unwrap_or(0), budget.min(DEFAULT_PAGE));
            match (pattern, search.pointer.as_deref()) {
                (Some(pattern), None | Some("")) => {
                    search::lines(user, &stored, &pattern, offset, budget, cancellation)
                }
                (None, Some(pointer)) if offset == 0 => {
                    pointer::value(&stored, pointer, budget, cancellation)
                }
                _ => refuse("give either pattern, with an offset if need be, or pointer."),
            }
        }
        _ => refuse(&format!("there is no built-in tool {name:?}.")),
    }
}

fn parse<T: DeserializeOwned>(arguments: Option<&Raw>, usage: &str) -> io::Result<T> {
    let object = arguments.filter(|value| value.is_object());
    serde_json::from_str(object.and_then(Raw::json).unwrap_or("{}")).map_err(|error| {
        let cause = format!("the arguments are uri (a string), and {usage}: {error}");
        io::Error::other(cause)
    })
}
