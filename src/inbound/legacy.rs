//! Requests of the legacy era: the handshake, the session's own methods, and calls.

mod batch;
mod call_stream;
mod sessions;
mod streams;

pub use batch::batch;
pub use streams::SessionClient;

use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use http::StatusCode;

use super::cancel::RunningRequests;
use super::frames::{ClientFrame, ClientReply, EdgeResponse};
use super::peer::{ClientContext, PeerSession, strip_per_hop_meta};
use super::pending_inputs::PendingInputs;
use super::session::Session;
use crate::gateway::{Call, Failure, Subscriptions};
use crate::identity::SessionId;
use crate::notifications::{ClientPreferences, TaskProgressTarget};
use crate::outbound::Topic;
use crate::overload;
use crate::protocol::{ClientCapabilities, Era, Level, Method, Object, Raw, Request, RpcError};
use crate::state::{Space, Store};
use call_stream::LegacyCallStream;
use sessions::{DEFAULT_LEVEL, SessionState, Sessions};
use streams::SessionStreams;

/// The state of legacy clients, which lasts through reloads.
pub struct LegacyEdge {
    pub sessions: Arc<Sessions>,
    pub streams: Arc<SessionStreams>,
    pub pending_inputs: Arc<PendingInputs>,
    requests: Arc<RunningRequests>,
}

impl LegacyEdge {
    /// Loads the stored sessions and, if replicas share the store, keeps following their changes.
    pub async fn new(store: &Store, requests: Arc<RunningRequests>) -> Arc<LegacyEdge> {
        let sessions = Arc::new(Sessions::load(store.clone()).await);
        let edge = Arc::new(LegacyEdge {
            streams: Arc::new(SessionStreams::new(sessions.clone())),
            sessions,
            pending_inputs: Arc::default(),
            requests,
        });
        if store.is_shared() {
            tokio::spawn(edge.clone().follow_store(store.clone()));
        }
        edge
    }

    /// Ends a session's stream and its running requests.
    pub fn end_session(&self, session: SessionId) {
        self.streams.end(session);
        self.requests.cancel_all(session);
    }

    /// Handles one request from a legacy client.
    pub fn request(
        self: &Arc<Self>,
        peer: &ClientContext,
        request: Request,
        meta: Object,
    ) -> EdgeResponse {
        use Method::*;
        let (id, method) = (&request.id, request.method);
        match method {
            Initialize => {
                let mut peer = peer.clone();
                peer.session = PeerSession::Valid(Session::negotiate(&request.params));
                self.call(&peer, request, meta)
            }
            Ping => ClientReply::ok(id, Object::new()).into(),
            SetLevel | Subscribe | Unsubscribe => self.clone().change_session(peer, request),
            CallTool | GetPrompt | ReadResource | Complete | ListTools | ListPrompts
            | ListResources | ListTemplates | GetTask | TaskResult | CancelTask | ListTasks => {
                self.call(peer, request, meta)
            }
            _ => peer.refuse(method, StatusCode::OK, id, &request.method_not_found()),
        }
    }

    /// Starts a call in the pipeline.
    fn call(&self, peer: &ClientContext, request: Request, mut meta: Object) -> EdgeResponse {
        let (id, method, mut params) = (request.id, request.method, request.params);
        // The gateway fills these in for a modern server, and they are not a legacy client's to forge.
        params.remove("requestState");
        params.remove("inputResponses");
        let (session, progress_token) = (peer.session(), strip_per_hop_meta(&mut meta));
        let mut preferences = ClientPreferences {
            session_id: peer.session_id().or(peer.connection),
            capabilities: session.map(|one| one.capabilities).unwrap_or_default(),
            ..ClientPreferences::default()
        };
        if peer.can_stream {
            let chosen = session.and_then(|session| self.sessions.log_level(session.id));
            preferences.log_level = chosen.or(Some(DEFAULT_LEVEL));
            preferences.is_log_level_explicit = chosen.is_some();
            preferences.progress = progress_token.is_some();
        } else {
            preferences.capabilities = preferences.capabilities & ClientCapabilities::APPS;
        }

        let caller = peer.audited_caller(Era::Legacy, &id, &Object::new());
        let mut call = Call::new(caller, method, params, preferences);
        call.meta = meta;
        if let (Some(_), Some(_), Some(token)) = (call.params.get("task"), session, &progress_token)
        {
            let _ = call.channel.task_progress.set(TaskProgressTarget {
                session: call.caller.principal.clone(),
                progress_token: token.clone(),
            });
        }
        let pending_inputs = self.pending_inputs.clone();
        let stream = LegacyCallStream::start(pending_inputs, peer, call, &id, progress_token);
        let scope = peer.connection.or(peer.session_id());
        let opened = session.filter(|_| method == Method::Initialize);
        EdgeResponse::Streamed(self.requests.track(scope, &id, stream), Era::Legacy, opened)
    }

    /// Handles `logging/setLevel`, `resources/subscribe` and `resources/unsubscribe`.
    fn change_session(self: Arc<Self>, peer: &ClientContext, request: Request) -> EdgeResponse {
        let (id, method, params) = (request.id, request.method, request.params);
        let client = SessionClient::of(peer, &id);
        let memory = overload::admit(&peer.identity.user);
        let reply = async move {
            let changed = match (&memory, method) {
                (Err(why), _) => Err(RpcError::not_run(why).into()),
                (_, Method::SetLevel) => self.set_level(client, &params).await,
                _ => self.change_subscription(client, method, &params).await,
            };
            ClientFrame::Reply(match changed {
                Ok(()) => ClientReply::ok(&id, Object::new()),
                Err(failure) => ClientReply::failure(&id, method, Era::Legacy, failure),
            })
        };
        EdgeResponse::Streamed(reply.into_stream().boxed(), Era::Legacy, None)
    }

    async fn set_level(
        &self,
        client: Option<SessionClient>,
        params: &Object,
    ) -> Result<(), Failure> {
        let log_level = params.get("level").and_then(Raw::parse::<Level>);
        if log_level.is_none() {
            return Err(Failure::invalid_params(
                "Invalid params: `level` is not a log level",
            ));
        }
        // Clients that drop their session id set a level all the same, and fail if that is refused.
        let Some(client) = client else {
            return Ok(());
        };
        let (session, caller) = (client.session.id, &client.caller);
        let set = |state: &mut SessionState| state.log_level = log_level;
        self.sessions
            .change(&caller.principal.user, session, set)
            .await;
        if let Some(subscriptions) = self.streams.existing(session) {
            subscriptions.set_log_level(log_level);
        }
        let preferences = ClientPreferences {
            log_level,
            is_log_level_explicit: true,
            ..ClientPreferences::default()
        };
        let servers = client.gateway.servers().at(caller.endpoint);
        join_all(servers.map(|server| server.set_log_level(&caller.principal, preferences))).await;
        Ok(())
    }

    async fn change_subscription(
        &self,
        client: Option<SessionClient>,
        method: Method,
        params: &Object,
    ) -> Result<(), Failure> {
        let uri = params
            .string("uri")
            .ok_or_else(|| RpcError::invalid_params("Invalid params: `uri` must be a string"))?;
        let client = client.ok_or_else(|| {
            RpcError::invalid_request("Subscriptions need the session that `initialize` opens")
        })?;
        let (session, topic) = (client.session.id, Topic::Resource(uri.to_string()));
        let user = &client.caller.principal.user;
        if method == Method::Subscribe {
            // The stream counts only the subscriptions in force, and stored ones may not be.
            if !self.sessions.has_room_for(session, &uri) {
                return Err(Subscriptions::too_many().into());
            }
            self.streams
                .subscriptions(&client)?
                .subscribe(topic)
                .await?;
            let add = |state: &mut SessionState| _ = state.subscriptions.insert(uri.to_string());
            self.sessions.change(user, session, add).await;
        } else {
            let remove = |state: &mut SessionState| _ = state.subscriptions.remove(&*uri);
            self.sessions.change(user, session, remove).await;
            if let Some(subscriptions) = self.streams.existing(session) {
                subscriptions.unsubscribe(&topic);
            }
        }
        Ok(())
    }

    /// Applies the changes that sessions make on other replicas, for the life of the process.
    async fn follow_store(self: Arc<Self>, store: Store) {
        let mut changes = store.changes(Space::Sessions);
        loop {
            let key = changes.next_key().await;
            for change in self.sessions.sync_with_store(key).await {
                if change.now.is_ended {
                    self.end_session(change.id);
                } else {
                    self.streams.apply(change);
                }
            }
        }
    }
}
