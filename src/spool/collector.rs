//! Gathers the chunks of one message: in memory while it is small, in a file past that.

use std::fs::File;
use std::io::{self, Write};
use std::mem;

use bytes::{Buf, Bytes};
use tokio::task::JoinHandle;

use super::{MAX_MESSAGE, SPOOL_PAST, Spool, size, unblock, validate};
use crate::protocol::Raw;

/// How much is gathered for each write, once a message is going to disk.
const BATCH: u64 = size(512 << 10, 300);
/// The number of chunks at which they are copied into one buffer, since each keeps its read buffer alive.
const MAX_CHUNKS: usize = size(256, 16) as usize;
/// How many bytes from each end of a message are kept for a [`CollectError`].
const EDGE: usize = 256;

/// A complete message.
#[derive(Debug)]
pub enum Collected {
    /// A small message, not yet checked in any way.
    Memory(Bytes),
    /// A large message, already checked to be one valid JSON value.
    Spooled(Raw),
}

/// The error for a large message that could not be stored, or is not JSON.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct CollectError {
    pub cause: String,
    /// The first and the last 256 bytes of the message, where its id usually is.
    pub edges: Vec<u8>,
}

/// Gathers one message at a time from the chunks of a stream.
#[derive(Debug)]
pub struct Collector {
    spool: Spool,
    pending: PendingChunks,
    overflow: Option<Box<Overflow>>,
}

impl Spool {
    pub fn collector(&self) -> Collector {
        Collector {
            spool: self.clone(),
            pending: PendingChunks::default(),
            overflow: None,
        }
    }
}

impl Collector {
    /// Adds a chunk. After a failure the rest is discarded, and `finish` tells the cause.
    /// Once polled, the chunk is kept even if the future is dropped.
    pub async fn push(&mut self, chunk: Bytes) {
        self.pending.push(chunk);
        let room = match &self.overflow {
            None => SPOOL_PAST,
            Some(overflow) => BATCH.min(MAX_MESSAGE.saturating_sub(overflow.size)),
        };
        if self.pending.size > room {
            let overflow = self.overflow.get_or_insert_default();
            Box::pin(overflow.write(&mut self.pending, &self.spool)).await;
        }
    }

    /// Takes `chunk` up to its first line break and gives that line, or else takes all of it.
    pub async fn line(&mut self, chunk: &mut Bytes) -> Option<Result<Collected, CollectError>> {
        let Some(end) = memchr::memchr(b'\n', chunk) else {
            self.push(mem::take(chunk)).await;
            return None;
        };
        self.push(chunk.split_to(end)).await;
        chunk.advance(1);
        Some(self.finish().await)
    }

    pub fn is_empty(&self) -> bool {
        self.pending.size == 0 && self.overflow.is_none()
    }

    pub fn has_failed(&self) -> bool {
        let overflow = self.overflow.as_deref();
        overflow.is_some_and(|overflow| matches!(overflow.disk, FileState::Failed(_)))
    }

    /// Ends the message and makes ready for the next.
    pub async fn finish(&mut self) -> Result<Collected, CollectError> {
        let Some(overflow) = self.overflow.take() else {
            return Ok(Collected::Memory(mem::take(&mut self.pending).join()));
        };
        let spooled = Box::pin(overflow.finish(mem::take(&mut self.pending), &self.spool));
        spooled.await.map(Collected::Spooled)
    }
}

/// Bytes that are still in memory, in the order of the fields.
#[derive(Debug, Default)]
struct PendingChunks {
    copied: Vec<u8>,
    earlier: Vec<Bytes>,
    last: Bytes,
    size: u64,
}

impl PendingChunks {
    fn push(&mut self, chunk: Bytes) {
        if chunk.is_empty() {
            return;
        }
        self.size += chunk.len() as u64;
        let previous = mem::replace(&mut self.last, chunk);
        if !previous.is_empty() {
            self.earlier.push(previous);
        }
        if self.earlier.len() == MAX_CHUNKS {
            for chunk in self.earlier.drain(..) {
                self.copied.extend_from_slice(&chunk);
            }
        }
    }

    fn join(self) -> Bytes {
        if self.size == self.last.len() as u64 {
            return self.last;
        }
        let mut joined = self.copied;
        joined.reserve_exact(self.size as usize - joined.len());
        for chunk in self.earlier.iter().chain([&self.last]) {
            joined.extend_from_slice(chunk);
        }
        joined.into()
    }

    fn into_chunks(self) -> Vec<Bytes> {
        let chunks = [self.copied.into()].into_iter().chain(self.earlier);
        chunks.chain([self.last]).collect()
    }
}

/// The part of a message that has left memory.
#[derive(Debug, Default)]
struct Overflow {
    disk: FileState,
    size: u64,
    head: Vec<u8>,
    tail: Vec<u8>,
}

/// The state of the file that a message is written to.
#[derive(Debug, Default)]
enum FileState {
    #[default]
    Unopened,
    /// The last write runs while the next batch arrives.
    Writing(JoinHandle<io::Result<File>>),
    Failed(String),
}

impl Overflow {
    async fn write(&mut self, pending: &mut PendingChunks, spool: &Spool) {
        let file = self.written().await;
        self.size += pending.size;
        let chunks = mem::take(pending).into_chunks();
        for chunk in &chunks {
            self.note_edges(chunk);
        }
        let spool = spool.clone();
        self.disk = match file {
            Err(cause) => FileState::Failed(cause),
            Ok(_) if self.size > MAX_MESSAGE => {
                let mebibytes = MAX_MESSAGE >> 20;
                FileState::Failed(format!("it is larger than the limit of {mebibytes} MiB"))
            }
            Ok(file) => FileState::Writing(tokio::task::spawn_blocking(move || {
                let mut file = file.map_or_else(|| tempfile::tempfile_in(&spool.dir), Ok)?;
                chunks.iter().try_for_each(|chunk| file.write_all(chunk))?;
                Ok(file)
            })),
        };
    }

    /// Waits for the write in progress. The caller must then replace `self.disk`.
    async fn written(&mut self) -> Result<Option<File>, String> {
        match &mut self.disk {
            FileState::Unopened => Ok(None),
            FileState::Failed(cause) => Err(mem::take(cause)),
            FileState::Writing(job) => match job.await.unwrap_or_else(|error| Err(error.into())) {
                Ok(file) => Ok(Some(file)),
                Err(error) => Err(format!("it could not be written to disk: {error}")),
            },
        }
    }

    fn note_edges(&mut self, chunk: &[u8]) {
        self.head.extend(chunk.iter().take(EDGE - self.head.len()));
        self.tail.extend(&chunk[chunk.len().saturating_sub(EDGE)..]);
        self.tail.drain(..self.tail.len().saturating_sub(EDGE));
    }

    async fn finish(mut self, mut rest: PendingChunks, spool: &Spool) -> Result<Raw, CollectError> {
        self.write(&mut rest, spool).await;
        let written = self.written().await;
        let error = |cause| CollectError {
            cause,
            edges: [&self.head[..], &self.tail].concat(),
        };
        let (file, range) = (written.map_err(error)?, 0..self.size);
        let check = move || validate(&Raw::spooled(file.ok_or(io::ErrorKind::NotFound)?, range));
        unblock(check)
            .await
            .map_err(|cause| error(cause.to_string()))
    }
}
