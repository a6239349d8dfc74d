//! The sender of a message, as a transport knows it.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use secrecy::SecretSlice;

use super::frames::{ClientReply, EdgeResponse};
use super::session::Session;
use crate::auth::bearer;
use crate::catalog::EndpointId;
use crate::gateway::{Caller, Gateway, RequestInfo};
use crate::identity::{Identity, SessionId};
use crate::protocol::{
    ClientName, Era, InvalidMessageError, Message, Method, Object, Raw, Revision, RpcError,
    headers, meta,
};
use crate::telemetry::traces;

/// What a transport knows about a message's sender.
#[derive(Clone)]
pub struct ClientContext<'a> {
    /// The gateway that serves the message, and to whose layout `endpoint` refers.
    pub gateway: &'a Arc<Gateway>,
    pub identity: Arc<Identity>,
    pub endpoint: EndpointId,
    /// The HTTP request's headers, or `None` on stdio.
    pub headers: Option<&'a HeaderMap>,
    pub session: PeerSession,
    /// Set on stdio, where request ids are scoped to the connection in either era.
    pub connection: Option<SessionId>,
    /// Whether anything can be sent before the reply.
    pub can_stream: bool,
}

/// The legacy session that a message presented.
#[derive(Clone, Copy, derive_more::IsVariant)]
pub enum PeerSession {
    Absent,
    Valid(Session),
    /// Ended, expired, altered or another user's.
    Invalid,
}

impl ClientContext<'_> {
    pub fn session(&self) -> Option<Session> {
        match self.session {
            PeerSession::Valid(session) => Some(session),
            _ => None,
        }
    }

    pub fn session_id(&self) -> Option<SessionId> {
        Some(self.session()?.id)
    }

    pub fn caller(&self, era: Era) -> Caller {
        let session = self.session_id().filter(|_| era == Era::Legacy);
        Caller::new(self.identity.clone(), session, self.endpoint, era)
    }

    /// Answers with an error, and counts a request that never reached the pipeline.
    pub fn refuse(
        &self,
        method: Method,
        status: StatusCode,
        id: &Raw,
        error: &RpcError,
    ) -> EdgeResponse {
        self.gateway.sinks.record_refusal(method);
        ClientReply::error(status, id, error).into()
    }

    /// Refuses a message that is not valid JSON-RPC.
    pub fn refuse_invalid(&self, invalid: InvalidMessageError) -> EdgeResponse {
        let InvalidMessageError { id, error } = invalid;
        self.refuse(Method::Unknown, StatusCode::BAD_REQUEST, &id, &error)
    }

    /// A copy of the bearer token, for streams that outlast the request.
    pub fn bearer_token(&self) -> Option<SecretSlice<u8>> {
        Some(bearer(self.headers?)?.to_vec().into())
    }

    pub fn version_header(&self) -> Option<&[u8]> {
        let version = self.headers?.get(headers::PROTOCOL_VERSION)?;
        Some(version.as_bytes().trim_ascii())
    }

    /// A message is modern if its `_meta` or its header names a revision that is not a legacy one.
    pub fn era(&self, message: &Message, meta: &Object) -> Era {
        let in_meta = meta
            .get(meta::PROTOCOL_VERSION)
            .map(|version| version.string().and_then(|text| Revision::legacy(&*text)));
        let in_header = self
            .version_header()
            .filter(|_| !is_initialize(message))
            .map(Revision::legacy);
        if in_meta == Some(None) || in_header == Some(None) {
            Era::Modern
        } else {
            Era::Legacy
        }
    }

    /// Whether a message needs its session, and that is invalid.
    pub fn has_lost_session(&self, message: &Message, era: Era) -> bool {
        self.session.is_invalid() && era == Era::Legacy && !is_initialize(message)
    }

    /// The revision of a legacy client: its session's or, for clients that keep no session, its
    /// header's.
    pub fn legacy_revision(&self) -> Revision {
        let in_header = || self.version_header().and_then(Revision::legacy);
        self.session()
            .map(|session| session.revision)
            .or_else(in_header)
            .unwrap_or(Revision::V2025_03_26)
    }

    /// The caller, with the details that only the audit and traces need, if either is on.
    pub fn audited_caller(&self, era: Era, id: &Raw, meta: &Object) -> Caller {
        let mut caller = self.caller(era);
        let is_audited = self.gateway.audit.is_some();
        if is_audited {
            let client = meta
                .object(meta::CLIENT_INFO)
                .map(|info| ClientName::read(&info))
                .or(self.session().map(|session| session.client));
            let mask = &self.gateway.mask;
            caller.client = client.map(|client| mask.apply_configured(client.as_str()).into());
        }
        if is_audited || traces::tracer().is_some() {
            let revision = match era {
                Era::Legacy => self.legacy_revision(),
                Era::Modern => Revision::MODERN,
            };
            caller.request_info = Some(Arc::new(RequestInfo::new(id, revision, self.headers)));
        }
        caller
    }
}

fn is_initialize(message: &Message) -> bool {
    matches!(message, Message::Request(request) if request.method == Method::Initialize)
}

/// Removes the keys that describe only the client's hop from `_meta`, and returns the progress
/// token.
pub fn strip_per_hop_meta(meta: &mut Object) -> Option<Raw> {
    let token = meta.get_non_null(meta::PROGRESS_TOKEN).cloned();
    let is_per_hop = |key: &[u8]| meta::PER_HOP.iter().any(|name| name.as_bytes() == key);
    meta.retain(|key| !is_per_hop(key.as_bytes()));
    token
}
