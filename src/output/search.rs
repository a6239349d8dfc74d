//! Finds the lines of a spill that match a regular expression, in bounded memory. Does blocking
//! I/O.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use memchr::{memchr, memrchr};
use regex_automata::Input;
use regex_automata::meta::Regex;
use tokio_util::sync::CancellationToken;

use super::escape;
use super::page::{MAX_IN_MEMORY, check_offset, tool_result};
use super::pattern::compile;
use super::store::StoredObject;
use crate::overload;
use crate::protocol::Object;

/// How long a search runs before it stops and reports the offset that it reached.
const MAX_TIME: Duration = Duration::from_secs(5);
/// A longer line is searched in pieces of this size, so that no step runs far past [`MAX_TIME`].
const PIECE: usize = 16 << 10;
/// How much consecutive pieces overlap, so that no shorter match falls between two.
const OVERLAP: usize = 4 << 10;
/// The most that is shown of a match, of its line on either side, and of a line beside that.
const SHOWN: usize = 160;
/// What an excerpt can need on either side of a piece.
const MARGIN: usize = 4 * SHOWN;
const LONG_MATCH_WARNING: &str = " A line over 16 KiB was searched in pieces, so a match over 4 KiB \
    may have been missed, or may be false. Search for its start and its end separately.";

/// The matches that start at `offset` or later, as many as fit in `budget` bytes. The result says
/// if a match could have been longer than the overlap of a line's pieces.
pub fn lines(
    user: &str,
    stored: &StoredObject,
    pattern: &str,
    offset: u64,
    budget: u64,
    cancellation: &CancellationToken,
) -> io::Result<Object> {
    check_offset(stored, offset)?;
    let regex = compile(pattern)?;
    // Matching takes about as much memory again as the compiled pattern.
    let memory = MAX_IN_MEMORY.min(stored.size()) + 2 * regex.memory_usage() as u64;
    let _reservation = overload::reserve(&user.into(), memory)
        .map_err(|cause| io::Error::other(format!("{cause}. Try again shortly.")))?;
    let may_match_long = pattern.contains(['*', '+', '{']);
    let (started, size) = (Instant::now(), stored.size());
    let (mut window, mut at, mut warning) = (Window::default(), offset, "");
    let (mut shown, mut shown_until) = (String::new(), 0);
    let mut budget = (budget as usize).saturating_sub(LONG_MATCH_WARNING.len());
    while at < size && (at == offset || started.elapsed() < MAX_TIME) {
        check_cancelled(cancellation)?;
        let from = window.move_to(stored, at)?;
        let max = window.bytes.len().min(from + PIECE);
        let (end, mut next_start) = match memchr(b'\n', &window.bytes[from..max]) {
            Some(length) => (from + length, from + length + 1),
            None if window.start + max as u64 == size => (max, max + 1),
            None => (max, max - OVERLAP),
        };
        if may_match_long && next_start < end {
            warning = LONG_MATCH_WARNING;
        }
        // A match that starts in the overlap is left to the next piece.
        let found = regex.find(Input::new(&window.bytes[..end]).range(from..));
        if let Some(found) = found.filter(|found| found.start() < next_start) {
            next_start = found.end().max(found.start() + 1);
            if window.start + next_start as u64 > shown_until {
                let (excerpt, until) = window.excerpt(&regex, found.range(), shown_until);
                if !shown.is_empty() && escape::size(&excerpt) > budget {
                    at = window.start + found.start() as u64;
                    break;
                }
                shown += escape::head(&excerpt, budget);
                budget = budget.saturating_sub(escape::size(&excerpt));
                shown_until = until;
            }
        }
        at = window.start + next_start as u64;
    }
    let next = (at < size).then_some(at);
    let ending = match next {
        Some(_) => format!("byte {at} of {size}. To go on, call again with offset {at}."),
        None => format!("the end, at byte {size}."),
    };
    let ending = format!("Searched to {ending}{warning}");
    if shown.is_empty() {
        let bound = if warning.is_empty() {
            ""
        } else {
            " of up to 4 KiB"
        };
        return Ok(tool_result(&[&format!("No match{bound}. {ending}")], next));
    }
    let legend = format!("[Each line starts with its byte offset. {ending}]");
    Ok(tool_result(&[&shown, &legend], next))
}

/// Stops a search whose call has ended.
pub fn check_cancelled(cancellation: &CancellationToken) -> io::Result<()> {
    if cancellation.is_cancelled() {
        return Err(io::Error::other("the call was cancelled."));
    }
    Ok(())
}

/// The part of the spill that is in memory.
#[derive(Default)]
struct Window {
    start: u64,
    bytes: Bytes,
}

impl Window {
    /// Loads the piece at `offset` with its margins, and returns that offset's index in the window.
    fn move_to(&mut self, stored: &StoredObject, offset: u64) -> io::Result<usize> {
        let end = self.start + self.bytes.len() as u64;
        if end < stored.size().min(offset + (PIECE + MARGIN) as u64) {
            self.start = offset.saturating_sub(MARGIN as u64);
            self.bytes = stored.read(self.start..self.start + MAX_IN_MEMORY)?;
        }
        Ok((offset - self.start) as usize)
    }

    /// The match's line between its neighbours, as `grep -b -C1` shows them, and the offset up to
    /// which matches have then been shown.
    fn excerpt(&self, regex: &Regex, found: Range<usize>, shown_until: u64) -> (String, u64) {
        let start = self.excerpt_start(found.start);
        let end = self.excerpt_end(found.end.min(found.start + SHOWN));
        let mut excerpt = String::new();
        if start > 0 && self.starts_line(start) && self.start + start as u64 > shown_until {
            excerpt += &self.line(self.excerpt_start(start - 1)..start - 1, '-');
        }
        excerpt += &self.line(start..end, ':');
        if !self.ends_line(end) {
            return (excerpt, self.start + end as u64);
        }
        let mut until = end + 1;
        if until < self.bytes.len() {
            let after = until..self.excerpt_end(until);
            // A line that may match is left to be shown as a match.
            if !self.ends_line(after.end) {
                excerpt += &self.line(after, '-');
            } else if !regex.is_match(&self.bytes[after.clone()]) {
                until = after.end + 1;
                excerpt += &self.line(after, '-');
            }
        }
        (excerpt, self.start + until as u64)
    }

    fn line(&self, range: Range<usize>, mark: char) -> String {
        let ellipsis = |is_whole| if is_whole { "" } else { "…" };
        let before = ellipsis(self.starts_line(range.start));
        let after = ellipsis(self.ends_line(range.end));
        let offset = self.start + range.start as u64;
        let text = String::from_utf8_lossy(&self.bytes[range]);
        format!("{offset}{mark}{before}{text}{after}\n")
    }

    /// The start of the line, or of a character that is about `SHOWN` bytes back.
    fn excerpt_start(&self, index: usize) -> usize {
        let least = index.saturating_sub(SHOWN);
        match memrchr(b'\n', &self.bytes[least..index]) {
            Some(length) => least + length + 1,
            None => self.character_at(least),
        }
    }

    fn excerpt_end(&self, index: usize) -> usize {
        let max = self.bytes.len().min(index + SHOWN);
        match memchr(b'\n', &self.bytes[index..max]) {
            Some(length) => index + length,
            None => self.character_at(max),
        }
    }

    fn character_at(&self, index: usize) -> usize {
        let is_start = |index: &usize| !matches!(self.bytes.get(*index), Some(0x80..0xc0));
        (index.saturating_sub(3)..=index)
            .rfind(is_start)
            .unwrap_or(index)
    }

    fn starts_line(&self, index: usize) -> bool {
        index == 0 || self.bytes[index - 1] == b'\n'
    }

    fn ends_line(&self, index: usize) -> bool {
        matches!(self.bytes.get(index), None | Some(b'\n'))
    }
}
