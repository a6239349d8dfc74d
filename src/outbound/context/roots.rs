//! The roots of a legacy instance. A server keeps them for all later calls, so an instance that uses
//! them serves one client, and its user's other clients get instances of their own.
//!
//! A server that asks on a call's own HTTP response is taken to ask for that call. In case it keeps
//! them all the same, it is told that they have changed before another client's call.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::time::{sleep, timeout};

use crate::identity::SessionId;
use crate::notifications::CallChannel;
use crate::outbound::error::UpstreamError;
use crate::protocol::{ClientCapabilities, Method, Object};
use crate::state::digest;

/// How long a client has to give its roots.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it may take to notify the server that the roots have changed.
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the server then has to ask for them.
const REQUEST_WAIT: Duration = Duration::from_millis(500);
/// The time given to a server to apply new roots. It does so in the background, and does not say
/// when it has.
const APPLY_WAIT: Duration = Duration::from_millis(100);

/// A client's answer to `roots/list`.
#[derive(Clone, PartialEq)]
pub struct ClientRoots {
    /// The client's session. Clients that have none are told apart by their roots alone.
    pub client: SessionId,
    list: Option<Object>,
}

/// The roots that an instance has, and what its server knows of them.
#[derive(Default)]
pub struct InstanceRoots {
    state: watch::Sender<RootsRecord>,
    /// Held while the server is being given roots, so that no call overtakes them.
    updating: Arc<Mutex<()>>,
}

#[derive(Default)]
struct RootsRecord {
    held: Option<ClientRoots>,
    /// Whether their client has since said that they changed.
    has_changed: bool,
    server: RootsState,
    /// The client that last gave its roots for one call, if any has since the server was told.
    given_for_call: Option<Option<SessionId>>,
    /// Whether the server was then told of a change, and did not ask again.
    asks_only_in_calls: bool,
}

/// What the server knows of the instance's roots.
#[derive(Clone, Copy, Default, PartialEq)]
enum RootsState {
    #[default]
    NeverAsked,
    /// It has asked, and does not have the present roots.
    Outdated,
    /// It has been told to ask again.
    Notified,
    Current,
}

impl ClientRoots {
    /// Asks the client of a call for its roots. One that cannot or will not say has none.
    pub async fn request(
        channel: &CallChannel,
        server: &Arc<str>,
    ) -> Result<ClientRoots, UpstreamError> {
        let can_say = (channel.preferences.capabilities).has(ClientCapabilities::ROOTS);
        if can_say && channel.roots.get().is_none() {
            let answered =
                channel.request_input(server.clone(), Method::ListRoots, Object::new(), false);
            let Ok(Ok(answer)) = timeout(ANSWER_TIMEOUT, answered).await else {
                let cause = "it needs the client's roots, and none came";
                return Err(UpstreamError::not_sent(cause));
            };
            if let Ok(list) = answer {
                let _ = channel.roots.set(list);
            }
        }
        Ok(ClientRoots::new(channel, channel.roots.get().cloned()))
    }

    fn new(channel: &CallChannel, list: Option<Object>) -> ClientRoots {
        let session = channel.preferences.session_id.filter(|_| list.is_some());
        let client = session.unwrap_or_else(|| {
            let digest = digest(list.as_ref().and_then(|list| list.get("roots")?.bytes()));
            SessionId(std::array::from_fn(|index| digest[index]))
        });
        ClientRoots { client, list }
    }
}

impl InstanceRoots {
    /// Whether the server has ever asked for roots outside a call's own response.
    pub fn are_used(&self) -> bool {
        self.state.borrow().server != RootsState::NeverAsked
    }

    /// The roots that this session gave, unless they have changed since.
    pub fn of_session(&self, session: Option<SessionId>) -> Option<ClientRoots> {
        let state = self.state.borrow();
        let held = state.held.clone();
        held.filter(|held| Some(held.client) == session && !state.has_changed)
    }

    /// Notes a session's `roots/list_changed`.
    pub fn note_change(&self, session: Option<SessionId>) {
        self.state.send_modify(|state| {
            state.has_changed |= state.held.as_ref().map(|held| held.client) == session;
            if state.server == RootsState::NeverAsked {
                state.server = RootsState::Outdated;
            }
        });
    }

    /// Returns the answer to the server's `roots/list`, or `None` if a client must be asked.
    pub fn give(&self) -> Option<Object> {
        let mut given = None;
        self.state.send_modify(|state| {
            let held = state.held.as_ref().filter(|_| !state.has_changed);
            given = held.and_then(|held| held.list.clone());
            state.server = match given {
                Some(_) => RootsState::Current,
                None => RootsState::Outdated,
            };
        });
        given
    }

    /// Like `give`, for a `roots/list` that is known to come from this call.
    pub fn give_from(&self, channel: &CallChannel) -> Option<Object> {
        let is_held = channel.roots.get().is_some()
            || self.of_session(channel.preferences.session_id).is_some();
        self.are_used().then(|| self.give())?.filter(|_| is_held)
    }

    /// Keeps calls from the instance until the guard is dropped, while the server's own `roots/list`
    /// is with a client.
    pub fn await_answer(&self) -> Option<OwnedMutexGuard<()>> {
        self.updating.clone().try_lock_owned().ok()
    }

    /// Notes a client's answer to the server's own `roots/list`.
    pub fn note_given(&self, channel: &CallChannel, list: &Object) {
        let _ = channel.roots.set(list.clone());
        self.state.send_modify(|state| {
            if state.server == RootsState::NeverAsked {
                state.given_for_call = Some(channel.preferences.session_id);
            } else {
                state.held = Some(ClientRoots::new(channel, Some(list.clone())));
                (state.has_changed, state.server) = (false, RootsState::Current);
            }
        });
    }

    /// Has the server drop roots that it was given for a call which may have been another client's.
    /// `notify` sends `roots/list_changed`, and is awaited only if that is needed.
    pub async fn clear_if_another_clients(
        &self,
        channel: &CallChannel,
        notify: impl Future<Output = Result<(), UpstreamError>>,
    ) {
        let client = channel.preferences.session_id;
        let is_anothers = |given: &mut Option<SessionId>| given.is_none() || *given != client;
        let mut given = None;
        self.state.send_if_modified(|state| {
            given = state.given_for_call.take_if(is_anothers);
            false
        });
        if given.is_none() || self.are_used() {
            return;
        }
        let mut state = self.state.subscribe();
        let _ = timeout(NOTIFY_TIMEOUT, notify).await;
        let is_settled = |state: &RootsRecord| {
            state.server != RootsState::NeverAsked || state.asks_only_in_calls
        };
        let settled = state.wait_for(is_settled);
        if timeout(REQUEST_WAIT, settled).await.is_err() {
            self.state
                .send_modify(|state| state.asks_only_in_calls = true);
        }
    }

    /// Makes these the instance's roots. If the server's are outdated, awaits `notify` and waits
    /// for the server to ask, since the call might otherwise be over first. Returns false, and does
    /// nothing, if the instance has another client's roots.
    pub async fn try_set(
        &self,
        roots: &ClientRoots,
        is_for_one_client: bool,
        notify: impl Future<Output = Result<(), UpstreamError>>,
    ) -> Result<bool, UpstreamError> {
        let busy = |_| UpstreamError::not_sent("it is waiting for another client's roots");
        let updating = timeout(ANSWER_TIMEOUT, self.updating.lock());
        let _updating = updating.await.map_err(busy)?;

        let (mut is_held, mut must_notify) = (false, false);
        self.state.send_modify(|state| {
            let held = state.held.as_ref();
            is_held = is_for_one_client || held.is_none_or(|held| held.client == roots.client);
            if !is_held {
                return;
            }
            let is_outdated = state.server == RootsState::Outdated
                || state.server != RootsState::NeverAsked && held != Some(roots);
            must_notify = is_outdated && roots.list.is_some();
            (state.held, state.has_changed) = (Some(roots.clone()), false);
            if must_notify {
                state.server = RootsState::Outdated;
            }
        });
        if must_notify {
            self.notify_server(notify).await;
        }
        Ok(is_held)
    }

    async fn notify_server(&self, notify: impl Future<Output = Result<(), UpstreamError>>) {
        let mut state = self.state.subscribe();
        // If the notification is lost then so is the link, as the call itself will find.
        let notified = timeout(NOTIFY_TIMEOUT, notify).await;
        let asked = state.wait_for(|state| state.server == RootsState::Current);
        if timeout(REQUEST_WAIT, asked).await.is_ok() {
            sleep(APPLY_WAIT).await;
        } else if matches!(notified, Ok(Ok(()))) {
            // A server that takes no notice is not waited for at each call.
            self.state
                .send_modify(|state| state.server = RootsState::Notified);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    fn roots_of(client: u8) -> ClientRoots {
        ClientRoots {
            client: SessionId(std::array::from_fn(|_| client)),
            list: Some(Object::new()),
        }
    }

    /// Whether the instance took the client's roots, and how long that kept the call waiting.
    async fn hold(roots: &InstanceRoots, client: u8, server_asks: bool) -> (bool, Duration) {
        let began = Instant::now();
        let notify = async {
            if server_asks {
                assert!(roots.give().is_some());
            }
            Ok(())
        };
        let is_held = roots
            .try_set(&roots_of(client), false, notify)
            .await
            .unwrap();
        (is_held, began.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_waits_once_for_the_server_to_take_its_roots() {
        for (server_asks, wait) in [(true, APPLY_WAIT), (false, REQUEST_WAIT)] {
            let roots = InstanceRoots::default();
            assert!(roots.give().is_none());
            assert_eq!(hold(&roots, 1, server_asks).await, (true, wait));
            assert_eq!(hold(&roots, 1, server_asks).await, (true, Duration::ZERO));
            assert_eq!(hold(&roots, 2, server_asks).await, (false, Duration::ZERO));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn no_call_overtakes_a_roots_request_that_is_with_a_client() {
        let (roots, began) = (InstanceRoots::default(), Instant::now());
        let _asking = roots.await_answer();
        let held = roots.try_set(&roots_of(1), false, async { Ok(()) }).await;
        assert!(held.is_err());
        assert_eq!(began.elapsed(), ANSWER_TIMEOUT);
    }
}
