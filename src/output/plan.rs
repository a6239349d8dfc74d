//! Decides which parts of a large result stay in it and which are stored. Blocks.

use std::io;

use super::block::{Binary, Block, Form, Rest};
use super::reading::json_of;
use super::store::Store;
use super::{Cap, base64_size};
use crate::protocol::{Object, Raw};
use crate::spool::{Children, Cursor, SMALL, SPOOL_PAST};

/// The most room that small members, small blocks and links to binary data take together.
const MAX_KEPT: u64 = 12 << 10;
/// The most that a link to binary data adds to a result, with its mentions in the notice.
const LINK_SIZE: u64 = 500;

#[derive(Default)]
pub struct Plan {
    pub form: Form,
    pub kept: Kept,
    pub content: Option<Raw>,
    /// How many blocks of `content` have text.
    pub texts: usize,
    /// That of the last of them.
    pub last_text: Option<Raw>,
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
    /// What the blocks count toward the cap: all but their binary data and what is for the host.
    pub blocks_size: u64,
    /// What a resource's stored items had besides their text or blob.
    pub labels: Vec<Raw>,
    /// The whole size of the blocks.
    held: u64,
}

impl Plan {
    /// `None` when the result is within its caps. What is kept takes at most `room` bytes.
    pub fn of(result: &Object, form: Form, room: u64, cap: Cap) -> io::Result<Option<Plan>> {
        let mut plan = Plan {
            form,
            content: result.get(form.list()).cloned(),
            structured: result.present("structuredContent").cloned(),
            ..Plan::default()
        };
        let room = room.min(MAX_KEPT);
        let mut room = Room {
            left: room,
            for_binary: room / 3,
        };
        plan.sort_members(result, &mut room);
        let max_base64 = base64_size(cap.max_binary_bytes);
        let Uncounted { base64, for_host } = plan.sort_blocks(&mut room, max_base64)?;
        let fits = base64 <= max_base64 && result.size() - base64 - for_host <= cap.max_bytes;
        Ok((!fits).then_some(plan))
    }

    fn sort_members(&mut self, result: &Object, room: &mut Room) {
        let planned = [
            result.get(self.form.list()),
            result.get("structuredContent"),
        ];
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
                name if name == self.form.list() || name == "structuredContent" => false,
                // Without these, a client caches the notice for no time and shares it with nobody.
                "ttlMs" | "cacheScope" if self.form == Form::Resource => continue,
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

    fn sort_blocks(&mut self, room: &mut Room, mut base64_left: u64) -> io::Result<Uncounted> {
        let mut uncounted = Uncounted::default();
        let Some(content) = &self.content else {
            return Ok(uncounted);
        };
        let Some(mut blocks) = Children::of_array(content)? else {
            self.content_has_more = true;
            return Ok(uncounted);
        };
        while let Some(raw) = blocks.next(self.kept.most_to_hold())? {
            let (block, rest) = Block::of(&raw, self.form)?;
            let is_covered = match block {
                Block::Text(text) => {
                    self.texts += 1;
                    self.last_text = Some(text);
                    self.texts == 1 && self.kept.covers(rest, room)
                }
                Block::Binary(binary) => {
                    let base64 = binary.base64.size() - 2;
                    uncounted.base64 += base64;
                    let wrapping = raw.size() - base64 + 1;
                    if base64 <= base64_left && room.take_for_binary(wrapping) {
                        base64_left -= base64;
                        self.kept.add_block(raw, wrapping);
                        true
                    } else if room.take_for_binary(LINK_SIZE) {
                        self.binaries.push(binary);
                        self.kept.covers(rest, room)
                    } else {
                        false
                    }
                }
                Block::ForHost => {
                    uncounted.for_host += raw.size();
                    self.kept.add_block(raw, 1);
                    true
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
        Ok(uncounted)
    }
}

impl Kept {
    fn add_block(&mut self, block: Raw, size: u64) {
        self.held += block.size();
        self.blocks.push(block);
        self.blocks_size += size;
    }

    /// Blocks for the host have no cap, so past a point they are left in the spool.
    fn most_to_hold(&self) -> u64 {
        if self.held < 2 * SPOOL_PAST { SMALL } else { 0 }
    }

    /// Whether nothing of a stored block is lost, once its label is kept.
    fn covers(&mut self, rest: Rest, room: &mut Room) -> bool {
        match rest {
            Rest::Nothing => true,
            Rest::Label(label) if room.take_for_binary(label.size() + 1) => {
                self.labels.push(label);
                true
            }
            _ => false,
        }
    }

    /// An array of `first` and the kept blocks, which may be spooled.
    pub fn content_after(&self, first: &[Raw], store: &Store) -> io::Result<Raw> {
        json_of(store, self.held > 2 * SPOOL_PAST, |json| {
            for (index, block) in first.iter().chain(&self.blocks).enumerate() {
                json.write_all(if index == 0 { b"[" } else { b"," })?;
                io::copy(&mut Cursor::new(block), json)?;
            }
            json.write_all(b"]")
        })
    }
}

/// The bytes of a result that do not count toward `max_bytes`.
#[derive(Default)]
struct Uncounted {
    base64: u64,
    for_host: u64,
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
