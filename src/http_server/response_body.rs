//! The body of every response.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http_body::{Frame, SizeHint};

use super::activity::InFlightRequest;
use crate::overload::{MEMORY, PER_TRANSFER};
use crate::protocol::{Raw, Rope};
use crate::spool;

/// One buffer, or a stream of chunks. It tells the connection's watchdog when it waits for the
/// client.
#[derive(Default)]
pub struct ResponseBody {
    whole: Option<Bytes>,
    chunks: Option<BoxStream<'static, io::Result<Bytes>>>,
    /// The bytes left to send. It is `None` if the length is unknown, as for an event stream.
    remaining: Option<u64>,
    in_flight: Option<InFlightRequest>,
}

impl ResponseBody {
    pub fn stream(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> ResponseBody {
        ResponseBody {
            chunks: Some(chunks.boxed()),
            ..ResponseBody::default()
        }
    }

    /// Counts the request as running until this body is dropped.
    pub(super) fn track(&mut self, mut request: InFlightRequest) {
        #[derive(derive_more::AsRef)]
        struct TrackedBytes(#[as_ref([u8])] Bytes, #[expect(dead_code)] InFlightRequest);

        request.set_unread(true);
        // HTTP/2 drops the body once the client has room for one byte, and keeps the rest. A
        // stranger's stream counts until that too has been sent.
        match self.whole.take_if(|_| request.is_anonymous_stream()) {
            Some(whole) => self.whole = Some(Bytes::from_owner(TrackedBytes(whole, request))),
            None => self.in_flight = Some(request),
        }
    }
}

impl From<Bytes> for ResponseBody {
    fn from(bytes: Bytes) -> ResponseBody {
        ResponseBody {
            remaining: Some(bytes.len() as u64),
            whole: Some(bytes),
            ..ResponseBody::default()
        }
    }
}

impl From<Rope> for ResponseBody {
    fn from(message: Rope) -> ResponseBody {
        if message.is_one_piece() {
            return message.into_bytes().unwrap_or_default().into();
        }
        ResponseBody {
            remaining: Some(message.size()),
            ..ResponseBody::stream(chunks(message))
        }
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let chunk = match &mut self.chunks {
            Some(chunks) => {
                let polled = chunks.poll_next_unpin(cx);
                // After a chunk, the next poll comes when the client has taken it.
                if let Some(request) = &mut self.in_flight {
                    request.set_unread(polled.is_ready());
                }
                std::task::ready!(polled)
            }
            None => self.whole.take().map(Ok),
        };
        if let (Some(Ok(chunk)), Some(remaining)) = (&chunk, &mut self.remaining) {
            *remaining = remaining.saturating_sub(chunk.len() as u64);
        }
        Poll::Ready(chunk.map(|chunk| chunk.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// Streams a message's bytes. Those in a spool file are read on demand.
pub fn chunks(message: Rope) -> impl Stream<Item = io::Result<Bytes>> + Send {
    stream::iter(message.into_pieces()).flat_map(|piece| match piece {
        Raw::Memory(bytes) => stream::iter([Ok(bytes)]).left_stream(),
        Raw::Spooled(span) => {
            let (reservation, _) = MEMORY.force_reserve(None, PER_TRANSFER);
            let chunks = reservation.attach_to_stream(spool::chunks(span));
            chunks.boxed().right_stream()
        }
    })
}
