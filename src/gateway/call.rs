//! A call and its caller, which know no transport.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};

use super::request_info::RequestInfo;
use crate::catalog::EndpointId;
use crate::config::RESERVED_NAME;
use crate::identity::{Identity, Principal, SessionId};
use crate::notifications::{CallChannel, ClientPreferences};
use crate::protocol::{Era, Method, Object, Outcome};

/// Who makes a call, and at which endpoint.
#[derive(Clone)]
pub struct Caller {
    pub principal: Principal,
    pub identity: Arc<Identity>,
    pub endpoint: EndpointId,
    /// Read it through `ClientProfile::of`.
    pub era: Era,
    /// The client's name, which is set only when auditing is on.
    pub client: Option<Arc<str>>,
    /// Set only when auditing or tracing is on.
    pub request_info: Option<Arc<RequestInfo>>,
}

impl Caller {
    /// A caller without the details that only the audit and traces need.
    pub fn new(
        identity: Arc<Identity>,
        session: Option<SessionId>,
        endpoint: EndpointId,
        era: Era,
    ) -> Caller {
        let user = identity.user.clone();
        Caller {
            principal: Principal { user, session },
            identity,
            endpoint,
            era,
            client: None,
            request_info: None,
        }
    }
}

/// What is passed on to a modern client for it to continue by itself. The gateway does the rest on
/// its behalf, as it does everything for a legacy client.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relay {
    /// Nothing is relayed, since inspectors must see every input request and result.
    Nothing,
    /// Only tasks are relayed. An approval or a limit counts one call, so its rounds stay within it.
    Tasks,
    /// The client also gets each `input_required` result, and repeats the call with its answers.
    RoundsAndTasks,
}

/// One request from a client, as the pipeline sees it.
#[derive(Clone)]
pub struct Call {
    pub caller: Caller,
    pub method: Method,
    /// The request's parameters, without `_meta`.
    pub params: Object,
    /// The client's `_meta`, without the keys that describe one hop.
    pub meta: Object,
    /// The `Mcp-Param-*` headers, if the client is required to send them.
    pub param_headers: Option<Vec<(HeaderName, HeaderValue)>>,
    /// Carries progress, log messages and input requests to the client.
    pub channel: Arc<CallChannel>,
    /// The most that may be relayed. Each stage that needs more of the call to stay in the gateway
    /// lowers it.
    pub relay: Relay,
    /// Set with the result, if the server was restarted or reconnected since the caller's last call.
    pub lost_state: bool,
}

impl Call {
    pub fn new(caller: Caller, method: Method, params: Object, client: ClientPreferences) -> Call {
        Call {
            caller,
            method,
            params,
            meta: Object::new(),
            param_headers: None,
            channel: CallChannel::new(client),
            relay: Relay::RoundsAndTasks,
            lost_state: false,
        }
    }

    /// A call whose client takes no notifications and answers no input requests.
    pub fn plain(caller: Caller, method: Method, params: Object) -> Call {
        Call::new(caller, method, params, ClientPreferences::default())
    }

    /// Sends the client an elicitation of the gateway's own. Returns `None` if no answer comes.
    pub async fn elicit(&self, params: Object, timeout: Duration) -> Option<Outcome> {
        let server = RESERVED_NAME.into();
        let answer = self
            .channel
            .request_input(server, Method::Elicit, params, false);
        tokio::time::timeout(timeout, answer).await.ok()?.ok()
    }
}
