//! Builds the result that stands in for a spilled one: notice, preview and links, within the cap.

use std::io;

use serde_json::json;

use super::block::ResultKind;
use super::id::SpillId;
use super::page::{READ_OUTPUT, SEARCH_OUTPUT};
use super::plan::Retained;
use super::preview::MAX_PREVIEW;
use super::spill::{Spill, SpillPart};
use super::store::SpillStore;
use super::{Cap, HEADROOM};
use crate::config::RESERVED_NAME;
use crate::protocol::{Object, Raw, content};

/// The schema of the `structuredContent` that is built here.
pub const SCHEMA: Raw = Raw::literal(
    r#"{"type":"object","properties":{"trunkline/spilled":{"const":true},"notice":{"type":"string"},"preview":{"type":"string"},"uri":{"type":"string"}},"required":["trunkline/spilled","notice"]}"#,
);
/// The largest size of one copy of a notice that has one link and no preview.
const NOTICE_SIZE: u64 = 720;

#[derive(Clone, Copy)]
pub struct Notice {
    kind: ResultKind,
    is_error: bool,
    size: u64,
    /// Whether the notice is repeated in `structuredContent`. If a tool has that, clients require
    /// it, or show the model nothing else.
    is_structured: bool,
    /// The size that the whole replacement may have.
    budget: u64,
}

impl Notice {
    pub fn about(result: &Object, kind: ResultKind, cap: Cap) -> Notice {
        Notice {
            kind,
            is_error: result.is_true("isError"),
            size: result.size(),
            is_structured: kind == ResultKind::Tool
                && (cap.has_output_schema || result.get_non_null("structuredContent").is_some()),
            budget: cap.max_bytes.saturating_sub(HEADROOM),
        }
    }

    /// The bytes available for what is retained from the result. Beyond a small `_meta`, half is
    /// left for the preview.
    pub fn spare_budget(&self) -> u64 {
        let spare = self.budget.saturating_sub(NOTICE_SIZE * self.copies());
        (spare / 2).max(spare.min(256))
    }

    fn copies(&self) -> u64 {
        1 + u64::from(self.is_structured)
    }

    pub fn result(&self, spill: &Spill, kept: &Retained, store: &SpillStore) -> io::Result<Object> {
        let text = self.text(&spill.parts);
        let mut links = Vec::from_iter(spill.parts.iter().filter(|part| part.id.is_some()));
        let size = |links: &[_]| self.build(&text, " ", links, kept).0.size() + kept.blocks_size;
        // The notice names every part, so under a tight cap one link is enough.
        if size(&links) > self.budget {
            links.truncate(1);
        }
        let budget = self.budget.saturating_sub(size(&links)) / self.copies();
        let preview = spill.preview.render(MAX_PREVIEW.min(budget as usize));
        let (result, blocks) = self.build(&text, &preview, &links, kept);
        Ok(result.with(self.kind.list(), kept.content_after(&blocks, store)?))
    }

    /// The replacement for a result that could not even be read from the spool.
    pub fn unreadable_result(&self) -> Object {
        let (result, _) = self.build(&self.text(&[]), "", &[], &Retained::default());
        match self.kind {
            ResultKind::Tool => result.with("isError", Raw::of(&self.is_error)),
            ResultKind::Resource => result,
        }
    }

    fn text(&self, parts: &[SpillPart]) -> String {
        let outcome = if self.is_error { "failed" } else { "succeeded" };
        let size = self.size;
        if parts.iter().all(|part| part.id.is_none()) {
            return format!(
                "The call ran and {outcome}, but its result of {size} bytes is too large to show \
                 and could not be kept: all but the preview is lost. Calling again would run it again."
            );
        }
        let or_read = match self.kind {
            ResultKind::Tool => "",
            ResultKind::Resource => ", or read it as a resource",
        };
        let mut text = format!(
            "The call {outcome}. Its result of {size} bytes is too large to show, so this is only \
             a preview. To read on, call {RESERVED_NAME}__{READ_OUTPUT} or \
             {RESERVED_NAME}__{SEARCH_OUTPUT} with a uri{or_read}:"
        );
        for part in parts {
            let location = part.id.map_or("could not be kept".into(), |id| id.uri());
            text += &format!("\n- {} ({} bytes): {location}", part.name, part.size);
        }
        text
    }

    /// The result, and the blocks of its `content`.
    fn build(
        &self,
        text: &str,
        preview: &str,
        links: &[&SpillPart],
        kept: &Retained,
    ) -> (Object, Vec<Raw>) {
        let first = links.first().and_then(|part| part.id);
        let blocks = match self.kind {
            ResultKind::Tool => {
                let mut blocks = vec![content::text(text)];
                blocks.extend((!preview.is_empty()).then(|| content::text(preview)));
                blocks.extend(links.iter().filter_map(|part| link(part)));
                blocks
            }
            ResultKind::Resource => {
                vec![item(first, &format!("{text}\n\n{preview}"), &kept.labels)]
            }
        };
        let mut result = Object::new().with(self.kind.list(), Raw::array(blocks.clone()));
        if self.is_structured {
            let mut structured =
                json!({ "trunkline/spilled": true, "notice": text, "preview": preview });
            if let Some(id) = first {
                structured["uri"] = id.uri().into();
            }
            result.set("structuredContent", Raw::of(&structured));
        }
        for (key, value) in kept.members.iter() {
            result.push(key.clone(), value.clone());
        }
        (result, blocks)
    }
}

/// The notice as a single resource item, since some clients read only the first. It has the spill's
/// URI, so that it is not mistaken for the original resource.
fn item(id: Option<SpillId>, text: &str, labels: &[Raw]) -> Raw {
    let meta = Object::new()
        .with("trunkline/spilled", Raw::of(&true))
        .with("trunkline/replaces", Raw::array(labels.iter().cloned()));
    let uri = id.map_or("trunkline://output/lost".into(), SpillId::uri);
    Object::new()
        .with("uri", Raw::of(&uri))
        .with("mimeType", Raw::of("text/plain"))
        .with("text", Raw::of(text))
        .with("_meta", meta.to_raw())
        .to_raw()
}

fn link(part: &SpillPart) -> Option<Raw> {
    Some(Raw::of(&json!({
        "type": "resource_link",
        "uri": part.id?.uri(),
        "name": part.name,
        "mimeType": part.mime_type,
    })))
}
