//! Writes the parts of a large result to the store, and builds their preview. Does blocking I/O.

use std::io;

use super::block::ContentBlock;
use super::id::SpillId;
use super::plan::Plan;
use super::preview::Preview;
use super::store::{Batch, Encoding, StoredObject, Upload};
use crate::protocol::Rope;
use crate::spool::{self, Children, SMALL};

const JSON: &str = "application/json";
/// Text up to this size counts as a caption, if the next part is many times as large.
const MAX_CAPTION: u64 = 512;

/// The stored parts of one result.
#[derive(Default)]
pub struct Spill {
    /// The text comes first, unless it is only a caption.
    pub parts: Vec<SpillPart>,
    pub preview: Preview,
}

pub struct SpillPart {
    pub name: &'static str,
    pub mime_type: String,
    pub size: u64,
    /// `None` when it could not be stored.
    pub id: Option<SpillId>,
}

impl Spill {
    /// Stores the planned parts. It fails only if the result cannot be read: a part that cannot be
    /// stored is still previewed.
    pub fn write(plan: &Plan, mut batch: Batch) -> io::Result<Spill> {
        let mut spill = Spill::default();
        let mut has_more = !spill.write_text(plan, &mut batch)? || plan.content_has_more;
        if let Some(structured) = &plan.structured {
            let mut upload = batch.start(JSON, Encoding::Text);
            upload.push_json(structured)?;
            spill.commit("structuredContent", upload, &mut batch);
            spill.preview.add_outline("structuredContent", structured)?;
        }
        for binary in &plan.binaries {
            let mut upload = batch.start(&binary.mime_type, Encoding::Base64);
            has_more |= !spool::unescape(&binary.base64, |text| upload.push(text.as_bytes()))?;
            spill.commit("binary data", upload, &mut batch);
        }
        let mut rest = plan.other_members.clone();
        if let Some(content) = plan.content.as_ref().filter(|_| has_more) {
            rest.push(plan.kind.list().into(), content.clone());
        }
        if !rest.is_empty() {
            let (mut upload, mut json) = (batch.start(JSON, Encoding::Text), Rope::default());
            rest.write(&mut json);
            for piece in json.into_pieces() {
                upload.push_json(&piece)?;
            }
            spill.commit("original JSON", upload, &mut batch);
            let content = rest.get("content").or(rest.get("contents"));
            if let Some(content) = content.filter(|_| plan.texts == 0) {
                spill.preview.add_outline("content", content)?;
            }
        }
        if let [text, next, ..] = &spill.parts[..]
            && plan.texts > 0
            && text.size <= MAX_CAPTION.min(next.size / 16)
        {
            spill.parts.rotate_left(1);
        }
        Ok(spill)
    }

    pub fn stored_bytes(&self) -> u64 {
        let stored = self.parts.iter().filter(|part| part.id.is_some());
        stored.map(|part| part.size).sum()
    }

    /// Stores the text of all blocks, joined by line breaks. Returns whether it was decoded
    /// losslessly.
    fn write_text(&mut self, plan: &Plan, batch: &mut Batch) -> io::Result<bool> {
        let (Some(content), Some(last)) = (&plan.content, &plan.last_text) else {
            return Ok(true);
        };
        let mut upload = batch.start("text/plain", Encoding::Text);
        let mut push = |text: &str| {
            upload.push(text.as_bytes());
            self.preview.add_text(text);
        };
        let (mut texts_left, mut exact) = (plan.texts, true);
        let mut blocks = Children::of_array(content)?.ok_or(io::ErrorKind::InvalidData)?;
        // Stepping over a block reads all of it, and the last text is mostly the only one.
        while texts_left > 1
            && let Some(block) = blocks.next(SMALL)?
        {
            if let (ContentBlock::Text(text), _) = ContentBlock::of(&block, plan.kind)? {
                exact &= spool::unescape(&text, &mut push)?;
                push("\n");
                texts_left -= 1;
            }
        }
        exact &= spool::unescape(last, &mut push)?;
        if let Some(stored) = self.commit("text", upload, batch)
            && self.preview.may_be_long_json()
            && let Ok(json) = spool::validate(&stored.whole()?)
        {
            self.preview.add_outline("the text, which is JSON", &json)?;
        }
        Ok(exact)
    }

    fn commit(
        &mut self,
        name: &'static str,
        upload: Upload,
        batch: &mut Batch,
    ) -> Option<StoredObject> {
        let (mime_type, size) = (upload.header.mime_type.clone(), upload.size);
        let warn =
            |error: &io::Error| tracing::warn!(%error, part = name, "output could not be stored");
        let stored = batch.commit(upload).inspect_err(warn).ok();
        self.parts.push(SpillPart {
            name,
            mime_type,
            size,
            id: stored.as_ref().map(|stored| stored.id),
        });
        stored
    }
}
