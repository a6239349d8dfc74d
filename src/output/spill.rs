//! Writes the parts of a large result to the store, and builds their preview. Does blocking I/O.

use std::io::{self, Write};

use super::block::ContentBlock;
use super::id::SpillId;
use super::plan::Plan;
use super::preview::Preview;
use super::store::{Batch, Encoding, Header, StoredObject, Upload};
use crate::protocol::{Object, Raw, Rope};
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
        let mut has_more = plan.content_has_more;
        if let Some((content, last)) = plan.content.as_ref().zip(plan.last_text.as_ref()) {
            has_more |= !spill.write_text(plan, content, last, &mut batch)?;
        }
        if let Some(structured) = &plan.structured {
            let mut writer = PartWriter::start(&batch, JSON, Encoding::Text);
            writer.push_raw(structured)?;
            spill.commit("structuredContent", writer, &mut batch);
            spill.preview.add_outline("structuredContent", structured)?;
        }
        for binary in &plan.binaries {
            let mut writer = PartWriter::start(&batch, &binary.mime_type, Encoding::Base64);
            has_more |= !spool::unescape(&binary.base64, |text| writer.push(text.as_bytes()))?;
            spill.commit("binary data", writer, &mut batch);
        }
        let mut rest = plan.other_members.clone();
        if let Some(content) = plan.content.as_ref().filter(|_| has_more) {
            rest.push(plan.kind.list().into(), content.clone());
        }
        if !rest.is_empty() {
            spill.write_rest(&rest, plan.texts > 0, &mut batch)?;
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
    fn write_text(
        &mut self,
        plan: &Plan,
        content: &Raw,
        last: &Raw,
        batch: &mut Batch,
    ) -> io::Result<bool> {
        let mut writer = PartWriter::start(batch, "text/plain", Encoding::Text);
        let mut push = |text: &str| {
            writer.push(text.as_bytes());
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
        if let Some(stored) = self.commit("text", writer, batch)
            && self.preview.may_be_long_json()
            && let Ok(json) = spool::validate(&stored.whole()?)
        {
            self.preview.add_outline("the text, which is JSON", &json)?;
        }
        Ok(exact)
    }

    fn write_rest(&mut self, rest: &Object, has_text: bool, batch: &mut Batch) -> io::Result<()> {
        let mut writer = PartWriter::start(batch, JSON, Encoding::Text);
        let mut json = Rope::default();
        rest.write(&mut json);
        for piece in json.into_pieces() {
            writer.push_raw(&piece)?;
        }
        self.commit("original JSON", writer, batch);
        match rest.get("content").or(rest.get("contents")) {
            Some(content) if !has_text => self.preview.add_outline("content", content),
            _ => Ok(()),
        }
    }

    fn commit(
        &mut self,
        name: &'static str,
        writer: PartWriter,
        batch: &mut Batch,
    ) -> Option<StoredObject> {
        let stored = writer.upload.and_then(|upload| batch.commit(upload));
        let warn =
            |error: &io::Error| tracing::warn!(%error, part = name, "output could not be stored");
        let stored = stored.inspect_err(warn).ok();
        self.parts.push(SpillPart {
            name,
            mime_type: writer.mime_type,
            size: writer.size,
            id: stored.as_ref().map(|stored| stored.id),
        });
        stored
    }
}

/// Writes one part. It keeps accepting bytes after the store has failed, so that the part's size
/// and preview are still right.
struct PartWriter {
    upload: io::Result<Upload>,
    mime_type: String,
    size: u64,
}

impl PartWriter {
    fn start(batch: &Batch, mime_type: &str, encoding: Encoding) -> PartWriter {
        let header = Header {
            mime_type: mime_type.to_owned(),
            encoding,
        };
        PartWriter {
            upload: batch.start(&header),
            mime_type: header.mime_type,
            size: 0,
        }
    }

    fn push_raw(&mut self, json: &Raw) -> io::Result<()> {
        for piece in spool::pieces(json) {
            self.push(&piece?);
        }
        Ok(())
    }

    fn push(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        if let Ok(upload) = &mut self.upload
            && let Err(error) = upload.write_all(bytes)
        {
            self.upload = Err(error);
        }
    }
}
