//! An MCP server as a backend.

use std::sync::Arc;

use crate::gateway::backend::Backend;
use crate::gateway::call::{BackendReply, Call};
use crate::gateway::failure::Failure;
use crate::gateway::sign_in;
use crate::gateway::stages::rewrite::Rewriter;
use crate::gateway::target::Target;
use crate::gateway::translate::{self, Relay};
use crate::outbound::Server;
use crate::output::Cap;
use crate::protocol::Object;

/// One configured MCP server.
#[derive(Clone, Copy)]
pub struct McpBackend<'a> {
    pub server: &'a Arc<Server>,
    pub rewriter: &'a Rewriter,
}

impl Backend for McpBackend<'_> {
    fn list(self, call: &Call) -> impl Future<Output = Result<(), Failure>> + Send {
        sign_in::ensure_connected(call, self.server)
    }

    fn call(
        self,
        call: &mut Call,
        target: &Target,
        relay: Relay,
    ) -> impl Future<Output = Result<BackendReply, Failure>> + Send {
        let (layout, task_ids) = (self.rewriter.servers.layout(), &self.rewriter.task_ids);
        translate::call_server(self.server, layout, task_ids, call, target, relay)
    }

    fn finish(
        self,
        call: &Call,
        target: &Target,
        reply: Result<BackendReply, Failure>,
        cap: Cap,
    ) -> impl Future<Output = Result<Object, Failure>> + Send {
        self.rewriter
            .rewrite_reply(self.server, call, target, reply, cap)
    }

    fn server(&self) -> Option<&Arc<Server>> {
        Some(self.server)
    }
}
