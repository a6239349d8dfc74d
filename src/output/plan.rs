//! Decides which parts of a large result stay in it and which are stored. Blocks.

use std::io;

use super::Cap;
use crate::protocol::{Object, Raw};
use crate::spool::{self, Children, Cursor, SMALL};

/// The most room that small members, small blocks and links to binary data take together.
const MAX_KEPT: u64 = 8 << 10;
/// The most that a link to binary data adds to a result, with its mentions in the notice.
const LINK_SIZE: u64 = 500;
const MAX_MIME_TYPE: usize = 100;

#[derive(Default)]
pub struct Plan {
    pub kept: Kept,
    pub content: Option<Raw>,
    /// How many blocks of `content` have text.
    pub texts: usize,
    pub structured: Option<Raw>,
    /// Binary data that is stored on its own.
    pub binaries: Vec<Binary>,
    /// Whether `content` holds more than the kept blocks, the text and `binaries` tell.
    pub content_has_more: bool,
    /// The members that are neither kept nor named above.
    pub other_members: Object,
}

/// What stays in the result, untouched.
#[derive(Default)]
pub struct Kept {
    pub members: Object,
    pub blocks: Vec<Raw>,
    /// What the blocks count toward the cap: all but their binary data.
    pub blocks_size: u64,
}

pub struct Binary {
    pub base64: Raw,
    pub mime_type: String,
}

impl Plan {
    /// `None` when the result is within its caps. What is kept takes at most `room` bytes.
    pub fn of(result: &Object, room: u64, cap: Cap, max_binary: u64) -> io::Result<Option<Plan>> {
        let mut plan = Plan {
            content: result.get("content").cloned(),
            structured: result.present("structuredContent").cloned(),
            ..Plan::default()
        };
        let mut room = Budget(room.min(MAX_KEPT));
        plan.sort_members(result, &mut room);
        // Base64 spends four bytes on three.
        let max_base64 = max_binary.div_ceil(3).saturating_mul(4);
        let base64 = plan.sort_blocks(&mut room, Budget(max_base64))?;
        if base64 <= max_base64 && result.size() - base64 <= cap.max_bytes {
            return Ok(None);
        }
        for block in &mut plan.kept.blocks {
            *block = Raw::Memory(spool::read(block, 0, block.size())?);
        }
        Ok(Some(plan))
    }

    fn sort_members(&mut self, result: &Object, room: &mut Budget) {
        for (key, value) in result.iter() {
            let name = key.name();
            let stays = match &*name {
                "content" | "structuredContent" => {
                    if result
                        .get(&name)
                        .is_some_and(|last| std::ptr::eq(last, value))
                    {
                        continue;
                    }
                    false
                }
                // These say what kind of result it is, so the notice leaves room for them.
                "isError" | "resultType"
                    if value.size() <= 16 && self.kept.members.get(&name).is_none() =>
                {
                    true
                }
                _ => room.take(key.as_bytes().len() as u64 + 4 + value.size()),
            };
            let members = if stays {
                &mut self.kept.members
            } else {
                &mut self.other_members
            };
            members.push(key.clone(), value.clone());
        }
    }

    /// Tells how much of the content is base64.
    fn sort_blocks(&mut self, room: &mut Budget, mut binary_room: Budget) -> io::Result<u64> {
        let Some(content) = &self.content else {
            return Ok(0);
        };
        let Some(mut blocks) = Children::of_array(content)? else {
            self.content_has_more = true;
            return Ok(0);
        };
        let mut all_base64 = 0;
        while let Some(raw) = blocks.next(SMALL)? {
            let (block, is_plain) = Block::of(&raw)?;
            let is_covered = match block {
                Block::Text(_) => {
                    self.texts += 1;
                    is_plain && self.texts == 1
                }
                Block::Binary(binary) => {
                    let base64 = binary.base64.size() - 2;
                    all_base64 += base64;
                    if base64 <= binary_room.0 && self.kept.add_block(raw, base64, room) {
                        binary_room.take(base64);
                        true
                    } else if room.take(LINK_SIZE) {
                        self.binaries.push(binary);
                        is_plain
                    } else {
                        false
                    }
                }
                Block::Other => raw.is_object() && self.kept.add_block(raw, 0, room),
            };
            self.content_has_more |= !is_covered;
        }
        Ok(all_base64)
    }
}

impl Kept {
    fn add_block(&mut self, block: Raw, base64: u64, room: &mut Budget) -> bool {
        let size = block.size() - base64 + 1;
        let fits = room.take(size);
        if fits {
            self.blocks.push(block);
            self.blocks_size += size;
        }
        fits
    }
}

struct Budget(u64);

impl Budget {
    fn take(&mut self, size: u64) -> bool {
        self.0.checked_sub(size).map(|left| self.0 = left).is_some()
    }
}

/// What a block of `content` carries.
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
        let is_sane =
            |name: &str| name.len() <= MAX_MIME_TYPE && super::escape::size(name) == name.len();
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
