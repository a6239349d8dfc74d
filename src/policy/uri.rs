//! The other spellings that a server might treat as the same URI.

use icu_normalizer::ComposingNormalizerBorrowed;
use url::{Position, Url};

use super::path::resolve_dots;

/// The URI's normal form, and the form that a server sees if it decodes the URI and treats it as a
/// path. With `keep_escapes`, for a condition that contains percent-escapes itself, only unreserved
/// characters are decoded.
pub fn other_spellings(uri: &str, keep_escapes: bool) -> Vec<String> {
    let is_unreserved = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    // Decoded, these three would change what the rest of the URI means.
    let is_plain = |byte: u8| !b"%?#".contains(&byte);
    let normal = normalise(&decode(uri, is_unreserved));
    let normal = decode(&normal, |byte| {
        is_unreserved(byte) || !keep_escapes && is_plain(byte)
    });
    let decoded = decode(&normal, is_plain);
    let stays_encoded = keep_escapes && !decoded.contains("..");
    let loose = if stays_encoded { &normal } else { &decoded };
    let mut spellings = vec![as_path(loose), normal];
    spellings.dedup();
    spellings.retain(|spelling| spelling != uri);
    spellings
}

/// The forms that a server might see if it reads the URI as a file path: decoded twice, in
/// Unicode's composed form, and without its query, its host or a trailing slash.
pub fn careless_readings(uri: &str) -> Vec<String> {
    let normal = normalise(uri);
    let without_query = normal.split('?').next().unwrap_or_default();
    let path = as_path(&decode(&decode(without_query, |_| true), |_| true));
    let after_host = path
        .strip_prefix("file://")
        .and_then(|rest| rest.split_once('/'));
    let local = after_host.map(|(_, rest)| format!("file:///{rest}"));
    let nfc = ComposingNormalizerBorrowed::new_nfc();
    let path = nfc.normalize(local.as_ref().unwrap_or(&path));
    let trimmed = path.strip_suffix('/').filter(|rest| !rest.ends_with('/'));
    let readings = trimmed.into_iter().chain([&*path]);
    let others = readings.filter(|reading| *reading != uri);
    others.map(str::to_owned).collect()
}

/// Lower-case scheme and host, with no dot segments, default port, user or fragment.
fn normalise(uri: &str) -> String {
    let Ok(url) = Url::parse(uri) else {
        return uri.to_owned();
    };
    let Some(host) = url.host_str() else {
        return url[..Position::AfterQuery].to_owned();
    };
    let host = host.trim_end_matches('.').to_lowercase();
    let rest = &url[Position::AfterHost..Position::AfterQuery];
    format!("{}://{host}{rest}", url.scheme())
}

fn as_path(uri: &str) -> String {
    let (before, query) = uri.split_at(uri.find('?').unwrap_or(uri.len()));
    let before = before.replace('\\', "/");
    let authority = before.find("://").map_or(0, |at| at + 3);
    let Some(slash) = before[authority..].find('/') else {
        return uri.to_owned();
    };
    let (origin, path) = before.split_at(authority + slash);
    let resolved = resolve_dots(path);
    let keeps_slash = path.ends_with('/') && resolved != "/";
    let end = if keeps_slash { "/" } else { "" };
    format!("{origin}{resolved}{end}{query}")
}

/// Decodes the bytes that `wanted` picks, and writes the other escapes in upper case.
fn decode(text: &str, wanted: impl Fn(u8) -> bool) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let mut byte = [0];
        let digits = piece
            .get(..2)
            .filter(|digits| hex::decode_to_slice(digits, &mut byte).is_ok());
        match digits {
            Some(_) if wanted(byte[0]) => bytes.push(byte[0]),
            Some(digits) => bytes.extend(format!("%{}", digits.to_ascii_uppercase()).bytes()),
            None => bytes.push(b'%'),
        }
        bytes.extend(piece[digits.map_or(0, str::len)..].bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
