//! The kinds of backend.

mod builtin;
mod mcp;

pub use builtin::BuiltinBackend;
pub use mcp::McpBackend;

use std::sync::Arc;

use super::backend::Backend;
use super::call::{BackendReply, Call};
use super::failure::Failure;
use crate::outbound::Server;

use super::target::Target;
use super::translate::Relay;
use crate::output::Cap;
use crate::protocol::Object;

/// A backend of any kind. It is an enum and not a trait object, so that a call to an MCP server
/// allocates no future; the other kinds box theirs, so that they do not enlarge it.
#[derive(Clone, Copy)]
pub enum AnyBackend<'a> {
    Mcp(McpBackend<'a>),
    Builtin(&'a BuiltinBackend),
}

impl Backend for AnyBackend<'_> {
    async fn list(self, call: &Call) -> Result<(), Failure> {
        match self {
            AnyBackend::Mcp(backend) => backend.list(call).await,
            AnyBackend::Builtin(backend) => Box::pin(backend.list(call)).await,
        }
    }

    async fn call(
        self,
        call: &mut Call,
        target: &Target,
        relay: Relay,
    ) -> Result<BackendReply, Failure> {
        match self {
            AnyBackend::Mcp(backend) => backend.call(call, target, relay).await,
            AnyBackend::Builtin(backend) => Box::pin(backend.call(call, target, relay)).await,
        }
    }

    async fn finish(
        self,
        call: &Call,
        target: &Target,
        reply: Result<BackendReply, Failure>,
        cap: Cap,
    ) -> Result<Object, Failure> {
        match self {
            AnyBackend::Mcp(backend) => backend.finish(call, target, reply, cap).await,
            AnyBackend::Builtin(backend) => {
                Box::pin(backend.finish(call, target, reply, cap)).await
            }
        }
    }

    fn server(&self) -> Option<&Arc<Server>> {
        match self {
            AnyBackend::Mcp(backend) => backend.server(),
            AnyBackend::Builtin(backend) => backend.server(),
        }
    }
}
