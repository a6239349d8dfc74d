//! JSON-RPC batches, which revisions up to 2025-03-26 allow.

use std::future::ready;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};

use crate::inbound::frames::{ClientFrame, ClientReply, EdgeResponse};
use crate::inbound::peer::ClientContext;
use crate::protocol::{Era, InvalidMessageError, Raw, Revision};

/// Gives each message to `receive`, as if it had come alone, and joins the replies into one array.
pub fn batch(
    peer: &ClientContext,
    messages: &[Bytes],
    receive: impl Fn(&Bytes) -> EdgeResponse,
) -> EdgeResponse {
    let is_modern = peer
        .version_header()
        .is_some_and(|version| Revision::legacy(version).is_none());
    if is_modern || !peer.legacy_revision().has_batches() {
        let why = "revisions after 2025-03-26 have no batches";
        return peer.refuse_invalid(InvalidMessageError::new(None, why));
    } else if peer.session.is_invalid() {
        return ClientReply::session_not_found(&Raw::NULL).into();
    }
    let all = stream::select_all(messages.iter().filter_map(|one| receive(one).into_frames()));
    if all.is_empty() {
        return EdgeResponse::Accepted;
    }
    // The replies go out together, once the last is in.
    let mut replies = Vec::new();
    let all_then_end = all.map(Some).chain(stream::iter([None]));
    let frames = all_then_end.filter_map(move |frame| {
        ready(match frame {
            Some(ClientFrame::Reply(reply)) => {
                replies.push(reply);
                None
            }
            None if !replies.is_empty() => {
                Some(ClientFrame::Reply(ClientReply::batch(replies.drain(..))))
            }
            other => other,
        })
    });
    EdgeResponse::Streamed(frames.boxed(), Era::Legacy, None)
}
