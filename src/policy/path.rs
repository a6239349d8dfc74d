//! `pathWithin`, by spelling alone.
//!
//! A path whose meaning depends on the server is an error rather than "not within", since a rule
//! that denies a folder must not be passed by it either.

use percent_encoding::percent_decode_str;

const UNCLEAR: &str = "a path has a spelling that servers read in different ways";

/// Whether all `paths` are `root` or below it. It is an error if only some are.
pub fn all_within(paths: &[&str], root: &str) -> Result<bool, &'static str> {
    let root = absolute(root)?.ok_or("the root is not a path")?;
    let mut within = 0;
    for path in paths {
        let rest = absolute(path)?
            .and_then(|path| Some(path.strip_prefix(root.trim_end_matches('/'))?.to_owned()));
        within += usize::from(rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')));
    }
    match within {
        _ if paths.is_empty() => Err("the list of paths is empty"),
        0 => Ok(false),
        all if all == paths.len() => Ok(true),
        _ => Err("some of the paths are within the folder and some are not"),
    }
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

/// `None` for a URI that is not about a file.
fn absolute(text: &str) -> Result<Option<String>, &'static str> {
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
        return Err(UNCLEAR);
    }
    Ok(Some(resolve_dots(&path)))
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.'))
}

fn of_file_uri(rest: &str) -> Result<String, &'static str> {
    let encoded = match rest.strip_prefix("//") {
        Some(rest) => rest.strip_prefix("localhost").unwrap_or(rest),
        None => rest,
    };
    if !encoded.starts_with('/') {
        return Err("a `file:` URI has a host or a relative path");
    }
    let path = percent_decode_str(encoded)
        .decode_utf8()
        .map_err(|_| UNCLEAR)?;
    let lower = path.to_ascii_lowercase();
    let is_encoded_twice = ["%2e", "%2f", "%5c"]
        .iter()
        .any(|escape| lower.contains(escape));
    let has_encoded_slash = path.matches('/').count() != encoded.matches('/').count();
    // `..` undoes an empty segment in a URL, but the name before it in a path.
    let climbs_unevenly = path.contains("//") && path.contains("/..");
    // URL parsers never climb out of a drive, on any system, and take `C|` for `C:`.
    let has_odd_drive = path.split('/').any(|segment| match segment.as_bytes() {
        [letter, b':'] => letter.is_ascii_alphabetic() && path.contains("/.."),
        [letter, b'|'] => letter.is_ascii_alphabetic(),
        _ => false,
    });
    if encoded.contains(['?', '#'])
        || is_encoded_twice
        || has_encoded_slash
        || climbs_unevenly
        || has_odd_drive
    {
        return Err(UNCLEAR);
    }
    Ok(path.into_owned())
}
