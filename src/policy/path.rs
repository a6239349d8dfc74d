//! The function `pathWithin`, which compares paths as text and never touches the file system.
//!
//! A path whose meaning depends on the server is an error rather than "not within", so that it
//! cannot get past a rule that denies a folder either.

use icu_normalizer::DecomposingNormalizerBorrowed;
use percent_encoding::percent_decode_str;

/// Linux's limit on a path. It also bounds normalisation, which can multiply a text's length.
const MAX_BYTES: usize = 4096;

const AMBIGUOUS_PATH: &str = "a path has a spelling that servers read in different ways";

/// Whether all `paths` are `root` or below it. It is an error if only some are.
///
/// They may be URIs only if `root` is written as one, since a server that takes paths reads
/// `file:///a` as a relative path that starts with the folder `file:`.
pub fn all_within(paths: &[&str], root: &str) -> Result<bool, &'static str> {
    if root.starts_with('/') && !paths.iter().all(|path| path.starts_with('/')) {
        return Err(
            "a path is not absolute; a URI counts only if the rule's folder is a `file:` URI",
        );
    }
    all_uris_within(paths, root)
}

/// Like [`all_within`], for a server that is known to take URIs.
pub fn all_uris_within(paths: &[&str], root: &str) -> Result<bool, &'static str> {
    let root = resolve_dots(&absolute(root)?.ok_or("the root is not a path")?);
    let mut within = 0;
    for path in paths {
        if let Some(path) = absolute(path)? {
            within += usize::from(is_within(&path, &root)?);
        }
    }
    match within {
        _ if paths.is_empty() => Err("the list of paths is empty"),
        0 => Ok(false),
        all if all == paths.len() => Ok(true),
        _ => Err("some of the paths are within the folder and some are not"),
    }
}

/// Whether `path` is `root` or below it. Some servers and file systems ignore case and Unicode
/// normalisation and others do not, so it is an error if that makes a difference.
fn is_within(path: &str, root: &str) -> Result<bool, &'static str> {
    let (resolved, folded_root) = (resolve_dots(path), fold(root));
    let exact = is_below(&resolved, root);
    // Folding can make dots and slashes, so it matters whether it comes first.
    let folded = [fold(&resolved), resolve_dots(&fold(path))];
    let differs = |path: &String| is_below(path, &folded_root) != exact;
    if folded.iter().any(differs) {
        return Err("it depends on the case or the Unicode normalisation of a path");
    }
    Ok(exact)
}

fn is_below(path: &str, root: &str) -> bool {
    path.strip_prefix(root.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Maps all paths that differ only in case or normalisation to the same text.
fn fold(path: &str) -> String {
    let nfkd = DecomposingNormalizerBorrowed::new_nfkd();
    nfkd.normalize(path).to_lowercase().to_uppercase()
}

/// An absolute path without `.`, `..`, or repeated and trailing slashes.
pub fn resolve_dots(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    format!("/{}", segments.join("/"))
}

/// The absolute path that a path or `file:` URI stands for, or `None` for any other URI.
fn absolute(text: &str) -> Result<Option<String>, &'static str> {
    if text.len() > MAX_BYTES {
        return Err("a path is too long");
    }
    let path = match text.split_once(':') {
        _ if text.starts_with('/') => text.to_owned(),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => of_file_uri(rest)?,
        Some((scheme, rest))
            if is_scheme(scheme) && rest.starts_with("//") && !rest.contains("..") =>
        {
            return Ok(None);
        }
        _ => return Err("a path is not absolute"),
    };
    // Some servers trim spaces and quotes, and URL parsers drop tabs and line breaks.
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}');
    let hides_dots = |segment: &str| segment != ".." && segment.trim_matches(is_padding) == "..";
    if path.contains(|c: char| c == '\\' || c.is_control())
        || path.ends_with(char::is_whitespace)
        || path.split('/').any(hides_dots)
    {
        return Err(AMBIGUOUS_PATH);
    }
    Ok(Some(path))
}

fn is_scheme(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.chars().all(is_allowed)
}

fn of_file_uri(rest: &str) -> Result<String, &'static str> {
    let encoded = match rest.strip_prefix("//") {
        Some(rest) => rest.strip_prefix("localhost").unwrap_or(rest),
        None => rest,
    };
    if !encoded.starts_with('/') {
        return Err("a `file:` URI has a host or a relative path");
    }
    let decoded = percent_decode_str(encoded).decode_utf8();
    let path = decoded.map_err(|_| AMBIGUOUS_PATH)?;
    let lower = path.to_ascii_lowercase();
    let is_encoded_twice = ["%2e", "%2f", "%5c"]
        .iter()
        .any(|escape| lower.contains(escape));
    let has_encoded_slash = path.matches('/').count() != encoded.matches('/').count();
    // URL parsers resolve `..` otherwise than file systems do, and take `C|` for `C:`.
    let has_odd_segment = path.split('/').any(|segment| match segment.as_bytes() {
        b".." => true,
        [letter, b'|'] => letter.is_ascii_alphabetic(),
        _ => false,
    });
    if encoded.contains(['?', '#']) || is_encoded_twice || has_encoded_slash || has_odd_segment {
        return Err(AMBIGUOUS_PATH);
    }
    Ok(path.into_owned())
}
