//! One object: its header, and its body by range or whole.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::{GetOptions, GetResult, GetResultPayload};
use serde::{Deserialize, Serialize};

use super::backend::ObjectBackend;
use super::{OBJECTS, ObjectKey};
use crate::output::id::SpillId;
use crate::protocol::Raw;
use crate::spool;

const MAX_HEADER: u64 = 4096;

/// The first line of an object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub mime_type: String,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Text,
    Base64,
}

/// A handle to a stored object. Its body is UTF-8 text, and is read on demand.
pub struct StoredObject {
    pub id: SpillId,
    pub header: Header,
    body: ObjectBody,
}

enum ObjectBody {
    Local(Raw),
    Remote {
        backend: Arc<ObjectBackend>,
        key: ObjectKey,
        span: Range<u64>,
    },
}

impl StoredObject {
    pub(super) fn fetch(backend: &Arc<ObjectBackend>, key: ObjectKey) -> io::Result<StoredObject> {
        let start = get(backend, key, 0..MAX_HEADER)?;
        if let GetResultPayload::File(file, _) = start.payload {
            return StoredObject::in_file(key.id, file);
        }
        let size = start.meta.size;
        let (header, length) = header_of(&*backend.run(start.bytes()).map_err(user_facing)?)?;
        let (backend, span) = (backend.clone(), length..size);
        let (id, body) = (key.id, ObjectBody::Remote { backend, key, span });
        Ok(StoredObject { id, header, body })
    }

    pub(super) fn in_file(id: SpillId, file: File) -> io::Result<StoredObject> {
        let (header, length) = header_of(&file)?;
        let range = length..file.metadata()?.len();
        let body = ObjectBody::Local(Raw::spooled(file, range));
        Ok(StoredObject { id, header, body })
    }

    pub fn size(&self) -> u64 {
        match &self.body {
            ObjectBody::Local(body) => body.size(),
            ObjectBody::Remote { span, .. } => span.end.saturating_sub(span.start),
        }
    }

    /// The bytes of the body in `range`, as far as it has them.
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let (start, end) = (range.start, range.end.min(self.size()));
        match &self.body {
            _ if start >= end => Ok(Bytes::new()),
            ObjectBody::Local(body) => spool::read(body, start, end - start),
            ObjectBody::Remote { backend, key, span } => {
                let response = get(backend, *key, span.start + start..span.start + end)?;
                backend.run(response.bytes()).map_err(user_facing)
            }
        }
    }

    /// The whole body as a file span, for the spool's readers. It need not be JSON.
    pub fn whole(&self) -> io::Result<Raw> {
        let (backend, key, span) = match &self.body {
            ObjectBody::Local(body) => return Ok(body.clone()),
            ObjectBody::Remote { backend, key, span } => (backend, *key, span.clone()),
        };
        let mut file = backend.staging.scratch()?;
        if !span.is_empty() {
            let mut pieces = get(backend, key, span)?.into_stream();
            while let Some(piece) = backend.run(pieces.try_next()).map_err(user_facing)? {
                file.write_all(&piece)?;
            }
        }
        let range = 0..file.metadata()?.len();
        Ok(Raw::spooled(file, range))
    }
}

fn get(backend: &ObjectBackend, key: ObjectKey, range: Range<u64>) -> io::Result<GetResult> {
    let path = key.under(OBJECTS);
    let options = GetOptions::new().with_range(Some(range));
    let response = backend.run(backend.objects.get_opts(&path, options));
    response.map_err(user_facing)
}

/// The header, and the length of its line.
fn header_of(object: impl Read) -> io::Result<(Header, u64)> {
    let mut line = Vec::new();
    BufReader::new(object.take(MAX_HEADER)).read_until(b'\n', &mut line)?;
    Ok((serde_json::from_slice(&line)?, line.len() as u64))
}

/// Replaces a store error with one for the model. Paths and endpoints only go to the log.
fn user_facing(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::NotFound {
        let cause =
            "unknown output: the URI is wrong, or the output was removed to make room for newer.";
        return io::Error::new(ErrorKind::NotFound, cause);
    }
    tracing::warn!(%error, "spilled output could not be read");
    io::Error::other("the store that holds this output is unavailable. Try again later.")
}
