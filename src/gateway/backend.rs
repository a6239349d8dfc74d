//! The interface between the pipeline and whatever runs a call. `backends` has the implementations.

use std::sync::Arc;

use super::call::{BackendReply, Call};
use super::failure::Failure;
use super::target::Target;
use super::translate::Relay;
use crate::outbound::Server;
use crate::output::Cap;
use crate::protocol::Object;

/// Something that lists tools, prompts or resources in the catalog, and runs calls to them.
pub trait Backend: Copy + Send + Sync {
    /// Returns once the catalog has the caller's current listing. This may start an instance, or
    /// have the user sign in.
    fn list(self, call: &Call) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Runs a call that has been admitted. Dropping the future cancels it.
    fn call(
        self,
        call: &mut Call,
        target: &Target,
        relay: Relay,
    ) -> impl Future<Output = Result<BackendReply, Failure>> + Send;

    /// Turns an inspected reply into the client's result, within `cap`.
    fn finish(
        self,
        call: &Call,
        target: &Target,
        reply: Result<BackendReply, Failure>,
        cap: Cap,
    ) -> impl Future<Output = Result<Object, Failure>> + Send;

    /// The MCP server behind it, if any. That is what takes subscriptions, and what is kept running
    /// while a person confirms a call.
    fn server(&self) -> Option<&Arc<Server>>;
}
