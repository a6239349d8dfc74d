//! Keeps a server's very large message in a file, and reads its parts with bounded memory.

mod collector;
mod cursor;
#[cfg(test)]
pub(crate) mod tests;
mod unescape;
mod validate;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

pub use collector::{CollectError, Collected, Collector};
pub(crate) use cursor::{Children, Cursor, pieces, read};
pub(crate) use unescape::unescape;
pub(crate) use validate::validate;

use crate::protocol::{FileSpan, Key, Object, Raw};

/// A message longer than this goes to disk.
pub const SPOOL_PAST: u64 = size(4 << 20, 200);
/// A message longer than this is refused.
pub const MAX_MESSAGE: u64 = 256 << 20;

/// A value up to this size is brought into memory when the value around it is opened.
pub(crate) const SMALL: u64 = size(64 << 10, 48);
/// A value up to this size, such as an id or a flag, is brought into memory even when the object's
/// small members have filled [`SPOOL_PAST`].
const TINY: u64 = 256;
const MAX_MEMBERS: usize = 10_000;
const MAX_NAME_BYTES: usize = 1 << 20;
const CHUNK: u64 = size(128 << 10, 19);

/// Picks a size. The fuzzer gets a tiny one, so that inputs of a few hundred bytes cross every boundary.
const fn size(usual: u64, fuzzed: u64) -> u64 {
    if cfg!(fuzzing) { fuzzed } else { usual }
}

/// The private folder that large messages are written to. Its files have no names, so not even a
/// crash leaves one behind.
#[derive(Clone, Debug)]
pub struct Spool {
    dir: Arc<Path>,
}

impl Spool {
    pub fn new(dir: PathBuf) -> Spool {
        Spool { dir: dir.into() }
    }
}

/// Opens a value one level, or gives `None` if it is no object. Large members stay spooled.
/// A spooled object with more than 10,000 members or 1 MiB of names is an error.
pub async fn open(value: &Raw) -> io::Result<Option<Object>> {
    if value.bytes().is_some() {
        return value.open().map_err(|wide| invalid(wide.to_string()));
    }
    let value = value.clone();
    unblock(move || open_blocking(&value)).await
}

/// Brings all of an object into memory, unless it is larger than `limit`.
pub async fn load_members(object: &Object, limit: u64) -> io::Result<Object> {
    if object.size() > limit {
        return Err(invalid(format!("it is larger than {limit} bytes")));
    }
    let mut loaded = Object::new();
    for (key, value) in object.iter() {
        loaded.push(key.clone(), load(value, limit).await?);
    }
    Ok(loaded)
}

/// Like [`open`], but does blocking I/O.
pub(crate) fn open_blocking(value: &Raw) -> io::Result<Option<Object>> {
    if value.bytes().is_some() && value.size() <= SMALL {
        return Ok(value.object());
    }
    let Some(mut members) = Children::of_object(value)? else {
        return Ok(None);
    };
    let (mut object, mut held, mut name_bytes) = (Object::new(), 0, 0);
    while let Some(name) = members.next(MAX_NAME_BYTES as u64)? {
        name_bytes += name.size() as usize;
        if object.len() == MAX_MEMBERS || name_bytes > MAX_NAME_BYTES {
            return Err(invalid(format!(
                "an object has more than {MAX_MEMBERS} members or {MAX_NAME_BYTES} bytes of names"
            )));
        }
        let value = members.next(if held < SPOOL_PAST { SMALL } else { TINY })?;
        let quoted = name.bytes().zip(name.json()).filter(|_| name.is_string());
        let key = quoted.map(|(source, quoted)| Key::from_quoted(source, quoted));
        let (key, value) = key.zip(value).ok_or_else(|| invalid("a broken member"))?;
        held += value.bytes().map_or(0, |bytes| bytes.len() as u64);
        object.push(key, value);
    }
    Ok(Some(object))
}

/// Brings a value of at most `limit` bytes into memory.
pub async fn load(value: &Raw, limit: u64) -> io::Result<Raw> {
    let size = value.size();
    if size > limit {
        let cause = format!("it has {size} bytes, more than the limit of {limit}");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    if value.bytes().is_some() {
        return Ok(value.clone());
    }
    let value = value.clone();
    unblock(move || read(&value, 0, size).map(Raw::Memory)).await
}

/// The bytes of a spooled value, a piece at a time.
pub fn chunks(span: Arc<FileSpan>) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
    let value = Raw::Spooled(span);
    stream::iter((0..value.size()).step_by(CHUNK as usize)).then(move |offset| {
        let value = value.clone();
        unblock(move || read(&value, offset, CHUNK))
    })
}

/// Runs file work off the threads that serve calls.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
