//! An MCP server as a backend.

use std::sync::Arc;

use crate::gateway::backend::Backend;
use crate::gateway::call::Call;
use crate::gateway::failure::{CallResult, Failure};
use crate::gateway::sign_in;
use crate::gateway::stages::rewrite::Rewriter;
use crate::gateway::target::Target;
use crate::gateway::translate;
use crate::outbound::Server;
use crate::output::Cap;

/// One configured MCP server.
#[derive(Clone, Copy)]
pub struct McpBackend<'a> {
    pub server: &'a Arc<Server>,
    pub rewriter: &'a Rewriter,
}

impl Backend for McpBackend<'_> {
    async fn ensure_listed(self, call: &Call) -> Result<(), Failure> {
        match self.server.ensure_connected(&call.caller.principal).await {
            Err(error) => sign_in::sign_in_and_connect(call, self.server, error).await,
            Ok(()) => Ok(()),
        }
    }

    fn call(self, call: &mut Call, target: &Target) -> impl Future<Output = CallResult> + Send {
        translate::call_server(self.server, &self.rewriter.task_ids, call, target)
    }

    fn finish(
        self,
        call: &Call,
        target: &Target,
        reply: CallResult,
        cap: Cap,
    ) -> impl Future<Output = CallResult> + Send {
        self.rewriter
            .rewrite_reply(self.server, call, target, reply, cap)
    }
}
