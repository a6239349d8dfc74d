//! Running a server's task to its end for a client that did not ask for one, and listing tasks.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;
use scopeguard::ScopeGuard;

use super::exchange::UpstreamExchange;
use super::input_requests;
use super::task_ids::TaskIds;
use crate::config::Isolation;
use crate::gateway::call::Caller;
use crate::gateway::failure::{CallResult, Failure};
use crate::outbound::{Delivery, UpstreamError, UpstreamRequest};
use crate::protocol::{
    ClientCapabilities, Era, Method, Object, Outcome, Raw, ResultType, RpcError, meta,
};
use crate::spool;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
const MAX_LIST_PAGES: usize = 100;

/// Runs a 2025-11-25 task: asks for it, then waits on `tasks/result`, which also carries its input
/// requests.
pub async fn run_legacy_task(exchange: &mut UpstreamExchange<'_>) -> Result<Outcome, Failure> {
    let _drain_guard = exchange.server.defer_drain();
    exchange.call.params.set("task", Raw::EMPTY_OBJECT);
    let created = exchange.send_call().await?;
    let task_id = |result: &Object| result.object("task")?.remove("taskId");
    let Some(id) = created.as_ref().ok().and_then(task_id) else {
        return Ok(created);
    };
    let mut outcome = await_task(exchange, id, Era::Legacy).await?;
    if let Ok(result) = &mut outcome {
        meta::remove_from(result, meta::RELATED_TASK);
    }
    Ok(outcome)
}

/// Whether a modern server refused the call only because it would have been a task.
pub fn lacks_only_tasks(exchange: &UpstreamExchange, error: &RpcError) -> bool {
    let data = error.data().and_then(|data| data.object());
    let required = data.and_then(|data| data.object("requiredCapabilities"));
    !exchange.capabilities.has(ClientCapabilities::TASKS)
        && required.as_ref().map(ClientCapabilities::read) == Some(ClientCapabilities::TASKS)
}

/// Waits for the outcome of a task on a server of `era`, and cancels the task if none comes.
pub async fn await_task(
    exchange: &mut UpstreamExchange<'_>,
    id: Raw,
    era: Era,
) -> Result<Outcome, Failure> {
    let task = Object::new().with("taskId", id);
    let cancel_guard = cancel_on_drop(exchange, task.clone());
    let mut outcome = match era {
        Era::Legacy => exchange.send(Method::TaskResult, Some(&task)).await,
        Era::Modern => poll(exchange, &task).await,
    };
    match &mut outcome {
        Ok(_) => ScopeGuard::into_inner(cancel_guard),
        // The task already exists, so the call may have run.
        Err(Failure::Unanswered { error, .. }) => error.delivery = Delivery::MaybeRan,
        Err(_) => {}
    }
    outcome
}

/// Polls a task of the tasks extension to its end, answering its input requests on the way.
async fn poll(exchange: &mut UpstreamExchange<'_>, task: &Object) -> Result<Outcome, Failure> {
    let mut answered = HashSet::new();
    loop {
        let state = exchange.send(Method::GetTask, Some(task)).await?;
        let state = state.map_err(Failure::Server)?;
        let member = |name| state.get(name).cloned().unwrap_or(Raw::NULL);
        match state.string("status").as_deref() {
            Some("completed") => {
                let Ok(Some(result)) = spool::open(&member("result")).await else {
                    return Err(exchange.unusable_response("a finished task without a result"));
                };
                return Ok(Ok(result.with(ResultType::MEMBER, ResultType::COMPLETE)));
            }
            Some("failed") => return Ok(Err(RpcError::read(&member("error")))),
            Some("cancelled") => {
                return Err(exchange.no_response(UpstreamError::maybe_ran("it cancelled the task")));
            }
            _ => {}
        }
        let mut open = input_requests::read(exchange, &state)?;
        open.retain(|request| answered.insert(request.key.clone()));
        if open.is_empty() {
            let asked = member("pollIntervalMs").parse();
            let asked = asked.map_or(DEFAULT_POLL_INTERVAL, Duration::from_millis);
            tokio::time::sleep(asked.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
        } else {
            let responses = input_requests::ask(exchange, open).await?;
            let update = task.clone().with("inputResponses", responses.to_raw());
            let updated = exchange.send(Method::UpdateTask, Some(&update)).await?;
            updated.map_err(Failure::Server)?;
        }
    }
}

fn cancel_on_drop(
    exchange: &UpstreamExchange,
    task: Object,
) -> ScopeGuard<(), impl FnOnce(()) + use<>> {
    let server = exchange.server.clone();
    let caller = exchange.call.caller.principal.clone();
    // Its roots lead to the instance that has the task.
    let channel = exchange.call.channel.clone();
    scopeguard::guard((), move |()| {
        let cancel = async move {
            let request = UpstreamRequest {
                channel: Some(&channel).filter(|channel| channel.roots.get().is_some()),
                capabilities: ClientCapabilities::TASKS,
                ..UpstreamRequest::internal(Method::CancelTask, &task)
            };
            // Nobody is left to tell, and a task that stays has its own time to live.
            let _ = server.call(&caller, request).await;
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(cancel);
        }
    })
}

/// The tasks that the caller is known to have created, as their servers list them now.
pub async fn list_tasks(task_ids: &TaskIds, caller: &Caller) -> CallResult {
    let catalog = task_ids.servers.catalog();
    let servers = task_ids.servers.at(caller.endpoint).filter(|server| {
        let listing = catalog.listing(server.id(), &caller.principal);
        listing.is_some_and(|listing| listing.capabilities().list_tasks)
            && server.tasks.has_any(&caller.principal.user)
            && (server.config().isolation == Isolation::Shared
                || server.has_own_instance(&caller.principal))
            && !catalog.layout().runs_tasks_in_gateway(server.id())
    });
    let lists = servers.map(|server| async move {
        let (mut tasks, mut params) = (Vec::new(), Object::new());
        for _ in 0..MAX_LIST_PAGES {
            let request = UpstreamRequest::internal(Method::ListTasks, &params);
            let reply = server.call(&caller.principal, request).await;
            let reply = reply.map_err(|error| Failure::no_response(server.name(), error))?;
            let page = reply.outcome.map_err(Failure::Server)?;
            let listed = page.get("tasks").and_then(Raw::items).unwrap_or_default();
            for task in listed.iter().filter_map(Raw::object) {
                if let Some(id) = task_ids.seal(caller, server, &task) {
                    tasks.push(task.with("taskId", id).to_raw());
                }
            }
            let cursor = page.get_non_null("nextCursor");
            match cursor.filter(|cursor| params.get("cursor") != Some(cursor)) {
                Some(cursor) => params.set("cursor", cursor.clone()),
                None => break,
            }
        }
        Ok::<_, Failure>(tasks)
    });
    let lists: Vec<_> = join_all(lists).await.into_iter().try_collect()?;
    Ok(Object::new().with("tasks", Raw::array(lists.into_iter().flatten())))
}
