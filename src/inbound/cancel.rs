//! The running requests that `notifications/cancelled` can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{AbortHandle, Stream, StreamExt, abortable};
use parking_lot::Mutex;

use super::frames::{ClientFrame, ClientFrames};
use crate::identity::SessionId;
use crate::protocol::Raw;

/// A session, a request id, and a serial number, since some clients use one id for all.
type RequestKey = ([u8; 16], Bytes, u64);

/// How many locks the sessions are spread over, so that calls of different sessions rarely meet.
const SHARDS: usize = 64;

/// The abort handles of running requests, by session and request id.
pub struct RunningRequests([Arc<Shard>; SHARDS]);

/// Aligned so that no two shards, or their reference counts, share a cache line.
#[derive(Default, derive_more::Deref)]
#[repr(align(128))]
struct Shard(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    serial: u64,
    running: BTreeMap<RequestKey, AbortHandle>,
}

impl Default for RunningRequests {
    fn default() -> RunningRequests {
        RunningRequests(std::array::from_fn(|_| Arc::default()))
    }
}

impl RunningRequests {
    /// Makes a request cancellable while the returned stream lives. Without a session nothing is
    /// registered, since one client's ids cannot be told from another's.
    pub fn track(
        &self,
        session: Option<SessionId>,
        id: &Raw,
        frames: impl Stream<Item = ClientFrame> + Send + 'static,
    ) -> ClientFrames {
        let Some(session) = session else {
            return frames.boxed();
        };
        let (frames, handle) = abortable(frames);
        let shard = self.shard(session);
        let Registry { serial, running } = &mut *shard.lock();
        *serial += 1;
        let key = key(session, id, *serial);
        running.insert(key.clone(), handle);
        let registered = scopeguard::guard((shard.clone(), key), |(shard, key)| {
            drop(shard.lock().running.remove(&key))
        });
        // The closure owns the registration, which therefore ends with the stream.
        frames.inspect(move |_| _ = &registered).boxed()
    }

    pub fn cancel_all(&self, session: SessionId) {
        let first = key(session, &Raw::literal(""), 0);
        let running = &self.shard(session).lock().running;
        running
            .range(&first..)
            .take_while(|(key, _)| key.0 == first.0)
            .for_each(|(_, request)| request.abort());
    }

    /// The number of the session's running requests with this id.
    pub fn count(&self, session: SessionId, id: &Raw) -> usize {
        let named = key(session, id, 0)..=key(session, id, u64::MAX);
        self.shard(session).lock().running.range(named).count()
    }

    /// Cancels the request with this id, unless several requests have it.
    pub fn cancel(&self, session: SessionId, id: &Raw) {
        let running = &self.shard(session).lock().running;
        let mut named = running.range(key(session, id, 0)..=key(session, id, u64::MAX));
        if let (Some((_, request)), None) = (named.next(), named.next()) {
            request.abort();
        }
    }

    /// The gateway makes session ids at random, so no client can choose its shard.
    fn shard(&self, session: SessionId) -> &Arc<Shard> {
        &self.0[usize::from(session.0[0]) % SHARDS]
    }
}

fn key(session: SessionId, id: &Raw, serial: u64) -> RequestKey {
    (session.0, id.bytes().cloned().unwrap_or_default(), serial)
}
