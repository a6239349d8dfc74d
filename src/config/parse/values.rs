//! The kinds of value that many settings share.

use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use itertools::Itertools;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use strum::VariantNames;

use super::reader::Field;
use crate::config::diagnostic::{quoted, suggestion};

/// The limits that keep every later sum of times or sizes far from overflow.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_BYTES: u64 = 1 << 50;

const MAX_NAME_BYTES: usize = 128;

pub fn flag(field: Field) -> Option<bool> {
    let flag = field.text()?.to_ascii_lowercase().parse().ok();
    flag.or_else(|| field.reject("must be `true` or `false`"))
}

/// One of a few words.
pub fn word<'w>(words: &[&'w str]) -> impl Fn(Field) -> Option<&'w str> {
    move |field| {
        let text = field.text()?;
        let found = words.iter().copied().find(|word| *word == text);
        found.or_else(|| {
            let listed = words.iter().copied().map(quoted).join(", ");
            let hint = suggestion(&text, words.iter().copied());
            field.reject(format!("must be one of {listed}{hint}"))
        })
    }
}

/// One of the variants of an enum, by its name.
pub fn variant<T: VariantNames + FromStr>(field: Field) -> Option<T> {
    word(T::VARIANTS)(field)?.parse().ok()
}

pub fn count(least: u32) -> impl Fn(Field) -> Option<usize> {
    move |field| match whole_number(&field.text()?).map(u32::try_from) {
        Some(Ok(count)) if count >= least => Some(count as usize),
        Some(Err(_)) => field.reject("is too large"),
        _ => field.reject(format!("must be a whole number, at least {least}")),
    }
}

/// Reads a duration. A bare number is milliseconds, as in a `.mcp.json`.
pub fn duration(field: Field) -> Option<Duration> {
    field.parse(|text| {
        let milliseconds = whole_number(text).map(Duration::from_millis);
        match milliseconds.or_else(|| humantime::parse_duration(text).ok()) {
            None => Err("must be a duration such as `30s` or `5m`, or whole milliseconds"),
            Some(Duration::ZERO) => Err("must be more than zero"),
            Some(duration) if duration > MAX_DURATION => Err("must be at most 365 days"),
            Some(duration) => Ok(duration),
        }
    })
}

pub fn size(least: u64) -> impl Fn(Field) -> Option<u64> {
    move |field| {
        field.parse(|text| {
            let with_unit = || text.parse().ok().map(|ByteSize(bytes)| bytes);
            match whole_number(text).or_else(with_unit) {
                None => Err("must be a size such as `32768` or `4MiB`".to_owned()),
                Some(bytes) if bytes < least => Err(format!("must be at least {least} bytes")),
                Some(bytes) if bytes > MAX_BYTES => Err("must be at most 1 PiB".to_owned()),
                Some(bytes) => Ok(bytes),
            }
        })
    }
}

pub fn non_blank(field: Field) -> Option<String> {
    field.text_if(|text| !text.trim().is_empty(), "is empty")
}

/// The name of a user or a group.
pub fn name(field: Field) -> Option<String> {
    field.parse(|text| usable_name(text).map(str::to_owned))
}

pub fn usable_name(name: &str) -> Result<&str, String> {
    if name.trim().is_empty() {
        Err("is empty".into())
    } else if name.trim() != name {
        Err("starts or ends with a space".into())
    } else if name.contains(char::is_control) {
        Err("has a control character".into())
    } else if name.len() > MAX_NAME_BYTES {
        Err(format!("is longer than {MAX_NAME_BYTES} bytes"))
    } else {
        Ok(name)
    }
}

/// Parses a whole number, also as TOML's `60_000` or a program's `60000.0`.
fn whole_number(text: &str) -> Option<u64> {
    let text = text.strip_suffix(".0").unwrap_or(text);
    text.replace('_', "").parse().ok()
}

/// Reads the PEM certificates in the file that the value names.
pub fn certificates(field: Field) -> Option<Vec<CertificateDer<'static>>> {
    let pem = field.file_text()?;
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let usable = |der: &CertificateDer| RootCertStore::empty().add(der.clone()).is_ok();
    match parsed {
        Ok(found) if found.is_empty() => field.reject("names a file with no PEM certificate"),
        Ok(found) if found.iter().all(usable) => Some(found),
        _ => field.reject("names a file with a damaged certificate"),
    }
}
