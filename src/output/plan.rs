//! Decides which parts of a large result stay in it and which are stored. Does blocking I/O.

use std::{io, ptr};

use super::block::{Binary, ContentBlock, Remainder, ResultKind};
use super::page::write_json;
use super::store::SpillStore;
use super::{Cap, base64_size};
use crate::protocol::{Object, Raw};
use crate::spool::{self, Children, SMALL, SPOOL_PAST};

/// The most bytes that retained members, retained blocks and links to binary data take together.
const MAX_KEPT: u64 = 12 << 10;
/// The most that a link to binary data adds to a result, with its mentions in the notice.
const LINK_SIZE: u64 = 500;

/// How a result that is over its cap is divided.
#[derive(Default)]
pub struct Plan {
    pub kind: ResultKind,
    pub kept: Retained,
    pub content: Option<Raw>,
    /// How many blocks of `content` have text.
    pub texts: usize,
    /// The text of the last such block.
    pub last_text: Option<Raw>,
    pub structured: Option<Raw>,
    /// Binary data that is stored on its own.
    pub binaries: Vec<Binary>,
    /// Whether `content` holds anything besides the retained blocks, the text and `binaries`.
    pub content_has_more: bool,
    /// The members that are neither kept nor named above.
    pub other_members: Object,
    /// The size of the binary data, which does not count toward `max_bytes`.
    base64: u64,
    /// The size of the blocks for the host, which do not count either.
    for_host: u64,
}

/// The parts that stay in the result unchanged.
#[derive(Default)]
pub struct Retained {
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
    /// Plans the spill, or returns `None` if the result is within its caps. The retained parts take
    /// at most `budget` bytes.
    pub fn of(
        result: &Object,
        kind: ResultKind,
        budget: u64,
        cap: Cap,
    ) -> io::Result<Option<Plan>> {
        let mut plan = Plan {
            kind,
            content: result.get(kind.list()).cloned(),
            structured: result.get_non_null("structuredContent").cloned(),
            ..Plan::default()
        };
        let budget = budget.min(MAX_KEPT);
        let mut budget = CapBudget {
            left: budget,
            for_binary: budget / 3,
        };
        plan.partition_members(result, &mut budget);
        let max_base64 = base64_size(cap.max_binary_bytes);
        plan.partition_blocks(&mut budget, max_base64)?;
        let counted = result.size() - plan.base64 - plan.for_host;
        let fits = plan.base64 <= max_base64 && counted <= cap.max_bytes;
        Ok((!fits).then_some(plan))
    }

    fn partition_members(&mut self, result: &Object, budget: &mut CapBudget) {
        let planned = [self.kind.list(), "structuredContent"];
        for (key, value) in result.iter() {
            let name = key.name();
            let is_last = || result.get(&name).is_some_and(|last| ptr::eq(last, value));
            let stays = match &*name {
                name if planned.contains(&name) && is_last() => continue,
                // The last of repeated keys wins, so this is an earlier duplicate.
                name if planned.contains(&name) => false,
                // Without these, a client caches the notice for no time and shares it with nobody.
                "ttlMs" | "cacheScope" if self.kind == ResultKind::Resource => continue,
                // These say what kind of result it is, so the notice leaves room for them.
                "isError" | "resultType"
                    if value.size() <= 16 && self.kept.members.get(&name).is_none() =>
                {
                    true
                }
                _ => budget.take(key.as_bytes().len() as u64 + 4 + value.size()),
            };
            if stays {
                self.kept.members.push(key.clone(), value.clone());
            } else {
                self.other_members.push(key.clone(), value.clone());
            }
        }
    }

    fn partition_blocks(&mut self, budget: &mut CapBudget, mut base64_left: u64) -> io::Result<()> {
        let content = self.content.clone().unwrap_or(Raw::literal("[]"));
        let Some(mut blocks) = Children::of_array(&content)? else {
            self.content_has_more = true;
            return Ok(());
        };
        while let Some(raw) = blocks.next(self.kept.max_in_memory())? {
            let (block, rest) = ContentBlock::of(&raw, self.kind)?;
            let is_covered = match block {
                ContentBlock::Text(text) => {
                    self.texts += 1;
                    self.last_text = Some(text);
                    self.texts == 1 && self.kept.covers(rest, budget)
                }
                ContentBlock::Binary(binary) => {
                    let base64 = binary.base64.size() - 2;
                    self.base64 += base64;
                    let overhead = raw.size() - base64 + 1;
                    if base64 <= base64_left && budget.take_for_binary(overhead) {
                        base64_left -= base64;
                        self.kept.add_block(raw, overhead);
                        true
                    } else if budget.take_for_binary(LINK_SIZE) {
                        self.binaries.push(binary);
                        self.kept.covers(rest, budget)
                    } else {
                        false
                    }
                }
                ContentBlock::ForHost => {
                    self.for_host += raw.size();
                    self.kept.add_block(raw, 1);
                    true
                }
                ContentBlock::Other => {
                    let size = raw.size() + 1;
                    let stays = raw.is_object() && budget.take(size);
                    if stays {
                        self.kept.add_block(raw, size);
                    }
                    stays
                }
            };
            self.content_has_more |= !is_covered;
        }
        Ok(())
    }
}

impl Retained {
    fn add_block(&mut self, block: Raw, size: u64) {
        self.held += block.size();
        self.blocks.push(block);
        self.blocks_size += size;
    }

    /// The size up to which the next block is read into memory. Blocks for the host have no cap, so
    /// past a point they stay in the spool.
    fn max_in_memory(&self) -> u64 {
        if self.held < 2 * SPOOL_PAST { SMALL } else { 0 }
    }

    /// Retains a stored block's label if it fits, and returns whether nothing of the block is lost.
    fn covers(&mut self, rest: Remainder, budget: &mut CapBudget) -> bool {
        match rest {
            Remainder::Nothing => true,
            Remainder::Label(label) if budget.take_for_binary(label.size() + 1) => {
                self.labels.push(label);
                true
            }
            _ => false,
        }
    }

    /// An array of `first` and the kept blocks, which may be spooled.
    pub fn content_after(&self, first: &[Raw], store: &SpillStore) -> io::Result<Raw> {
        write_json(store, self.held > 2 * SPOOL_PAST, |json| {
            for (index, block) in first.iter().chain(&self.blocks).enumerate() {
                json.write_all(if index == 0 { b"[" } else { b"," })?;
                spool::pieces(block).try_for_each(|piece| json.write_all(&piece?))?;
            }
            json.write_all(b"]")
        })
    }
}

/// The bytes still available for what stays in the result.
struct CapBudget {
    left: u64,
    /// The part reserved for binary data, so that links and `_meta` cannot crowd out an image.
    for_binary: u64,
}

impl CapBudget {
    fn take(&mut self, size: u64) -> bool {
        size + self.for_binary <= self.left && self.take_for_binary(size)
    }

    fn take_for_binary(&mut self, size: u64) -> bool {
        let fits = size <= self.left;
        if fits {
            self.left -= size;
        }
        fits
    }
}
