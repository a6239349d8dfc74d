//! Reads a spill back as a resource: whole if it fits its cap, else in pages. Does blocking I/O.

use std::io::{self, Write};

use serde_json::json;

use super::page::{MAX_IN_MEMORY, OutputPage, find, write_json};
use super::store::{Encoding, SpillStore, StoredObject};
use crate::protocol::{Object, Raw};

const OFFSET: &str = "?offset=";
/// The most that a page's result takes besides the page.
const PAGE_OVERHEAD: u64 = 640;
/// The most that an unpaged result takes besides its text.
const RESULT_OVERHEAD: u64 = 160;

/// Builds the `resources/read` result, which takes at most `budget` bytes plus `max_base64` for a
/// blob.
pub fn read(
    store: &SpillStore,
    user: &str,
    uri: &str,
    budget: u64,
    max_base64: u64,
) -> io::Result<Object> {
    let (uri, offset) = uri.split_once(OFFSET).unwrap_or((uri, "0"));
    let offset: u64 = (offset.parse())
        .map_err(|_| io::Error::other("offset must be a whole number of bytes."))?;
    let stored = find(store, user, uri)?;
    let (member, max) = match stored.header.encoding {
        Encoding::Text => ("text", budget.saturating_sub(RESULT_OVERHEAD)),
        Encoding::Base64 => ("blob", max_base64),
    };
    if offset == 0 && stored.size() <= max {
        let is_large = stored.size() > MAX_IN_MEMORY;
        let whole = write_json(store, is_large, |out| write_whole(&stored, member, out))?;
        let result = Object::new().with("contents", whole);
        // Escapes may have taken the text past the cap.
        if member == "blob" || result.size() <= budget {
            return Ok(result);
        }
    }
    let (page, mime_type) = match stored.header.encoding {
        Encoding::Text => {
            let budget = budget.saturating_sub(PAGE_OVERHEAD);
            let page = OutputPage::read(&stored, offset, budget, budget)?;
            (page, "text/plain")
        }
        // Pages are multiples of four characters, so each decodes by itself. A page does not have
        // the MIME type of the whole.
        Encoding::Base64 => {
            let length = max_base64.clamp(4, MAX_IN_MEMORY);
            let page = OutputPage::read(&stored, offset - offset % 4, length, MAX_IN_MEMORY)?;
            (page, "application/octet-stream")
        }
    };
    let (start, end, size) = (page.start, page.end(), stored.size());
    let uri = stored.id.uri();
    let this = format!("{uri}{OFFSET}{start}");
    let next = format!("{uri}{OFFSET}{end}");
    let mut item = json!({ "uri": this, "mimeType": mime_type, member: page.text });
    let mut continuation = "This is the last page.".to_owned();
    if end < size {
        item["_meta"] = json!({ "trunkline/nextOffset": end });
        continuation = format!("To go on, read {next}");
    }
    let hint =
        format!("[The above is only a page: bytes {start} to {end} of {size}. {continuation} ]");
    let note = json!({ "uri": this, "mimeType": "text/plain", "text": hint });
    Ok(Object::new().with("contents", Raw::of(&[item, note])))
}

fn write_whole(stored: &StoredObject, member: &str, out: &mut dyn Write) -> io::Result<()> {
    let (uri, mime_type) = (json!(stored.id.uri()), json!(stored.header.mime_type));
    write!(out, r#"[{{"uri":{uri},"mimeType":{mime_type},"{member}":""#)?;
    let mut offset = 0;
    while offset < stored.size() {
        let page = OutputPage::read(stored, offset, MAX_IN_MEMORY, MAX_IN_MEMORY)?;
        let quoted = serde_json::to_vec(&page.text)?;
        out.write_all(&quoted[1..quoted.len() - 1])?;
        offset = page.end();
    }
    out.write_all(br#""}]"#)
}
