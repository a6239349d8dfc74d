//! The kinds of backend.

mod builtin;
mod mcp;

pub use builtin::BuiltinBackend;
pub use mcp::McpBackend;

use super::backend::Backend;
use super::call::Call;
use super::failure::{CallResult, Failure};
use super::target::Target;
use crate::output::Cap;

/// A backend of any kind. It is an enum and not a trait object, so that a call to an MCP server
/// allocates no future; the other kinds box theirs, so that they do not enlarge it.
#[derive(Clone, Copy)]
pub enum AnyBackend<'a> {
    Mcp(McpBackend<'a>),
    Builtin(&'a BuiltinBackend),
}

impl Backend for AnyBackend<'_> {
    async fn ensure_listed(self, call: &Call) -> Result<(), Failure> {
        match self {
            AnyBackend::Mcp(backend) => backend.ensure_listed(call).await,
            AnyBackend::Builtin(backend) => Box::pin(backend.ensure_listed(call)).await,
        }
    }

    async fn call(self, call: &mut Call, target: &Target) -> CallResult {
        match self {
            AnyBackend::Mcp(backend) => backend.call(call, target).await,
            AnyBackend::Builtin(backend) => Box::pin(backend.call(call, target)).await,
        }
    }

    async fn finish(self, call: &Call, target: &Target, reply: CallResult, cap: Cap) -> CallResult {
        match self {
            AnyBackend::Mcp(backend) => backend.finish(call, target, reply, cap).await,
            AnyBackend::Builtin(backend) => {
                Box::pin(backend.finish(call, target, reply, cap)).await
            }
        }
    }
}
