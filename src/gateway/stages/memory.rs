//! Counting a call, and then its result, against the memory budget.

use crate::gateway::call::Call;
use crate::gateway::failure::{CallResult, Failure};
use crate::identity::User;
use crate::output::Cap;
use crate::overload::{self, LARGE, MEMORY, OverloadCause, PER_CALL, PER_TRANSFER, Reservation};
use crate::protocol::{Method, Object, Raw};

/// Reserves memory for a call. Cancelling a task frees memory, so it needs none.
pub fn reserve_call(call: &Call) -> Result<Option<Reservation>, Failure> {
    let reservation =
        (call.method != Method::CancelTask).then(|| overload::admit(&call.caller.principal.user));
    reservation.transpose().map_err(Failure::overloaded)
}

/// Counts a list that is this request's own copy, until it has been written.
pub fn reserve_list(user: &User, list: Raw) -> Result<Raw, Failure> {
    let reservation = overload::reserve(user, list.size()).map_err(Failure::overloaded)?;
    Ok(match list {
        Raw::Memory(bytes) => Raw::Memory(reservation.attach_to_bytes(bytes)),
        spooled => spooled,
    })
}

/// Counts a large result while `finish` works on it, and until it has been written. A result
/// for which its user has no room is spilled, whatever its cap would have let through.
pub async fn hold_large_result<F: Future<Output = CallResult>>(
    user: &User,
    reply: CallResult,
    mut cap: Cap,
    finish: impl FnOnce(CallResult, Cap) -> F,
) -> CallResult {
    let arrived = members(&reply).map_or(0, memory_cost);
    let (reservation, fits) = MEMORY.force_reserve(Some(user), arrived);
    if !fits && arrived > PER_CALL {
        cap.max_bytes = cap.max_bytes.min(PER_CALL / 2);
        cap.max_binary_bytes = cap.max_binary_bytes.min(PER_CALL / 4);
    }
    let finished = finish(reply, cap).await;
    drop(reservation);
    let leaving = members(&finished).map_or(0, memory_cost);
    let has_room = leaving <= PER_CALL
        || fits && leaving <= 2 * arrived
        || MEMORY.try_reserve(Some(user), leaving).is_some();
    if !has_room {
        return Err(Failure::ResultDropped(OverloadCause::Memory.shed()));
    }
    // Counted until it has been written, however slowly its client reads.
    let mut result = finished?;
    for value in result.values_mut() {
        if let Raw::Memory(bytes) = value
            && bytes.len() as u64 > LARGE / 2
        {
            let (reservation, _) = MEMORY.force_reserve(Some(user), bytes.len() as u64);
            *bytes = reservation.attach_to_bytes(std::mem::take(bytes));
        }
    }
    Ok(result)
}

#[inline]
pub fn is_large(reply: &CallResult) -> bool {
    members(reply).is_some_and(|members| members.size() > LARGE)
}

fn members(outcome: &CallResult) -> Option<&Object> {
    match outcome {
        Ok(result) => Some(result),
        Err(Failure::Server(error)) => Some(error.members()),
        Err(_) => None,
    }
}

fn memory_cost(members: &Object) -> u64 {
    let of_value = |value: &Raw| value.bytes().map_or(PER_TRANSFER, |_| value.size());
    members.iter().map(|(_, value)| of_value(value)).sum()
}
