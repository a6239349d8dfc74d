//! Tells what a block of a result's `content` carries.

use std::io;

use super::escape;
use crate::protocol::{Object, Raw};
use crate::spool::{self, Cursor};

const MAX_MIME_TYPE: usize = 100;

pub struct Binary {
    pub base64: Raw,
    pub mime_type: String,
}

pub enum Block {
    Text(Raw),
    Binary(Binary),
    Other,
}

impl Block {
    /// Also tells whether the block is plain: it has no member that this reading leaves out.
    pub fn of(raw: &Raw) -> io::Result<(Block, bool)> {
        let block = members_of(raw);
        let kind = block.string("type").unwrap_or_default();
        let (holder, text, data) = match &*kind {
            "text" => (block.clone(), Some("text"), None),
            "image" | "audio" => (block.clone(), None, Some("data")),
            "resource" => {
                let resource = block.get("resource").map(members_of);
                (resource.unwrap_or_default(), Some("text"), Some("blob"))
            }
            _ => return Ok((Block::Other, false)),
        };
        if let Some(text) = string_member(&holder, text)? {
            return Ok((Block::Text(text), kind == "text" && block.len() == 2));
        }
        let Some(base64) = string_member(&holder, data)? else {
            return Ok((Block::Other, false));
        };
        let is_sane = |name: &str| name.len() <= MAX_MIME_TYPE && escape::size(name) == name.len();
        let mime_type = holder.string("mimeType").filter(|name| is_sane(name));
        let is_plain = kind != "resource" && block.len() == 3 && mime_type.is_some();
        let mime_type = mime_type.map_or("application/octet-stream".into(), String::from);
        Ok((Block::Binary(Binary { base64, mime_type }), is_plain))
    }
}

/// What cannot be opened has no members to us, and so is stored as it stands.
fn members_of(value: &Raw) -> Object {
    spool::open_blocking(value)
        .ok()
        .flatten()
        .unwrap_or_default()
}

fn string_member(object: &Object, name: Option<&str>) -> io::Result<Option<Raw>> {
    let Some(value) = name.and_then(|name| object.get(name)) else {
        return Ok(None);
    };
    Ok((Cursor::new(value).peek()? == Some(b'"')).then(|| value.clone()))
}
