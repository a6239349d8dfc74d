//! What the edge gives a transport to send.

use std::io;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::{Response, StatusCode};

use super::pending_inputs::DeliveryGuard;
use super::session::Session;
use crate::gateway::Failure;
use crate::http_server::response::with_content_type;
use crate::http_server::{ResponseBody, chunks};
use crate::protocol::headers::JSON;
use crate::protocol::{Era, Method, Object, Raw, ResultType, Rope, RpcError, meta, write};

/// The error code that the official SDKs use for a lost session.
const SESSION_NOT_FOUND: i64 = -32001;

/// What the edge makes of one message or batch.
#[derive(derive_more::From)]
pub enum EdgeResponse {
    /// The message needs no reply.
    Accepted,
    #[from]
    Immediate(ClientReply),
    /// The request, from a client of this era, is still running. Its frames end with the reply, or
    /// without one if it is cancelled. The session is the one that it opens.
    Streamed(ClientFrames, Era, Option<Session>),
}

pub type ClientFrames = BoxStream<'static, ClientFrame>;

/// One JSON-RPC message to a client.
pub enum ClientFrame {
    Notification(Rope),
    InputRequest(Rope, DeliveryGuard),
    Reply(ClientReply),
}

/// A JSON-RPC response, with the HTTP status that it gets if it is sent as plain JSON.
#[derive(Default)]
pub struct ClientReply {
    pub status: StatusCode,
    pub message: Rope,
}

impl EdgeResponse {
    /// Everything that is to be sent, if anything is.
    pub fn into_frames(self) -> Option<ClientFrames> {
        match self {
            EdgeResponse::Accepted => None,
            EdgeResponse::Immediate(reply) => {
                Some(stream::iter([ClientFrame::Reply(reply)]).boxed())
            }
            EdgeResponse::Streamed(frames, ..) => Some(frames),
        }
    }
}

impl ClientReply {
    pub fn ok(id: &Raw, result: Object) -> ClientReply {
        let (status, message) = (StatusCode::OK, write::response(id, &Ok(result)));
        ClientReply { status, message }
    }

    /// The reply to a request that has failed.
    pub fn failure(id: &Raw, method: Method, era: Era, failure: Failure) -> ClientReply {
        let (status, mut outcome) = failure.into_answer(method, era);
        if era == Era::Modern {
            outcome = outcome.map(complete);
        }
        let message = write::response(id, &outcome);
        ClientReply { status, message }
    }

    pub fn error(status: StatusCode, id: &Raw, error: &RpcError) -> ClientReply {
        let message = write::error(id, error);
        ClientReply { status, message }
    }

    pub fn session_not_found(id: &Raw) -> ClientReply {
        let message = "Session not found: send `initialize` again";
        let error = RpcError::new(SESSION_NOT_FOUND, message);
        ClientReply::error(StatusCode::NOT_FOUND, id, &error)
    }

    /// The replies to a batch, as one array.
    pub fn batch(replies: impl IntoIterator<Item = ClientReply>) -> ClientReply {
        let (status, mut message) = (StatusCode::OK, Rope::default());
        for (index, reply) in replies.into_iter().enumerate() {
            message.text(if index == 0 { "[" } else { "," });
            message.append(reply.message);
        }
        message.text("]");
        ClientReply { status, message }
    }

    /// The reply as a plain JSON response.
    pub fn into_response(self) -> Response<ResponseBody> {
        with_content_type(self.status, JSON, self.message.into())
    }
}

impl ClientFrame {
    pub fn notification(method: Method, params: &Object) -> ClientFrame {
        ClientFrame::Notification(write::notification(method, params))
    }

    /// The frame as a server-sent event.
    pub fn into_event(self) -> impl Stream<Item = io::Result<Bytes>> + Send {
        self.into_line("event: message\ndata: ", "\n\n")
    }

    /// The frame's bytes on one line, between `before` and `after`.
    pub fn into_line(
        self,
        before: &'static str,
        after: &'static str,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send {
        let message = match self {
            ClientFrame::Notification(message)
            | ClientFrame::Reply(ClientReply { message, .. }) => message,
            ClientFrame::InputRequest(message, guard) => {
                guard.mark_delivered();
                message
            }
        };
        let fixed = |text: &'static str| {
            stream::iter((!text.is_empty()).then(|| Ok(Bytes::from_static(text.as_bytes()))))
        };
        let line = chunks(message).map(|chunk| chunk.map(write::on_one_line));
        fixed(before).chain(line).chain(fixed(after))
    }
}

/// Adds the members that the modern revision requires of every complete result.
pub fn complete(result: Object) -> Object {
    let mut result = result.with(ResultType::MEMBER, ResultType::COMPLETE);
    meta::set_server_info(&mut result);
    result
}
