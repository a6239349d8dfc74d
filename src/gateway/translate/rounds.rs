//! Sending a call to an MCP server, and running its rounds for a client that cannot.

use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::exchange::UpstreamExchange;
use super::profile::ClientProfile;
use super::task_ids::TaskIds;
use super::{input_requests, tasks};
use crate::gateway::call::{Call, Relay};
use crate::gateway::failure::{CallResult, Failure};
use crate::gateway::target::Target;
use crate::outbound::{Server, UpstreamError};
use crate::protocol::{ClientCapabilities, Era, Method, Object, Outcome, Raw, ResultType, code};

const MAX_ROUNDS: u32 = 64;
const NO_COMPLETIONS: Raw = Raw::literal(r#"{"values":[]}"#);

/// Sends a call to its server, and returns once there is a result that the client can take.
pub async fn call_server(
    server: &Arc<Server>,
    task_ids: &TaskIds,
    call: &mut Call,
    target: &Target,
) -> CallResult {
    let (client, layout) = (ClientProfile::of(&call.caller), task_ids.servers.layout());
    let offers_tasks = target
        .view
        .listing(server.id())
        .is_some_and(|listing| listing.capabilities().legacy_tasks);
    let keeps_tasks = layout.runs_tasks_in_gateway(server.id());
    if !offers_tasks || keeps_tasks || !client.has_task_param {
        call.params.remove("task");
    }
    task_ids.open_related(call, server.id());
    let needs_task = target.tool().is_some_and(|tool| tool.requires_task);
    let must_run_task = needs_task && offers_tasks && call.params.get_non_null("task").is_none();

    if !client.relays_rounds_and_tasks || keeps_tasks {
        call.relay = Relay::Nothing;
    }
    let capabilities = (call.channel.preferences.capabilities & server.features())
        .without(ClientCapabilities::TASKS.only_if(call.relay == Relay::Nothing));
    let checked_tool = target
        .tool()
        .filter(|_| layout.decides_by_definition(server.id()));
    let mut exchange = UpstreamExchange {
        checked_fingerprint: checked_tool.map(|tool| tool.fingerprint()),
        server,
        call,
        capabilities,
        lost_state: false,
        began: Instant::now(),
    };
    input_requests::take_url_answers(&mut exchange)?;
    if exchange.call.relay < Relay::RoundsAndTasks && exchange.call.method.allows_input_required() {
        // No `input_required` result of the server's reaches this client, so these cannot be answers to one.
        exchange.call.params.remove("inputResponses");
        exchange.call.params.remove("requestState");
    }
    let outcome = if must_run_task {
        Box::pin(tasks::run_legacy_task(&mut exchange)).await?
    } else {
        exchange.send_call().await?
    };
    let result = match outcome {
        Ok(result) if ResultType::of(&result) == ResultType::Complete => result,
        other => Box::pin(finish_in_time(&mut exchange, other)).await?,
    };
    exchange.call.lost_state = exchange.lost_state;
    Ok(result)
}

/// Runs the remaining rounds, which share the server's `maxDuration` with the first.
async fn finish_in_time(exchange: &mut UpstreamExchange<'_>, outcome: Outcome) -> CallResult {
    let limits = exchange.server.time_limits();
    let activity = exchange.call.channel.activity.clone();
    let left = limits.total.saturating_sub(exchange.began.elapsed());
    let too_long = async {
        sleep(left).await;
        limits.too_long(activity.is_awaiting_input())
    };
    let cause = tokio::select! {
        biased;
        finished = run_rounds(exchange, outcome) => return finished,
        cause = too_long => cause,
    };
    Err(exchange.no_response(UpstreamError::maybe_ran(cause)))
}

/// Handles every response that is not yet a complete result.
async fn run_rounds(exchange: &mut UpstreamExchange<'_>, mut outcome: Outcome) -> CallResult {
    let _drain_guard = exchange.server.defer_drain();
    let client = ClientProfile::of(&exchange.call.caller);
    for round in 0..MAX_ROUNDS {
        outcome = match outcome {
            Ok(result) => match ResultType::of(&result) {
                ResultType::Complete => return Ok(result),
                ResultType::InputRequired if exchange.call.relay == Relay::RoundsAndTasks => {
                    return input_requests::read(exchange, &result).map(|_| result);
                }
                ResultType::InputRequired => {
                    input_requests::answer_and_repeat(exchange, &result, round).await?
                }
                ResultType::Task if !exchange.capabilities.has(ClientCapabilities::TASKS) => {
                    return Err(exchange.unusable_response("a task"));
                }
                ResultType::Task if exchange.call.relay >= Relay::Tasks => return Ok(result),
                ResultType::Task => match result.get("taskId") {
                    Some(id) => tasks::await_task(exchange, id.clone(), Era::Modern).await?,
                    None => return Err(exchange.unusable_response("a task without an id")),
                },
                ResultType::Unknown => {
                    return Err(exchange.unusable_response("an unknown `resultType`"));
                }
            },
            Err(error) => match error.code() {
                code::URL_ELICITATION_REQUIRED if client.relays_rounds_and_tasks => {
                    Ok(input_requests::from_url_error(exchange, error)?)
                }
                code::MISSING_CAPABILITY
                    if exchange.call.relay == Relay::Nothing
                        && tasks::lacks_only_tasks(exchange, &error) =>
                {
                    exchange.capabilities = exchange.capabilities | ClientCapabilities::TASKS;
                    exchange.send_call().await?
                }
                // The gateway declares completions for all its servers.
                code::METHOD_NOT_FOUND if exchange.call.method == Method::Complete => {
                    return Ok(Object::new().with("completion", NO_COMPLETIONS));
                }
                _ => return Err(Failure::Server(error)),
            },
        };
    }
    Err(exchange.incomplete(format!("it was still asking after {MAX_ROUNDS} rounds")))
}
