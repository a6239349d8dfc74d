//! Builds the result that stands in for a spilled one: notice, preview and links, within the cap.

use std::io;

use serde_json::json;

use super::plan::Kept;
use super::preview::MAX_PREVIEW;
use super::reading::READ_OUTPUT;
use super::spill::{Part, Spill};
use super::{Cap, HEADROOM, text_block};
use crate::config::RESERVED_NAME;
use crate::protocol::{Object, Raw};

/// The schema of the `structuredContent` that is built here.
pub const SCHEMA: Raw = Raw::literal(
    r#"{"type":"object","properties":{"trunkline/spilled":{"const":true},"notice":{"type":"string"},"preview":{"type":"string"},"uri":{"type":"string"}},"required":["trunkline/spilled","notice"]}"#,
);
/// The most that a notice takes with one link and no preview, for each place that it stands in.
const NOTICE_SIZE: u64 = 700;

#[derive(Clone)]
pub struct Notice {
    is_error: bool,
    size: u64,
    /// Clients then show the model only `structuredContent`, or insist on having one.
    is_structured: bool,
    room: u64,
}

impl Notice {
    pub fn about(result: &Object, cap: Cap) -> Notice {
        Notice {
            is_error: result.is_true("isError"),
            size: result.size(),
            is_structured: cap.has_output_schema || result.present("structuredContent").is_some(),
            room: cap.max_bytes.saturating_sub(HEADROOM),
        }
    }

    /// The room for what stays in the result. Past a small `_meta`, the preview gets as much again.
    pub fn spare_room(&self) -> u64 {
        let spare = self.room.saturating_sub(NOTICE_SIZE * self.copies());
        (spare / 2).max(spare.min(256))
    }

    fn copies(&self) -> u64 {
        1 + u64::from(self.is_structured)
    }

    pub fn result(&self, spill: &Spill, kept: &Kept) -> io::Result<Object> {
        let words = self.words(&spill.parts);
        let build = |preview: &str, links: usize| {
            let links = spill
                .parts
                .iter()
                .filter(|part| part.id.is_some())
                .take(links);
            self.build(&words, preview, links.collect(), &kept.members)
        };
        // The notice names every part, so under a tight cap one link is enough.
        let size = |links| build(" ", links).0.size() + kept.blocks_size;
        let links = if size(usize::MAX) <= self.room {
            usize::MAX
        } else {
            1
        };
        let room = self.room.saturating_sub(size(links)) / self.copies();
        let preview = spill.preview.render(room.min(MAX_PREVIEW as u64) as usize);
        let (result, blocks) = build(&preview, links);
        Ok(result.with("content", kept.content_after(&blocks)?))
    }

    /// For a result that could not even be read.
    pub fn result_of_nothing(&self) -> Object {
        let members = Object::new().with("isError", Raw::of(&self.is_error));
        self.build(&self.words(&[]), "", Vec::new(), &members).0
    }

    fn words(&self, parts: &[Part]) -> String {
        let outcome = if self.is_error { "failed" } else { "succeeded" };
        let size = self.size;
        if parts.iter().all(|part| part.id.is_none()) {
            return format!(
                "The call ran and {outcome}, but its result of {size} bytes is too large to show \
                 and could not be kept: all but the preview is lost. Calling again would run it again."
            );
        }
        let mut words = format!(
            "The call {outcome}. Its result of {size} bytes is too large to show, so this is only \
             a preview. To read on, call {RESERVED_NAME}__{READ_OUTPUT} with a uri:"
        );
        for part in parts {
            let place = part.id.map_or("could not be kept".into(), |id| id.uri());
            words += &format!("\n- {} ({} bytes): {place}", part.name, part.size);
        }
        words
    }

    /// The result, and the blocks of its `content`.
    fn build(
        &self,
        words: &str,
        preview: &str,
        links: Vec<&Part>,
        members: &Object,
    ) -> (Object, Vec<Raw>) {
        let mut blocks = vec![text_block(words)];
        blocks.extend((!preview.is_empty()).then(|| text_block(preview)));
        blocks.extend(links.iter().filter_map(|part| link(part)));
        let mut result = Object::new().with("content", Raw::array(blocks.clone()));
        if self.is_structured {
            let mut structured =
                json!({ "trunkline/spilled": true, "notice": words, "preview": preview });
            if let Some(id) = links.first().and_then(|part| part.id) {
                structured["uri"] = id.uri().into();
            }
            result.set("structuredContent", Raw::of(&structured));
        }
        for (key, value) in members.iter() {
            result.push(key.clone(), value.clone());
        }
        (result, blocks)
    }
}

fn link(part: &Part) -> Option<Raw> {
    Some(Raw::of(&json!({
        "type": "resource_link",
        "uri": part.id?.uri(),
        "name": part.name,
        "mimeType": part.mime_type,
    })))
}
