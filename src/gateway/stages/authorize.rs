//! Applying the rules and the pins to a call.

mod completion;

use tokio::sync::Semaphore;

use crate::catalog::{ListKind, PinHold, View};
use crate::gateway::call::Call;
use crate::gateway::failure::{Failure, Refusal};
use crate::gateway::observe::CallObserver;
use crate::gateway::target::Target;
use crate::policy::{Decision, Effect, Policy};
use crate::protocol::{Method, Raw};

/// Conditions on arguments larger than this are evaluated off the threads that serve calls.
const MAX_INLINE_ARGUMENTS: u64 = 16 << 10;
/// The permits for those evaluations. They bound the process's CPU, whatever its configuration.
static BLOCKING_EVALUATIONS: Semaphore = Semaphore::const_new(2);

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
        Some(arguments) if partial.reads_arguments() && arguments.size() > MAX_INLINE_ARGUMENTS => {
            Box::pin(decide_blocking(call, target, arguments.clone())).await?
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

async fn decide_blocking(
    call: &Call,
    target: &Target,
    arguments: Raw,
) -> Result<Decision, Refusal> {
    let permit = BLOCKING_EVALUATIONS.acquire().await;
    let (partial, user) = (target.route.decision.clone(), call.caller.identity.clone());
    let decided =
        tokio::task::spawn_blocking(move || (partial.decide(&user, Some(&arguments)), permit).0);
    decided
        .await
        .map_err(|_| Refusal::Unchecked("the rules could not be evaluated"))
}

/// Checks an approved call against the latest rules. They, and the time that they read, can change
/// while a person decides.
pub fn recheck_rules(
    policy: &Policy,
    call: &Call,
    target: &Target,
    approved: &Decision,
    observer: &mut CallObserver,
) -> Result<(), Failure> {
    let (route, user) = (&target.route, &call.caller.identity);
    let (view, arguments) = (&target.view, call.params.get_non_null("arguments"));
    let subject = view.subject(target.list, route.server, &route.original_name);
    let now = policy.evaluate(user, subject).decide(user, arguments);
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
