//! What the model sees of a spilled result: the two ends of its text and outlines of its JSON.

use std::io;

use super::{escape, outline};
use crate::protocol::Raw;

pub const MAX_PREVIEW: usize = 4096;
/// The bytes reserved for the marker between the head and the tail.
const GAP: usize = 64;

#[derive(Default)]
pub struct Preview {
    head: String,
    tail: String,
    text_size: usize,
    outlines: Vec<String>,
}

impl Preview {
    pub fn add_text(&mut self, text: &str) {
        if self.head.len() == self.text_size {
            self.head += &text[..text.floor_char_boundary(MAX_PREVIEW - self.head.len())];
        }
        self.text_size += text.len();
        self.tail += &text[text.floor_char_boundary(text.len().saturating_sub(MAX_PREVIEW))..];
        if self.tail.len() > 2 * MAX_PREVIEW {
            self.tail
                .drain(..self.tail.floor_char_boundary(self.tail.len() - MAX_PREVIEW));
        }
    }

    pub fn may_be_long_json(&self) -> bool {
        self.head.len() < self.text_size && self.head.trim_start().starts_with(['[', '{'])
    }

    pub fn add_outline(&mut self, name: &str, json: &Raw) -> io::Result<()> {
        let outline = outline::of(json, MAX_PREVIEW / 2)?;
        self.outlines
            .push(format!("[Outline of {name}]\n{outline}"));
        Ok(())
    }

    /// The preview, which takes at most `budget` bytes as a JSON string. The text gets two thirds
    /// of them, plus whatever the outlines leave.
    pub fn render(&self, budget: usize) -> String {
        let for_outlines = budget - escape::size(&self.head).min(budget / 3 * 2);
        let each = for_outlines / self.outlines.len().max(1);
        let show = |outline| shorten(&format!("\n\n{outline}"), each);
        let outlines: String = self.outlines.iter().map(show).collect();
        match self.text(budget - escape::size(&outlines)) {
            text if text.is_empty() => outlines.trim_start().to_owned(),
            text => text + &outlines,
        }
    }

    fn text(&self, budget: usize) -> String {
        if self.head.len() == self.text_size && escape::size(&self.head) <= budget {
            return self.head.clone();
        }
        let Some(budget) = budget.checked_sub(GAP) else {
            return String::new();
        };
        let head = escape::head(&self.head, budget / 3 * 2);
        let tail = escape::tail(&self.tail, budget / 3);
        let (offset, left_out) = (head.len(), self.text_size - head.len() - tail.len());
        format!("{head}\n[… {left_out} bytes left out, from offset {offset} …]\n{tail}")
    }
}

fn shorten(text: &str, budget: usize) -> String {
    match budget.checked_sub('…'.len_utf8()) {
        _ if escape::size(text) <= budget => text.to_owned(),
        Some(budget) => format!("{}…", escape::head(text, budget)),
        None => String::new(),
    }
}
