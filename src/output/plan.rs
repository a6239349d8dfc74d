//! Decides which parts of a large result stay in it and which are stored. Blocks.

use std::io;

use super::Cap;
use super::block::{Binary, Block};
use crate::protocol::{Object, Raw};
use crate::spool::{Children, Cursor, SMALL};

/// The most room that small members, small blocks and links to binary data take together.
const MAX_KEPT: u64 = 12 << 10;
/// The most that a link to binary data adds to a result, with its mentions in the notice.
const LINK_SIZE: u64 = 500;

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

impl Plan {
    /// `None` when the result is within its caps. What is kept takes at most `room` bytes.
    pub fn of(result: &Object, room: u64, cap: Cap, max_binary: u64) -> io::Result<Option<Plan>> {
        let mut plan = Plan {
            content: result.get("content").cloned(),
            structured: result.present("structuredContent").cloned(),
            ..Plan::default()
        };
        let room = room.min(MAX_KEPT);
        let mut room = Room {
            left: room,
            for_binary: room / 3,
        };
        plan.sort_members(result, &mut room);
        // Base64 spends four bytes on three.
        let max_base64 = max_binary.div_ceil(3).saturating_mul(4);
        let base64 = plan.sort_blocks(&mut room, max_base64)?;
        let fits = base64 <= max_base64 && result.size() - base64 <= cap.max_bytes;
        Ok((!fits).then_some(plan))
    }

    fn sort_members(&mut self, result: &Object, room: &mut Room) {
        let planned = [result.get("content"), result.get("structuredContent")];
        for (key, value) in result.iter() {
            if planned
                .iter()
                .flatten()
                .any(|member| std::ptr::eq(*member, value))
            {
                continue;
            }
            let name = key.name();
            let stays = match &*name {
                // Of repeated names the last counts, so this is an earlier one.
                "content" | "structuredContent" => false,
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
    fn sort_blocks(&mut self, room: &mut Room, mut base64_left: u64) -> io::Result<u64> {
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
                    let wrapping = raw.size() - base64 + 1;
                    if base64 <= base64_left && room.take_for_binary(wrapping) {
                        base64_left -= base64;
                        self.kept.add_block(raw, wrapping);
                        true
                    } else if room.take_for_binary(LINK_SIZE) {
                        self.binaries.push(binary);
                        is_plain
                    } else {
                        false
                    }
                }
                Block::Other => {
                    let size = raw.size() + 1;
                    let stays = raw.is_object() && room.take(size);
                    if stays {
                        self.kept.add_block(raw, size);
                    }
                    stays
                }
            };
            self.content_has_more |= !is_covered;
        }
        Ok(all_base64)
    }
}

impl Kept {
    fn add_block(&mut self, block: Raw, size: u64) {
        self.blocks.push(block);
        self.blocks_size += size;
    }

    /// A `content` array of `first` and the kept blocks, which may be spooled.
    pub fn content_after(&self, first: &[Raw]) -> io::Result<Raw> {
        let blocks = || first.iter().chain(&self.blocks);
        let size: u64 = blocks().map(|block| block.size() + 1).sum();
        let mut json = Vec::with_capacity(size as usize + 1);
        for block in blocks() {
            json.push(if json.is_empty() { b'[' } else { b',' });
            io::copy(&mut Cursor::new(block), &mut json)?;
        }
        json.push(b']');
        Ok(Raw::Memory(json.into()))
    }
}

/// The room for what stays in the result.
struct Room {
    left: u64,
    /// Set aside, so that links and `_meta` cannot crowd out an image.
    for_binary: u64,
}

impl Room {
    fn take(&mut self, size: u64) -> bool {
        size + self.for_binary <= self.left && self.take_for_binary(size)
    }

    fn take_for_binary(&mut self, size: u64) -> bool {
        self.left
            .checked_sub(size)
            .map(|left| self.left = left)
            .is_some()
    }
}
