//! Picks the values that `import` replaces with variables.
//!
//! A harmless value that is taken for a secret costs the user a variable, but a secret that is
//! missed is written to a file. So a doubtful value counts as secret, and does so as a whole.

use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};

use super::{MIN_SECRET_LENGTH, is_secret_option_value, may_name_secret, regex};

/// Stands for a variable in the text that is searched. No value can contain it.
pub const PLACEHOLDER: char = '\0';

/// The headers that are known to carry no credential.
const PUBLIC_HEADERS: &[&str] = &[
    "accept",
    "accept-language",
    "content-type",
    "origin",
    "user-agent",
];

/// Where a value stands in a server's entry.
#[derive(Clone, Copy)]
pub enum ValueContext<'a> {
    /// In `env`, under this name.
    Env(&'a str),
    /// In `headers`, under this name.
    Header(&'a str),
    /// In `args`, after this argument.
    Argument(&'a str),
    /// In any other setting, under this key.
    Setting(&'a str),
}

const SCHEME: &str = r"(?i:bearer|basic|token|apikey|api-key)\s+";
static TOKEN: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"\b{SCHEME}([^\s'\x22]+)")));
static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"([\w.-]+)\\*['\x22]?(\s*[=:]\s*|\s+)"));
static PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:://|^|[\s=])([\w.%+\x00-]*):([^\s/]\S*)@(\S*)"));
static USER: LazyLock<Regex> = LazyLock::new(|| regex(r"\b(?:https?|wss?)://([^\s/:?#]+):?@"));
static QUERY: LazyLock<Regex> = LazyLock::new(|| regex(r"[?&#](?:[\w.-]*=)?([^\s&#'\x22]+)"));
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:[\w.-]+=)?([^\s'\x22,;]+)"));
/// A secret option that a shell's quotes keep from being split into words.
static QUOTED_OPTION: LazyLock<Regex> =
    LazyLock::new(|| regex(r"['\x22]-(?:[pPktau]|-user)|(?:^|\s)(?:-u|--user\s)\s*\S*['\x22\\]"));
/// A value that is only a variable, ours or one that the server expands, up to where it ends.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let (variable, quote) = (r"(?:\x00|\$\{[A-Z0-9_]+\})", r"\\*['\x22]");
    regex(&format!(
        r"^(?:{quote})?(?:{SCHEME})?{variable}(?:$|{quote}(?:$|[,}}\s])|&[\w.-]+=|\s+--)"
    ))
});

/// The offset from which `text` may be secret. Only a name or a scheme comes before it.
pub fn secret_start(text: &str, context: ValueContext) -> Option<usize> {
    let (name, is_doubtful) = match context {
        ValueContext::Argument(previous) => return secret_start_in_argument(previous, text),
        ValueContext::Setting(name) => (name, false),
        ValueContext::Env(name) => (name, !(is_trivial(text) || is_location(text))),
        ValueContext::Header(name) => {
            let is_public = PUBLIC_HEADERS.contains(&&*name.to_lowercase());
            (name, !(is_public || is_trivial(text)))
        }
    };
    (is_doubtful || is_named_secret(name, text) || contains_secret(text)).then(|| {
        let token = TOKEN.captures(text);
        let leading = token.filter(|found| found.get_match().start() == 0);
        leading.map_or(0, |found| found.get(1).map_or(0, |token| token.start()))
    })
}

fn secret_start_in_argument(previous: &str, argument: &str) -> Option<usize> {
    let start_of = |rest: &str| argument.len() - rest.len();
    let (option, value) = argument
        .split_once('=')
        .filter(|(option, _)| option.starts_with("--") && is_plain_name(option))
        .unwrap_or((previous, argument));
    let is_option = option.len() > 1 && option.starts_with('-') && !option.contains('=');
    let is_named = is_option && !value.starts_with("--") && is_named_secret(option, value);
    if is_named || follows_secret_option(option, value) {
        return Some(start_of(value));
    }
    if let Some(secret) = attached_secret(value) {
        return Some(start_of(secret));
    }
    // `NAME=value`, or an option's `Name: value`, may well become a variable or a header.
    if let Some((name, rest)) = value.split_once(['=', ':']) {
        let is_assignment = value[name.len()..].starts_with('=');
        let is_header = (is_option || name.starts_with('-'))
            && !name.trim().contains(['/', ' '])
            && !rest.starts_with("//");
        let inner = rest.trim_start();
        if (is_assignment || is_header)
            && let Some(start) = secret_start(inner, ValueContext::Env(name))
        {
            // The first half of `id:key` is as secret as the second.
            let is_one_token = !is_assignment && inner == rest && looks_random(value);
            if is_plain_name(name) && !is_one_token {
                return Some(start_of(inner) + start);
            }
            return Some(start_of(value));
        }
    }
    if contains_secret(value) {
        return Some(start_of(value));
    }
    contains_secret(argument).then_some(0)
}

/// Whether `name` can be shown as the name of a variable or an option.
pub fn is_plain_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    name.chars().all(is_allowed) && !looks_random(name)
}

fn follows_secret_option(option: &str, value: &str) -> bool {
    is_secret_option_value(option, value) && !value.starts_with("--") && !is_path(value)
}

/// The value in `-pVALUE` or `-p=VALUE`, if it may be secret.
fn attached_secret(word: &str) -> Option<&str> {
    let (option, rest) = word.split_at_checked(2)?;
    let value = rest.strip_prefix('=').unwrap_or(rest);
    let is_secret = match option {
        // A password may be a number, or read like the rest of an option's name.
        "-p" => !value.is_empty(),
        // These are options such as `-ti` and `-transport`.
        "-k" | "-t" | "-a" if rest.chars().all(|c| c.is_ascii_lowercase()) => false,
        _ => is_secret_option_value(option, value),
    };
    (is_secret && !is_path(value) && !REFERENCE.is_match(value)).then_some(value)
}

/// Whether `name` marks `value` as a secret. A switch, an address or a path is none.
fn is_named_secret(name: &str, value: &str) -> bool {
    let lower = name.to_lowercase();
    let is_switch =
        ["true", "false", "none"].contains(&&*value.to_lowercase()) || lower.starts_with("--no-");
    // `TOKEN_URL` is an address, but a webhook's address is its secret.
    let is_address =
        (lower.ends_with("url") || lower.ends_with("uri") || lower.ends_with("endpoint"))
            && !lower.contains("hook")
            && (value.starts_with("http://") || value.starts_with("https://"));
    may_name_secret(name) && !is_switch && !is_address && !is_path(value)
}

/// Whether a URL, a connection string, JSON or a shell command may have a secret in it.
fn contains_secret(text: &str) -> bool {
    let words = Vec::from_iter(text.split_whitespace());
    let has_secret_option = words.len() > 1
        && (QUOTED_OPTION.is_match(text)
            || words.iter().any(|word| attached_secret(word).is_some())
            || (words.windows(2)).any(|pair| follows_secret_option(pair[0], pair[1])));
    let mut credentials = matches(&TOKEN, text).chain(matches(&USER, text));
    has_secret_option
        || credentials.any(|credential| !REFERENCE.is_match(credential))
        || (NAME.captures_iter(text)).any(|found| precedes_secret(text, &found))
        || (PASSWORD.captures_iter(text)).any(|found| is_password(&found))
        || matches(&WORD, text).any(is_doubtful_word)
}

/// The first group of each match.
fn matches<'t>(regex: &Regex, text: &'t str) -> impl Iterator<Item = &'t str> {
    let all = regex.captures_iter(text);
    all.filter_map(|found| Some(found.get(1)?.as_str()))
}

/// Whether a match of [`NAME`], such as `name=`, `name:` or `--name `, marks what follows it.
fn precedes_secret(text: &str, found: &Captures) -> bool {
    let (name, separator, span) = (&found[1], &found[2], found.get_match());
    let (before, rest) = (&text[..span.start()], &text[span.end()..]);
    // `@scope/oauth:latest` is a package or an image, and `//auth:8080` a host.
    let is_address = separator == ":" && (before.ends_with(['/', '@']) || rest.starts_with("//"));
    (!separator.trim().is_empty() || name.starts_with("--"))
        && may_name_secret(name)
        && !(is_address || rest.is_empty() || rest.starts_with("--") || REFERENCE.is_match(rest))
        && is_named_secret(name, rest.trim_start_matches(['\\', '"', '\'']))
}

/// Whether a match of [`PASSWORD`] is `user:password@host`, and not a package or a port.
fn is_password(found: &Captures) -> bool {
    let (user, password, host) = (&found[1], &found[2], &found[3]);
    let is_package = ["npm", "jsr", "github"].contains(&user) || host.starts_with("sha256:");
    let before_slash = password.split_once('/');
    let is_port = before_slash.is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    !is_package && !is_port && !REFERENCE.is_match(password)
}

fn is_doubtful_word(word: &str) -> bool {
    let has_doubtful_query =
        word.contains("://") && matches(&QUERY, word).any(|value| !is_trivial(value));
    (looks_random(word) || has_doubtful_query) && !is_path(word) && !word.contains("sha256:")
}

/// Whether `text` is unlike words, names and version numbers.
fn looks_random(text: &str) -> bool {
    let runs = || text.split(|c: char| !c.is_ascii_alphanumeric());
    let changes = |run: &str, class: fn(&u8) -> bool| {
        let classes = run.as_bytes().iter().map(class);
        classes.dedup().skip(1).count()
    };
    let mut lengths = runs().map(str::len).tuple_windows::<(_, _, _, _, _)>();
    let is_uuid = lengths.contains(&(8, 4, 4, 4, 12));
    is_uuid
        || runs().any(|run| {
            run.len() >= 24
                || (run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit()))
                || (run.len() >= 6 && changes(run, u8::is_ascii_digit) >= 3)
                || (run.len() >= 10 && changes(run, u8::is_ascii_uppercase) * 2 >= run.len())
        })
}

/// Whether `text` is too short and too plain for a secret, as `debug` and `8080` are.
fn is_trivial(text: &str) -> bool {
    text.len() < MIN_SECRET_LENGTH && !text.contains(['!', '#', '%', '^', '&'])
}

fn is_location(text: &str) -> bool {
    is_path(text) || text.contains("://")
}

/// Whether `text` is a path. Base64 may start with a slash, so the first folder has to exist.
fn is_path(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('/') else {
        let starts = ["./", "../", "~/", "\0/"];
        return starts.iter().any(|start| text.starts_with(start));
    };
    let first = rest.split('/').next().unwrap_or_default();
    ["Users", "home"].contains(&first) || Path::new("/").join(first).exists()
}
