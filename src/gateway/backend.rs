//! The interface between the pipeline and whatever runs a call. `backends` has the implementations.

use super::call::Call;
use super::failure::{CallResult, Failure};
use super::target::Target;
use crate::output::Cap;

/// Something that lists tools, prompts or resources in the catalog, and runs calls to them.
pub trait Backend: Copy + Send + Sync {
    /// Returns once the catalog has the caller's current listing. This may start an instance, or
    /// have the user sign in.
    fn ensure_listed(self, call: &Call) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Runs a call that has been admitted. Dropping the future cancels it.
    fn call(self, call: &mut Call, target: &Target) -> impl Future<Output = CallResult> + Send;

    /// Turns an inspected reply into the client's result, within `cap`.
    fn finish(
        self,
        call: &Call,
        target: &Target,
        reply: CallResult,
        cap: Cap,
    ) -> impl Future<Output = CallResult> + Send;
}
