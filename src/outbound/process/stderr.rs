//! Draining a process's stderr, which would otherwise fill and block it, and keeping the end.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;

use super::child::ChildProcess;
use crate::sandbox::Denials;
use crate::telemetry::Mask;

const KEPT_LINES: usize = 40;
/// How many of them a cause quotes.
const QUOTED_LINES: usize = 10;
const MAX_LINE: u64 = 8 * 1024;
/// How many of the sandbox's denials a cause quotes.
const QUOTED_DENIALS: usize = 2;
/// The longest stray line of stdout that is kept. Of a longer one only the ends are known, and
/// those could hold half a secret.
const MAX_STRAY: usize = 500;

/// The last lines that a process wrote on stderr, unmasked.
#[derive(Default)]
pub struct StderrTail {
    lines: Mutex<VecDeque<Vec<u8>>>,
    /// Set if the process is confined.
    denials: Option<Arc<Denials>>,
}

impl StderrTail {
    pub fn of(process: &ChildProcess) -> StderrTail {
        StderrTail {
            lines: Mutex::default(),
            denials: process.sandbox().map(|sandbox| sandbox.denials.clone()),
        }
    }

    /// Notes and explains a process's error, if it is about a file that its sandbox denies.
    pub fn explain_denial(&self, error: &str, mask: &Mask) -> Option<String> {
        let denials = self.denials.as_ref()?;
        let note = mask.apply(&denials.explain(error)?);
        denials.note(&note);
        Some(note)
    }

    /// What the sandbox has denied the process, oldest first.
    pub fn denials(&self, mask: &Mask) -> Vec<String> {
        let notes = self.denials.iter().flat_map(|denials| denials.notes());
        notes.map(|note| mask.apply(&note)).collect()
    }

    /// Reads stderr to its end, logging each line and keeping the last ones.
    pub async fn drain(&self, stderr: ChildStderr, server: &str, mask: &Mask) {
        let mut stderr = BufReader::new(stderr);
        let mut is_line_start = true;
        loop {
            let mut line = Vec::new();
            if !matches!(
                (&mut stderr)
                    .take(MAX_LINE)
                    .read_until(b'\n', &mut line)
                    .await,
                Ok(1..)
            ) {
                return;
            }
            // The rest of a long line could begin in the middle of a secret, where no mask fits.
            if std::mem::replace(&mut is_line_start, line.ends_with(b"\n")) {
                let text = String::from_utf8_lossy(&line);
                tracing::debug!(server, line = mask.excerpt(&text), "stderr");
                let denials = self.denials.as_ref();
                match denials.and_then(|it| Some((it, text.strip_prefix(&it.note_prefix)?))) {
                    Some((denials, note)) => denials.note(&mask.apply(note.trim_end())),
                    None => {
                        self.explain_denial(&text, mask);
                        self.keep(line);
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Keeps a line of stdout that is not a message, since it often says why the server failed.
    pub fn keep_from_stdout(&self, line: &[u8]) {
        if line.len() < MAX_STRAY && !line.trim_ascii().is_empty() {
            self.keep([b"(on stdout) ", line].concat());
        }
    }

    fn keep(&self, line: Vec<u8>) {
        let mut lines = self.lines.lock();
        if !line.trim_ascii().is_empty() {
            if lines.len() == KEPT_LINES {
                lines.pop_front();
            }
            lines.push_back(line);
        }
    }

    /// Returns the kept lines. Each is masked before it is cut, since half a secret would not be
    /// recognised.
    pub fn lines(&self, mask: &Mask) -> Vec<String> {
        let shown = |line: &Vec<u8>| {
            format!(
                "{:.400}",
                mask.apply(&String::from_utf8_lossy(line)).trim_end()
            )
        };
        self.lines.lock().iter().map(shown).collect()
    }

    /// The last denials and the last lines, as clauses to append to a cause.
    pub fn as_clause(&self, mask: &Mask) -> String {
        let (kept, denials) = (self.lines.lock(), self.denials(mask));
        let lines = kept.iter().skip(kept.len().saturating_sub(QUOTED_LINES));
        let lines = lines
            .map(|line| mask.excerpt(&String::from_utf8_lossy(line)))
            .join(" | ");
        let quoted = (!lines.is_empty()).then(|| format!("its stderr ends: {lines}"));
        let clauses = denials.into_iter().tail(QUOTED_DENIALS).chain(quoted);
        clauses.fold(String::new(), |all, clause| all + "; " + &clause)
    }
}
