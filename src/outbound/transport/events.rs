//! Reading the messages in an HTTP response, whether it is an event stream or one JSON body.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::context::TransportContext;
use crate::outbound::decode::Frame;
use crate::overload::ReceiveReservation;
use crate::protocol::headers::{EVENT_STREAM, has_content_type};
use crate::protocol::sse::{Decoder, EventPart, EventType};
use crate::spool::Collector;

/// How long a stream that has given its answer is read on, so that its socket can be reused.
const LINGER: Duration = Duration::from_millis(500);

/// Reads a response's body as frames.
pub struct EventReader {
    body: Incoming,
    pub decoder: Decoder,
    unread: Bytes,
    collector: Collector,
    reservation: ReceiveReservation,
    server: Arc<str>,
    has_ended: bool,
    /// Whether the response belongs to one request. If so, a message over the size limit fails at
    /// once, since nothing after it is worth reading.
    pub is_for_one_request: bool,
}

impl EventReader {
    pub fn new(context: &TransportContext, response: Response<Incoming>) -> EventReader {
        let is_stream = has_content_type(response.headers(), EVENT_STREAM);
        EventReader {
            body: response.into_body(),
            decoder: if is_stream {
                Decoder::default()
            } else {
                Decoder::bare()
            },
            unread: Bytes::new(),
            collector: context.spool.collector(),
            reservation: ReceiveReservation::default(),
            server: context.server.clone(),
            has_ended: false,
            is_for_one_request: false,
        }
    }

    /// The data of the next event that has any.
    pub async fn next_message(&mut self) -> Result<Option<(EventType, Frame)>, hyper::Error> {
        loop {
            let token = if self.has_ended {
                self.decoder.finish()
            } else {
                self.decoder.next(&mut self.unread)
            };
            match token {
                Some(EventPart::Data(data)) => {
                    let must_grow = self.reservation.outgrows(data.len());
                    self.collector.push(data).await;
                    if must_grow {
                        Box::pin(self.reservation.grow(&self.server)).await;
                    }
                    if self.is_for_one_request && self.collector.has_failed() {
                        return Ok(Some((EventType::Message, self.collector.finish().await)));
                    }
                }
                Some(EventPart::End(_)) if self.collector.is_empty() => {}
                Some(EventPart::End(kind)) => {
                    let frame = self.collector.finish().await;
                    self.reservation = ReceiveReservation::default();
                    if kind != EventType::Other {
                        return Ok(Some((kind, frame)));
                    }
                }
                None if self.has_ended => return Ok(None),
                None if self.body.is_end_stream() => self.has_ended = true,
                None => match self.body.frame().await.transpose()? {
                    Some(frame) => self.unread = frame.into_data().unwrap_or_default(),
                    None => self.has_ended = true,
                },
            }
        }
    }

    /// Whether the event just returned was cut short by the end of the stream.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Lets the response run out, so that its connection goes back to the pool.
    pub fn release(self) {
        if !self.has_ended && !self.body.is_end_stream() {
            let mut body = self.body;
            tokio::spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}
