//! Diagnostics: where each error in a configuration is, and how it is worded and printed.

use std::path::Path;

use itertools::Itertools;

/// Where a value or an error is. Diagnostics are printed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    /// A byte offset in one of the files, or with `None` the file as a whole.
    File { file: usize, offset: Option<usize> },
    /// A flag or a default, by name.
    Named(&'static str),
}

impl Location {
    pub fn at(file: usize, offset: usize) -> Location {
        let offset = Some(offset);
        Location::File { file, offset }
    }

    pub fn error(self, cause: impl Into<String>) -> Diagnostic {
        Diagnostic {
            location: self,
            cause: cause.into(),
        }
    }
}

/// One error in a configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    pub location: Location,
    /// What is wrong. It quotes names but never a value, since any value may be a secret.
    pub cause: String,
}

/// Everything that is wrong with a configuration, as `file:line:column: cause` in file order.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    /// Sorts and renders the diagnostics. `files` has the path and the text of each file.
    pub(super) fn new(mut diagnostics: Vec<Diagnostic>, files: &[(&Path, &str)]) -> ConfigError {
        diagnostics.sort();
        // What an anchor holds is read once for each alias.
        diagnostics.dedup();
        let mut counters = Vec::from_iter(files.iter().map(|(_, text)| LineCounter::new(text)));
        let line = |Diagnostic { location, cause }| match location {
            Location::Named(name) => format!("{name}: {cause}"),
            Location::File { file, offset } => {
                let position = offset.map(|offset| counters[file].advance_to(offset));
                let path = files[file].0.display();
                format!("{path}{}: {cause}", position.unwrap_or_default())
            }
        };
        let lines = diagnostics.into_iter().map(line);
        ConfigError(lines.map(|line| escape_invisible(&line)).join("\n"))
    }
}

/// Escapes control and invisible characters, so that text from a file cannot pose as a message.
pub fn escape_invisible(line: &str) -> String {
    let mut shown = String::new();
    for c in line.chars() {
        match c {
            '\\' | '"' | '\'' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// Turns rising offsets into lines and columns in one pass over a text.
struct LineCounter<'a> {
    rest: std::str::CharIndices<'a>,
    line: usize,
    column: usize,
}

impl<'a> LineCounter<'a> {
    fn new(text: &'a str) -> Self {
        LineCounter {
            rest: text.char_indices(),
            line: 1,
            column: 1,
        }
    }

    fn advance_to(&mut self, offset: usize) -> String {
        while self.rest.offset() < offset {
            match self.rest.next() {
                Some((_, '\n')) => (self.line, self.column) = (self.line + 1, 1),
                Some(_) => self.column += 1,
                None => break,
            }
        }
        format!(":{}:{}", self.line, self.column)
    }
}

/// A name in backticks, cut short if it is very long.
pub fn quoted(name: &str) -> String {
    match name.char_indices().nth(120) {
        Some((end, _)) => format!("`{}…`", &name[..end]),
        None => format!("`{name}`"),
    }
}

/// An unknown key in backticks, cut short in case it holds a secret. A slip such as `{key:s3cret}`
/// puts a value in a key, so only the first word is shown, or its start if it looks random.
pub fn quoted_redacted(key: &str) -> String {
    let word = key.split([':', '=', ' ']).next().unwrap_or_default();
    let random = word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit());
    let shown: String = word.chars().take(if random { 3 } else { 40 }).collect();
    let cut = if shown.len() < key.len() { "…" } else { "" };
    format!("`{shown}{cut}`")
}

/// "; did you mean `x`?" for the nearest of `candidates`, or nothing if none is near.
pub fn suggestion<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let fold = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let written = fold(written);
    let distance = |candidate: &'a str| {
        let folded = fold(candidate);
        let shorter = written.len().min(folded.len());
        let gap = written.len().abs_diff(folded.len());
        if shorter >= 3 && gap <= 8 && (folded.ends_with(&written) || written.starts_with(&folded))
        {
            return Some((gap, candidate));
        }
        let tolerance = (written.len() / 3).clamp(1, 3);
        let edits = (gap <= tolerance && shorter <= 256)
            .then(|| strsim::osa_distance(&written, &folded))?;
        (edits <= tolerance && edits < shorter).then_some((edits, candidate))
    };
    match candidates.into_iter().filter_map(distance).min() {
        Some((_, nearest)) => format!("; did you mean {}?", quoted(nearest)),
        None => String::new(),
    }
}
