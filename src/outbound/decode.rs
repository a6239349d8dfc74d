//! Decodes the bytes of one frame, in memory or spooled, into JSON-RPC messages.

use bytes::Bytes;

use crate::protocol::{Envelope, Message, Object, Raw};
use crate::spool::{self, CollectError, Collected};

const MAX_BATCH: usize = 1024;
/// How much of each end of an unreadable frame is searched for its id.
const EDGE: usize = 256;
/// The limit on `params` and `error`, which unlike a result are loaded into memory.
const MAX_LOADED: u64 = 32 << 20;

/// One line, event or body that a transport has read.
pub type Frame = Result<Collected, CollectError>;

pub enum Decoded {
    One(Result<Message, UnreadableFrame>),
    Batch(Vec<Bytes>),
}

/// A frame that is not a valid message.
pub struct UnreadableFrame {
    pub cause: String,
    /// Both ends of the frame.
    pub edges: Vec<u8>,
}

impl UnreadableFrame {
    /// Whether it looks like a broken response, as opposed to a banner or a stray log line.
    pub fn was_meant_as_answer(&self, is_on_own_stream: bool) -> bool {
        let has = |word: &[u8]| memchr::memmem::find(&self.edges, word).is_some();
        let is_object = self.edges.trim_ascii_start().starts_with(b"{");
        has(b"\"jsonrpc\"") || is_object && (is_on_own_stream || has(b"\"result\""))
    }

    /// The numbers that follow an `"id"`. Request ids start at a large random number, so that a
    /// payload's own ids are not mistaken for one.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        memchr::memmem::find_iter(&self.edges, b"\"id\"").filter_map(|at| {
            let rest = self.edges[at + 4..].trim_ascii_start();
            let value = rest.strip_prefix(b":")?.trim_ascii_start();
            let digits = value.split(|byte| !byte.is_ascii_digit()).next()?;
            str::from_utf8(digits).ok()?.parse().ok()
        })
    }
}

pub async fn decode(frame: Frame) -> Decoded {
    Decoded::One(match frame {
        Ok(Collected::Memory(bytes)) => match Envelope::batch(&bytes, MAX_BATCH) {
            Some(Ok(messages)) => return Decoded::Batch(messages),
            _ => in_memory(&bytes).or_else(|whole| after_stray_output(&bytes).ok_or(whole)),
        },
        Ok(Collected::Spooled(whole)) => Box::pin(spooled(&whole)).await,
        Err(CollectError { cause, edges }) => Err(UnreadableFrame { cause, edges }),
    })
}

/// Finds a response that follows a byte-order mark, or something printed without a line break.
fn after_stray_output(bytes: &Bytes) -> Option<Message> {
    let start = memchr::memmem::find(bytes, b"{\"").filter(|start| *start > 0)?;
    let message = in_memory(&bytes.slice(start..)).ok()?;
    // A log line may quote a request, but only an answer has no other explanation.
    matches!(message, Message::Response { .. }).then_some(message)
}

pub fn in_memory(bytes: &Bytes) -> Result<Message, UnreadableFrame> {
    let message = Envelope::parse(bytes).and_then(Message::read);
    message.map_err(|invalid| {
        let head = &bytes[..bytes.len().min(EDGE)];
        let tail = &bytes[head.len().max(bytes.len().saturating_sub(EDGE))..];
        UnreadableFrame {
            cause: invalid.error.message().into_owned(),
            edges: [head, tail].concat(),
        }
    })
}

async fn spooled(whole: &Raw) -> Result<Message, UnreadableFrame> {
    let members = spool::open(whole).await.ok().flatten().unwrap_or_default();
    let id = members.get("id").and_then(Raw::json).unwrap_or_default();
    let edges = format!("{{\"id\":{id}").into();
    let cause = match open_envelope(members).await.map(Message::read) {
        Ok(Ok(message)) => return Ok(message),
        Ok(Err(invalid)) => invalid.error.message().into_owned(),
        Err(error) => error.to_string(),
    };
    Err(UnreadableFrame { cause, edges })
}

async fn open_envelope(mut members: Object) -> std::io::Result<Envelope> {
    let mut result = Object::new();
    if let Some(raw) = members.get("result")
        && let Some(opened) = spool::open(raw).await?
    {
        result = opened;
        members.set("result", Raw::EMPTY_OBJECT);
    }
    for name in ["params", "error"] {
        if let Some(raw) = members.get(name) {
            let loaded = spool::load(raw, MAX_LOADED).await?;
            members.set(name, loaded);
        }
    }
    let params = spool::open(members.get("params").unwrap_or(&Raw::NULL)).await?;
    let params = params.unwrap_or_default();
    Ok(Envelope {
        members,
        params,
        result,
    })
}
