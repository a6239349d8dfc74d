//! A spill as the bytes of a file: text as it is, and binary data decoded.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

use super::Output;
use super::id::SpillId;
use super::store::{Encoding, StoredObject};
use crate::spool::unblock;

const CHUNK: u64 = 768 << 10;
/// How much base64 is decoded up front, to detect line breaks or a prefix.
const SAMPLE: u64 = 1024;

/// A spill that has been opened for download.
pub struct Download {
    stored: Arc<StoredObject>,
    pub size: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    /// The spill does not exist, or belongs to another user.
    #[error("there is no such output")]
    Unknown,
    #[error("this output has expired")]
    Expired,
    #[error("the server's data is not base64, so it can only be read as it was sent")]
    NotBase64,
    #[error("the store could not be read")]
    Store(#[source] io::Error),
}

impl From<io::Error> for DownloadError {
    fn from(error: io::Error) -> DownloadError {
        match error.kind() {
            io::ErrorKind::NotFound => DownloadError::Unknown,
            io::ErrorKind::TimedOut => DownloadError::Expired,
            _ => DownloadError::Store(error),
        }
    }
}

impl Output {
    pub async fn download(&self, user: &str, id: &str) -> Result<Download, DownloadError> {
        let id = SpillId::parse(id).ok_or(DownloadError::Unknown)?;
        let opened = self.with_store(user, move |store, user| {
            let stored = Arc::new(store.get(user, id)?);
            Ok(decoded_size(&stored)?.map(|size| Download { stored, size }))
        });
        opened.await?.ok_or(DownloadError::NotBase64)
    }
}

impl Download {
    pub fn mime_type(&self) -> &str {
        &self.stored.header.mime_type
    }

    pub fn is_text(&self) -> bool {
        matches!(self.stored.header.encoding, Encoding::Text)
    }

    pub fn chunks(
        self,
        range: Range<u64>,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
        stream::iter(range.clone().step_by(CHUNK as usize)).then(move |start| {
            let (stored, end) = (self.stored.clone(), range.end.min(start + CHUNK));
            unblock(move || decoded(&stored, start..end))
        })
    }
}

fn decoded_size(stored: &StoredObject) -> io::Result<Option<u64>> {
    if matches!(stored.header.encoding, Encoding::Text) {
        return Ok(Some(stored.size()));
    }
    let whole_groups = stored.size().saturating_sub(1) / 4;
    let head = BASE64.decode(stored.read(0..SAMPLE)?);
    let last = BASE64.decode(stored.read(whole_groups * 4..stored.size())?);
    let last = head.and(last).ok();
    Ok(last.map(|last| whole_groups * 3 + last.len() as u64))
}

fn decoded(stored: &StoredObject, Range { start, end }: Range<u64>) -> io::Result<Bytes> {
    if matches!(stored.header.encoding, Encoding::Text) {
        return stored.read(start..end);
    }
    let groups = start / 3..end.div_ceil(3);
    let base64 = stored.read(groups.start * 4..groups.end * 4)?;
    let bytes = Bytes::from(BASE64.decode(base64).map_err(io::Error::other)?);
    let wanted = (start % 3) as usize..(end - groups.start * 3) as usize;
    let wanted = bytes.get(wanted).ok_or(io::ErrorKind::InvalidData)?;
    Ok(bytes.slice_ref(wanted))
}
