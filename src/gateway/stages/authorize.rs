//! Applying the rules and the pins to a call.

mod completion;

use crate::catalog::{ListKind, PinHold, View};
use crate::gateway::call::Call;
use crate::gateway::failure::{Failure, Refusal};
use crate::gateway::observe::CallObserver;
use crate::gateway::target::Target;
use crate::overload::BlockingPool;
use crate::policy::{Decision, Effect, PartialDecision, Policy};
use crate::protocol::{Method, Raw};

/// Conditions on arguments larger than this are evaluated off the threads that serve calls.
const MAX_INLINE_ARGUMENTS: u64 = 16 << 10;
/// The threads for those evaluations. They bound the process's CPU, whatever its configuration.
static EVALUATIONS: BlockingPool = BlockingPool::new(4);

/// Completes the decision that listed the target, now that the arguments are known. It succeeds
/// if the call is allowed or needs approval.
pub async fn authorize(
    call: &Call,
    target: &Target,
    observer: &mut CallObserver<'_>,
) -> Result<Decision, Failure> {
    let (partial, user) = (&target.route.decision, &call.caller.identity);
    let decision = match call.params.get_non_null("arguments") {
        _ if call.method == Method::Complete => completion::decide(call, target)?,
        Some(arguments) if is_costly(partial, arguments) => {
            Box::pin(decide_blocking(call, partial, arguments.clone())).await?
        }
        arguments => partial.decide(user, arguments),
    };
    observer.decided(decision.effect, decision.rule.as_ref());
    match (decision.effect, &target.route.held) {
        (Effect::Hide, _) => Err(target.not_found_error()),
        (Effect::Deny, _) => {
            Err(Refusal::Denied(decision.reason.as_deref().map(str::to_owned)).into())
        }
        (_, Some(held)) => Err(refuse_held(held, observer)),
        (_, None) => Ok(decision),
    }
}

fn is_costly(partial: &PartialDecision, arguments: &Raw) -> bool {
    partial.reads_arguments() && arguments.size() > MAX_INLINE_ARGUMENTS
}

async fn decide_blocking(
    call: &Call,
    partial: &PartialDecision,
    arguments: Raw,
) -> Result<Decision, Refusal> {
    let (partial, user) = (partial.clone(), call.caller.identity.clone());
    let decide = move || partial.decide(&user, Some(&arguments));
    let decided = EVALUATIONS.run(&call.caller.principal.user, decide);
    decided
        .await
        .map_err(|_| Refusal::Unchecked("the rules could not be evaluated"))
}

/// Checks an approved call against the latest rules. They, and the time that they read, can change
/// while a person decides.
pub async fn recheck_rules(
    policy: &Policy,
    call: &Call,
    target: &Target,
    approved: &Decision,
    observer: &mut CallObserver<'_>,
) -> Result<(), Failure> {
    let (route, user) = (&target.route, &call.caller.identity);
    let (view, arguments) = (&target.view, call.params.get_non_null("arguments"));
    let subject = view.subject(target.list, route.server, &route.original_name);
    let partial = policy.evaluate(user, subject);
    let now = match arguments {
        Some(arguments) if is_costly(&partial, arguments) => {
            decide_blocking(call, &partial, arguments.clone()).await?
        }
        arguments => partial.decide(user, arguments),
    };
    if now.effect == Effect::Allow
        || now.effect == Effect::Ask && now.approvers == approved.approvers
    {
        return Ok(());
    }
    observer.decided(Effect::Deny, now.rule.as_ref());
    Err(Refusal::denied("The rules no longer allow it").into())
}

/// Checks an approved call's pin in the latest view, since a tool can change while a person
/// decides.
pub fn recheck_pin(
    view: &View,
    target: &Target,
    observer: &mut CallObserver,
) -> Result<(), Failure> {
    let name = target.requested_name.string().unwrap_or_default();
    if target.tool().is_some()
        && let Some(Ok(route)) = view.route(ListKind::Tools, &name)
        && let Some(held) = &route.held
    {
        return Err(refuse_held(held, observer));
    }
    Ok(())
}

fn refuse_held(held: &PinHold, observer: &mut CallObserver) -> Failure {
    observer.decided(Effect::Deny, Some(&"pin".into()));
    let is_new = matches!(held, PinHold::New);
    Failure::Refused(match held {
        PinHold::Unread => {
            Refusal::Unchecked("its server is pinned, and the gateway's store has failed")
        }
        _ => Refusal::Unreviewed { is_new },
    })
}
