//! Tool calls that have no MCP client, such as the admin API's test call.

use std::future::poll_fn;
use std::sync::Arc;

use crate::catalog::EndpointId;
use crate::gateway::{Call, CallEvent, CallStream, Caller, Gateway};
use crate::identity::Identity;
use crate::protocol::{Era, Method, Object, Outcome};

/// For a caller of this era, the gateway follows a server's rounds and tasks to the final result.
const ERA: Era = Era::Legacy;

/// A caller without a session. `client` is its name in the audit.
pub fn caller(identity: Arc<Identity>, endpoint: EndpointId, client: &str) -> Caller {
    Caller {
        client: Some(client.into()),
        ..Caller::new(identity, None, endpoint, ERA)
    }
}

/// Runs a `tools/call` through the pipeline, and returns the result or error that a client would get.
pub async fn call_tool(gateway: &Arc<Gateway>, caller: Caller, params: Object) -> Outcome {
    let mut running = CallStream::start(gateway, Call::plain(caller, Method::CallTool, params));
    loop {
        // Other events are dropped, which fails an input request toward its server.
        if let CallEvent::Done(outcome) = poll_fn(|cx| running.poll_event(cx)).await {
            return outcome.or_else(|failure| failure.into_answer(Method::CallTool, ERA).1);
        }
    }
}
