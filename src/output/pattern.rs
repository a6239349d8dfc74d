//! Compiles a search's pattern, within bounds on its memory and on the time that a byte can cost.

use std::io;

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;
use regex_syntax::hir::{Hir, HirKind};

/// Without a repetition, a pattern of this size matches less than the overlap of a line's pieces.
const MAX_PATTERN: usize = 1000;
/// `\w` takes about 50 KB, since it has the letters of every script.
const MAX_COMPILED: usize = 8 << 20;
/// The most characters of a pattern once its counted repetitions are written out. In the worst case,
/// each byte of the text is tried against all of them.
const MAX_EXPANDED: usize = 10_000;

pub fn compile(pattern: &str) -> io::Result<Regex> {
    if pattern.len() > MAX_PATTERN {
        let cause = format!("pattern is longer than {MAX_PATTERN} bytes.");
        return Err(io::Error::other(cause));
    }
    let unusable = |cause: &str| {
        let cause = format!("pattern is not a usable regular expression ({cause}).");
        io::Error::other(cause)
    };
    let syntax = syntax::Config::new().utf8(false).multi_line(true);
    let hir = syntax::parse_with(pattern, &syntax.crlf(true)).map_err(|error| {
        // The lines before the last repeat the pattern.
        unusable(error.to_string().lines().last().unwrap_or_default())
    })?;
    let too_large = || unusable("it exceeds the size limit, so use smaller counts in {}");
    if expanded_length(&hir) > MAX_EXPANDED {
        return Err(too_large());
    }
    // Groups are never read, and each would take memory in every state.
    let config = Regex::config()
        .which_captures(WhichCaptures::Implicit)
        .utf8_empty(false)
        .nfa_size_limit(Some(MAX_COMPILED));
    let regex = Regex::builder().configure(config).build_from_hir(&hir);
    regex.map_err(|_| too_large())
}

/// The parser limits nesting, and so this recursion.
fn expanded_length(hir: &Hir) -> usize {
    let parts = hir.kind().subs().iter().map(expanded_length);
    let length = parts.fold(0, usize::saturating_add).max(1);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repetition) => {
            length.saturating_mul(repetition.max.unwrap_or(repetition.min).max(1) as usize)
        }
        _ => length,
    }
}
