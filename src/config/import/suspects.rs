//! Which parts of a value may be secret. A harmless part taken for one costs the user a variable;
//! a secret that is missed is written to a file. So doubt counts as guilt.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::config::sensitive::sounds_secret;
use crate::config::short_options::CommandLine;

/// Stands for a variable in the text that is searched. No value can hold it.
pub const VARIABLE: char = '\0';

/// Headers that are known to carry no credential. Any other may.
const OPEN_HEADERS: &[&str] = &[
    "accept",
    "accept-language",
    "content-type",
    "origin",
    "user-agent",
];

/// Too short to count as the end of a longer word.
const SECRET_WORDS: &[&str] = &[
    "pw",
    "pin",
    "sig",
    "signature",
    "code",
    "jwt",
    "psk",
    "salt",
    "seed",
    "mnemonic",
    "session",
    "creds",
    "license",
];

#[derive(Clone, Copy)]
pub enum Holder<'a> {
    Variable(&'a str),
    Header(&'a str),
    Argument(CommandLine<'a>),
    Setting(&'a str),
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the literal is a regular expression")
}

static SCHEME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)\b(?:bearer|basic|token|apikey|api-key)\s+([^\s'\x22]+)"));
static NAMED: LazyLock<Regex> = LazyLock::new(|| regex(r"([\w.-]+)\\*['\x22]?(\s*[=:]\s*|\s+)"));
static PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:://|^|[\s=])([\w.%+\x00-]*):([^\s/]\S*)@(\S*)"));
static USER: LazyLock<Regex> = LazyLock::new(|| regex(r"\b(?:https?|wss?)://([^\s/:?#]+):?@"));
static QUERY: LazyLock<Regex> = LazyLock::new(|| regex(r"[?&#](?:[\w.-]*=)?([^\s&#'\x22]+)"));
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:[\w.-]+=)?([^\s'\x22,;]+)"));
static URL_PART: LazyLock<Regex> = LazyLock::new(|| regex(r"[^/?&#=:@]+"));
static SHELL_WORD: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|\S)+"#));
static SHELL_VARIABLE: LazyLock<Regex> = LazyLock::new(|| regex(r"^\$[A-Z_][A-Z0-9_]*$"));

/// In order, and apart from each other.
pub fn find(text: &str, holder: Holder) -> Vec<Range<usize>> {
    let mut parts = within(text);
    let is_whole = match holder {
        Holder::Header(name) if OPEN_HEADERS.contains(&&*name.to_lowercase()) => false,
        Holder::Header(name) => is_named(name, text) || !parts.is_empty() || !is_wordy(text),
        // A connection string is set as a whole.
        Holder::Variable(name) => {
            is_named(name, text)
                || (!text.contains(VARIABLE) && !parts.is_empty())
                || (!is_place(text) && !is_wordy(text))
        }
        Holder::Argument(line) => {
            let secret = short_secret(line, text);
            parts.extend(secret.map(|secret| text.len() - secret.len()..text.len()));
            is_value_of(line.previous, text)
        }
        Holder::Setting(name) => is_named(name, text),
    };
    if is_whole {
        let scheme = SCHEME
            .captures(text)
            .filter(|found| found.get_match().start() == 0);
        let start = scheme
            .and_then(|found| found.get(1))
            .map_or(0, |token| token.start());
        parts = Vec::from_iter(Some(start..text.len()));
    }
    if let Holder::Argument(line) = holder
        && (["-e", "--env", "-H", "--header", "--headers"].contains(&line.previous)
            || matches!(text.get(..2), Some("-e" | "-H")))
        && let Some((name, value)) = text.split_once(['=', ':'])
    {
        let start = text.len() - value.trim_start().len();
        let inner = find(&text[start..], Holder::Variable(name));
        parts.extend(
            inner
                .into_iter()
                .map(|part| start + part.start..start + part.end),
        );
    }
    parts.sort_by_key(|part| part.start);
    let mut joined: Vec<Range<usize>> = Vec::new();
    for part in parts.into_iter().filter(|part| !part.is_empty()) {
        match joined.last_mut() {
            Some(last) if part.start <= last.end => last.end = last.end.max(part.end),
            _ => joined.push(part),
        }
    }
    joined
}

fn is_value_of(flag: &str, text: &str) -> bool {
    flag.starts_with('-') && !flag.contains('=') && !text.starts_with("--") && is_named(flag, text)
}

fn short_secret<'t>(line: CommandLine, word: &'t str) -> Option<&'t str> {
    line.secret(word).filter(|secret| !is_path(secret))
}

/// What short options carry in a command for a shell, and in the commands that it quotes.
fn in_shell_command(text: &str) -> Vec<Range<usize>> {
    let (mut parts, mut line) = (Vec::new(), CommandLine::default());
    for word in SHELL_WORD.find_iter(text) {
        let (bare, end) = unquoted(word.as_str(), word.end());
        if let Some(secret) = short_secret(line, bare) {
            let (secret, end) = unquoted(secret, end);
            parts.extend((!SHELL_VARIABLE.is_match(secret)).then(|| end - secret.len()..end));
        } else if bare.len() < word.len() {
            let start = end - bare.len();
            let quoted = in_shell_command(bare).into_iter();
            parts.extend(quoted.map(|part| start + part.start..start + part.end));
        }
        line = line.after(bare);
    }
    parts
}

/// What one pair of quotes encloses, and where that ends.
fn unquoted(word: &str, end: usize) -> (&str, usize) {
    let inside = ['\'', '"'].into_iter().find_map(|quote| {
        let inside = word.strip_prefix(quote)?.strip_suffix(quote)?;
        (!inside.contains(quote)).then_some(inside)
    });
    inside.map_or((word, end), |inside| (inside, end - 1))
}

/// Whether the name that the value goes by gives it away.
fn is_named(name: &str, value: &str) -> bool {
    let lower = name.to_lowercase();
    let last = lower.rsplit(['_', '-', '.']).next().unwrap_or_default();
    let is_flag =
        ["true", "false", "none"].contains(&&*value.to_lowercase()) || lower.starts_with("--no-");
    // `TOKEN_URL` is an address, but a webhook's address is its secret.
    let is_address = ["url", "uri", "endpoint"]
        .iter()
        .any(|end| lower.ends_with(end))
        && !lower.contains("hook")
        && value.contains("://");
    (sounds_secret(name) || SECRET_WORDS.contains(&last))
        && !is_flag
        && !is_address
        && !is_path(value)
}

/// The secrets inside a longer text: a URL, a connection string, JSON, a command for a shell.
fn within(text: &str) -> Vec<Range<usize>> {
    let groups =
        |regex: &Regex| Vec::from_iter(regex.captures_iter(text).filter_map(|found| found.get(1)));
    let mut parts = Vec::from_iter(
        groups(&SCHEME)
            .iter()
            .chain(&groups(&USER))
            .map(|found| found.range()),
    );
    parts.extend(
        NAMED
            .captures_iter(text)
            .filter_map(|found| named_value(text, found.get(1)?, found.get(2)?)),
    );
    if text.contains(char::is_whitespace) {
        parts.extend(in_shell_command(text));
    }
    for found in PASSWORD.captures_iter(text) {
        let is_package =
            ["npm", "jsr", "github"].contains(&&found[1]) || found[3].starts_with("sha256:");
        let is_port = found[2]
            .split_once('/')
            .is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        parts.extend(
            found
                .get(2)
                .filter(|_| !is_package && !is_port)
                .map(|password| password.range()),
        );
    }
    for word in groups(&WORD)
        .into_iter()
        .filter(|word| !is_path(word.as_str()) && !word.as_str().contains("sha256:"))
    {
        let shift = |part: regex::Match| word.start() + part.start()..word.start() + part.end();
        if word.as_str().contains("://") {
            let values = QUERY
                .captures_iter(word.as_str())
                .filter_map(|found| found.get(1));
            parts.extend(values.filter(|value| !is_wordy(value.as_str())).map(shift));
            parts.extend(
                URL_PART
                    .find_iter(word.as_str())
                    .filter(|part| looks_random(part.as_str()))
                    .map(shift),
            );
        } else if looks_random(word.as_str()) && !is_secrets_name(text, word) {
            parts.push(word.range());
        }
    }
    parts
}

/// Such as `githubPersonalAccessToken` in JSON, which is long enough to pass for random.
fn is_secrets_name(text: &str, word: regex::Match) -> bool {
    let name = word.as_str().trim_end_matches('\\');
    text[word.end()..].starts_with("\":")
        && name.chars().all(|c| c.is_ascii_alphabetic())
        && sounds_secret(name)
}

/// The value after `name=`, `name:` or `--name `, if the name gives it away.
fn named_value(text: &str, name: regex::Match, separator: regex::Match) -> Option<Range<usize>> {
    let (before, mut start) = (&text[..name.start()], separator.end());
    let is_pair = !separator.as_str().trim().is_empty();
    // `@scope/oauth:latest` is a package or an image, and `auth:8080` a host.
    let is_reference = separator.as_str() == ":"
        && (before.ends_with(['/', '@']) || text[start..].starts_with("//"));
    if is_reference || !(is_pair || name.as_str().starts_with("--")) {
        return None;
    }
    let rest = &text[start..];
    let escapes = rest.len() - rest.trim_start_matches('\\').len();
    let length = match rest.chars().next()? {
        // JSON within a quoted string.
        '\\' if rest[escapes..].starts_with('"') => {
            let (quote, inside) = rest.split_at(escapes + 1);
            start += quote.len();
            let mut ends = inside.match_indices(quote).map(|(at, _)| at);
            ends.find(|&at| !inside[..at].ends_with('\\'))
                .unwrap_or(inside.len())
        }
        quote @ ('"' | '\'') => {
            start += 1;
            let mut ends = rest[1..].match_indices(quote).map(|(at, _)| at);
            ends.find(|&at| !rest[1..=at].ends_with('\\'))
                .unwrap_or(rest.len() - 1)
        }
        _ if before.ends_with(['?', '&']) => rest.find(['&', '#', ' ']).unwrap_or(rest.len()),
        _ if before.is_empty() && is_pair => rest.len(),
        _ if before.ends_with(['"', '\'', ';']) => rest.find(['"', '\'']).unwrap_or(rest.len()),
        _ => rest.find(char::is_whitespace).unwrap_or(rest.len()),
    };
    let value = &text[start..start + length];
    let scheme = SCHEME
        .captures(value)
        .filter(|found| found.get_match().start() == 0);
    let token = scheme
        .and_then(|found| found.get(1))
        .map_or(0, |token| token.start());
    (is_named(name.as_str(), value) && !value.starts_with("--"))
        .then_some(start + token..start + length)
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

/// Unlike words, names and version numbers.
fn looks_random(text: &str) -> bool {
    let changes = |run: &str, class: fn(&u8) -> bool| {
        run.as_bytes()
            .windows(2)
            .filter(|pair| class(&pair[0]) != class(&pair[1]))
            .count()
    };
    let is_uuid = Vec::from_iter(runs(text).map(str::len))
        .windows(5)
        .any(|lengths| lengths == [8, 4, 4, 4, 12]);
    is_uuid
        || runs(text).any(|run| {
            let digits = changes(run, u8::is_ascii_digit);
            run.len() >= 24
                || (run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit()))
                || (run.len() >= 6 && digits >= 3)
                || (run.len() >= 10 && changes(run, u8::is_ascii_uppercase) * 2 >= run.len())
        })
}

/// Only words and small numbers, with ordinary punctuation.
fn is_wordy(text: &str) -> bool {
    let is_word = |run: &str| {
        run.len() < 7
            || run.chars().all(|c| c.is_ascii_alphabetic())
            || (run.len() <= 8 && run.parse::<u32>().is_ok())
    };
    runs(text).all(is_word) && !looks_random(text) && !text.contains(['!', '#', '%', '^', '&'])
}

fn is_place(text: &str) -> bool {
    is_path(text) || text.contains("://")
}

/// Base64 may start with a slash, so the first folder has to exist.
fn is_path(text: &str) -> bool {
    let first = text
        .strip_prefix('/')
        .and_then(|rest| rest.split('/').next());
    ["./", "../", "~/", "\0/"]
        .iter()
        .any(|start| text.starts_with(start))
        || first.is_some_and(|first| {
            ["Users", "home"].contains(&first) || Path::new("/").join(first).exists()
        })
}
