//! The notification streams of legacy sessions (the GET stream, on HTTP). A session's subscriptions
//! hold while its stream is open and for a little longer, so that a client that vanishes keeps no
//! server running.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use secrecy::SecretSlice;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::sessions::{DEFAULT_LEVEL, SessionChange, Sessions};
use crate::gateway::{Caller, Gateway, Subscriptions};
use crate::identity::SessionId;
use crate::inbound::frames::{ClientFrame, ClientFrames};
use crate::inbound::peer::ClientContext;
use crate::inbound::session::Session;
use crate::outbound::Topic;
use crate::overload::Reservation;
use crate::protocol::{Era, Method, Object, Raw, RpcError};

/// How long notifications are kept for a stream that may come back.
const LINGER: Duration = Duration::from_secs(60);
const RESTORE_RETRY_DELAY: Duration = Duration::from_secs(10);

/// The notifications that every stream receives, without a subscription.
const NOTIFICATIONS: [Method; 7] = [
    Method::Progress,
    Method::ToolsChanged,
    Method::PromptsChanged,
    Method::ResourcesChanged,
    Method::Log,
    Method::ElicitationComplete,
    Method::TaskStatus,
];

/// What subscriptions need to know of a client that has a session.
pub struct SessionClient {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub session: Session,
    credential: Option<SecretSlice<u8>>,
}

impl SessionClient {
    /// Returns `None` if the peer has no session. `id` is that of its request.
    pub fn of(peer: &ClientContext, id: &Raw) -> Option<SessionClient> {
        Some(SessionClient {
            session: peer.session()?,
            gateway: peer.gateway.clone(),
            caller: peer.audited_caller(Era::Legacy, id, &Object::new()),
            credential: peer.bearer_token(),
        })
    }
}

/// The subscriptions of each session that has an open stream, or recently had one.
pub struct SessionStreams {
    sessions: Arc<Sessions>,
    entries: Mutex<HashMap<SessionId, SessionStream>>,
}

struct SessionStream {
    subscriptions: Arc<Subscriptions>,
    /// Ends the open stream, if there is one.
    stream: Option<CancellationToken>,
    last_used: Instant,
    /// Held while there is no stream, since nothing else then counts this entry for its user.
    memory: Option<Reservation>,
}

impl SessionStream {
    fn reserve_if_detached(&mut self) -> Result<(), RpcError> {
        if self.stream.is_none() && self.memory.is_none() {
            self.memory = Some(self.subscriptions.reserve_without_stream()?);
        }
        Ok(())
    }
}

impl SessionStreams {
    pub fn new(sessions: Arc<Sessions>) -> SessionStreams {
        SessionStreams {
            sessions,
            entries: Mutex::default(),
        }
    }

    pub fn existing(&self, session: SessionId) -> Option<Arc<Subscriptions>> {
        Some(self.entries.lock().get(&session)?.subscriptions.clone())
    }

    pub fn end(&self, session: SessionId) {
        let entry = self.entries.lock().remove(&session);
        if let Some(stream) = entry.and_then(|entry| entry.stream) {
            stream.cancel();
        }
    }

    pub fn sweep(&self) {
        self.entries
            .lock()
            .retain(|_, entry| entry.stream.is_some() || entry.last_used.elapsed() < LINGER);
    }

    /// Applies what a session has changed on another replica.
    pub fn apply(&self, SessionChange { id, before, now }: SessionChange) {
        let Some(subscriptions) = self.existing(id) else {
            return;
        };
        subscriptions.set_log_level(now.log_level.or(Some(DEFAULT_LEVEL)));
        for uri in before.subscriptions.difference(&now.subscriptions) {
            subscriptions.unsubscribe(&Topic::Resource(uri.clone()));
        }
        if !now.subscriptions.is_subset(&before.subscriptions) {
            self.spawn_restore(id, &subscriptions);
        }
    }

    fn spawn_restore(&self, session: SessionId, subscriptions: &Arc<Subscriptions>) {
        let sessions = self.sessions.clone();
        tokio::spawn(restore(sessions, session, Arc::downgrade(subscriptions)));
    }

    fn detach(&self, session: SessionId, stream: &CancellationToken) {
        let mut all = self.entries.lock();
        if let Some(entry) = all.get_mut(&session)
            && entry.stream.take_if(|current| current == stream).is_some()
        {
            entry.last_used = Instant::now();
            if entry.reserve_if_detached().is_err() {
                all.remove(&session);
            }
        }
    }

    /// Returns the session's subscriptions, unless it has no stream and its user has no room.
    pub fn subscriptions(&self, client: &SessionClient) -> Result<Arc<Subscriptions>, RpcError> {
        let mut entry = self.entry(client);
        let (reserved, subscriptions) = (entry.reserve_if_detached(), entry.subscriptions.clone());
        drop(entry);
        reserved.inspect_err(|_| self.end(client.session.id))?;
        Ok(subscriptions)
    }

    /// Locks the session's entry, creating it from its stored state if need be.
    fn entry(&self, client: &SessionClient) -> MappedMutexGuard<'_, SessionStream> {
        let (session, caller) = (client.session.id, &client.caller);
        let is_outdated = |entry: &SessionStream| !entry.subscriptions.is_valid_for(caller);
        if self.entries.lock().get(&session).is_some_and(is_outdated) {
            self.end(session);
        }
        let create = || {
            let (credential, methods) = (client.credential.clone(), NOTIFICATIONS.to_vec());
            let subscriptions =
                Subscriptions::start(&client.gateway, caller.clone(), credential, methods);
            subscriptions.catch_up(client.session.opened);
            let state = self.sessions.state(session);
            subscriptions.set_log_level(state.log_level.or(Some(DEFAULT_LEVEL)));
            if !state.subscriptions.is_empty() {
                self.spawn_restore(session, &subscriptions);
            }
            SessionStream {
                subscriptions,
                stream: None,
                last_used: Instant::now(),
                memory: None,
            }
        };
        let all = self.entries.lock();
        let mut entry = MutexGuard::map(all, |all| all.entry(session).or_insert_with(create));
        entry.last_used = Instant::now();
        entry
    }

    /// Opens the session's stream, and ends the previous one.
    pub fn open(self: &Arc<Self>, client: SessionClient) -> ClientFrames {
        let (session, open) = (client.session.id, client.gateway.draining.child_token());
        let mut entry = self.entry(&client);
        let subscriptions = entry.subscriptions.clone();
        entry.memory = None;
        // Each message goes out on one stream only, and the older one is likely dead.
        if let Some(older) = entry.stream.replace(open.clone()) {
            older.cancel();
        }
        drop(entry);
        subscriptions.set_credential(client.credential);
        let attached = scopeguard::guard((self.clone(), open), move |(streams, open)| {
            streams.detach(session, &open)
        });
        let frames = stream::unfold((subscriptions, attached), async |state| {
            let (subscriptions, attached) = &state;
            // A stream that has been replaced must not touch the mailbox again, which has one reader.
            let (method, params) = tokio::select! {
                biased;
                () = attached.1.cancelled() => return None,
                notification = subscriptions.next() => notification?,
            };
            Some((ClientFrame::notification(method, &params), state))
        });
        frames.boxed()
    }
}

/// Subscribes to a session's stored resources, and retries until all succeed or the stream is
/// gone.
async fn restore(sessions: Arc<Sessions>, session: SessionId, subscriptions: Weak<Subscriptions>) {
    while let Some(subscriptions) = subscriptions.upgrade() {
        let stored = sessions.state(session).subscriptions.into_iter();
        let missing = stored
            .map(Topic::Resource)
            .filter(|topic| !subscriptions.has(topic));
        let subscribe = async |topic: Topic| {
            let is_subscribed = subscriptions.subscribe(topic.clone()).await.is_ok();
            if is_subscribed {
                subscriptions.assume_updated(&topic);
            }
            is_subscribed
        };
        if !join_all(missing.map(subscribe)).await.contains(&false) {
            return;
        }
        drop(subscriptions);
        tokio::time::sleep(RESTORE_RETRY_DELAY).await;
    }
}
