//! Rewriting what an MCP server sent for its client: qualified links, the cap, and sealed task ids.

use std::sync::Arc;

use super::cap::OutputCaps;
use crate::catalog::{ServerId, View};
use crate::gateway::call::{Call, Caller};
use crate::gateway::failure::{CallResult, Failure};
use crate::gateway::servers::Servers;
use crate::gateway::target::Target;
use crate::gateway::translate::{ClientProfile, EmbeddedRequest, TaskIds, input_requests_of};
use crate::outbound::{Server, UpstreamError};
use crate::output::{Cap, is_spill_uri};
use crate::protocol::{Key, Method, Object, Raw, ResultType, RpcError, content};
use crate::spool;

/// The largest value that is loaded into memory to be edited.
const MAX_LOADED: u64 = 64 << 20;

/// Puts a server's results, tasks and input requests into the client's terms.
#[derive(derive_more::Constructor)]
pub struct Rewriter {
    servers: Arc<Servers>,
    pub task_ids: Arc<TaskIds>,
    caps: Arc<OutputCaps>,
}

impl Rewriter {
    /// Rewrites a server's reply to a call.
    pub async fn rewrite_reply(
        &self,
        server: &Arc<Server>,
        call: &Call,
        target: &Target,
        reply: CallResult,
        cap: Cap,
    ) -> CallResult {
        let (caller, name) = (&call.caller, &**server.name());
        let mut result = match reply {
            Ok(result) => result,
            // A tool's error becomes a result, which is what clients show to a model.
            Err(Failure::Server(error))
                if call.method == Method::CallTool
                    && self.caps.output.is_some()
                    && error.members().size() > cap.max_bytes =>
            {
                content::error_as_result(&error)
            }
            Err(Failure::Server(error)) => {
                let error = Box::pin(self.caps.cap_error(caller, error, cap)).await;
                return Err(Failure::Server(error));
            }
            Err(failure) => return Err(failure),
        };
        match (ResultType::of(&result), call.method) {
            (ResultType::InputRequired, _) => {
                self.rewrite_input_requests(caller, name, &mut result)
            }
            (ResultType::Task, _) | (_, Method::GetTask | Method::CancelTask) => {
                if !call.method.is_about_task() {
                    record_task(caller, server, &result);
                }
                Box::pin(self.rewrite_task(caller, server, &target.view, &mut result)).await?;
            }
            (_, Method::CallTool)
                if call.params.get("task").is_some() && result.get("task").is_some() =>
            {
                result.edit("task", |task| {
                    record_task(caller, server, task);
                    if let Some(id) = self.task_ids.seal(caller, server, task) {
                        task.set("taskId", id);
                    }
                });
            }
            (_, Method::CallTool | Method::TaskResult) => {
                // An App's data is for its page, and the model never sees it.
                let has_app = target.tool().is_some_and(|tool| tool.has_app);
                let for_app = (has_app && result.size() > cap.max_bytes)
                    .then(|| result.remove("_meta"))
                    .flatten();
                result = self
                    .rewrite_result(caller, server, &target.view, result, cap)
                    .await;
                if let Some(meta) = for_app {
                    result.set("_meta", meta);
                }
            }
            (_, Method::GetPrompt) => {
                Box::pin(load(&mut result, "messages")).await;
                qualify_links(&target.view, server.id(), &mut result, |_| false);
            }
            (_, Method::ReadResource) => {
                // An App's page is for the host, whatever its contents call themselves.
                if !target.route.original_name.starts_with("ui://") {
                    result = self.caps.cap(caller, result, cap, call.method).await;
                }
                if target.requested_name.string().as_deref() != Some(&target.route.original_name) {
                    Box::pin(load(&mut result, "contents")).await;
                    content::replace_items(&mut result, "contents", "\"uri\"", |part| {
                        let uri = part.string("uri").filter(|uri| !is_spill_uri(uri))?;
                        let uri = target.view.qualify(server.id(), &uri);
                        Some(part.with("uri", Raw::of(&uri)).to_raw())
                    });
                }
            }
            _ => {}
        }
        if call.params.get("task").is_some() || call.params.get("taskId").is_some() {
            self.task_ids.seal_related(caller, name, &mut result);
        }
        if call.lost_state {
            Box::pin(add_lost_state_note(name, &mut result)).await;
        }
        Ok(result)
    }

    /// Rewrites an input request. Among many servers, people must see which one is asking.
    pub fn rewrite_input_request(
        &self,
        caller: &Caller,
        server: &str,
        method: Method,
        params: &mut Object,
    ) {
        self.task_ids.seal_related(caller, server, params);
        if !ClientProfile::of(caller).has_elicitation_ids {
            params.remove("elicitationId");
        }
        let endpoint = self.servers.layout().endpoint(caller.endpoint);
        if endpoint.only_server().is_some() {
            return;
        }
        let message = params.get("message").and_then(Raw::json);
        match message.and_then(|json| json.strip_prefix('"')) {
            // Spliced as JSON text, since a message with a lone surrogate cannot be decoded.
            Some(rest) if method == Method::Elicit => {
                let label = Key::new(&format!("[{server}] "));
                let message = [b"\"", label.as_bytes(), rest.as_bytes()].concat();
                params.set("message", Raw::Memory(message.into()));
            }
            _ => params.edit("_meta", |meta| {
                meta.set("trunkline/server", Raw::of(server))
            }),
        }
    }

    /// Rewrites the input requests in a result or a task that goes to a modern client.
    fn rewrite_input_requests(&self, caller: &Caller, server: &str, result: &mut Object) {
        let Some(mut requests) = result.object("inputRequests") else {
            return;
        };
        for entry in requests.values_mut() {
            let mut request = entry.object().unwrap_or_default();
            let method = Method::parse(&request.string("method").unwrap_or_default());
            if request.get_non_null("params").is_some() {
                request.edit("params", |params| {
                    self.rewrite_input_request(caller, server, method, params)
                });
            }
            *entry = request.to_raw();
        }
        result.set("inputRequests", requests.to_raw());
    }

    /// Qualifies the links in a tool's result, and caps it.
    async fn rewrite_result(
        &self,
        caller: &Caller,
        server: &Server,
        view: &View,
        mut result: Object,
        cap: Cap,
    ) -> Object {
        qualify_links(view, server.id(), &mut result, |_| false);
        let was_spooled = result
            .get("content")
            .is_some_and(|content| content.bytes().is_none());
        result = self.caps.cap(caller, result, cap, Method::CallTool).await;
        if was_spooled {
            qualify_links(view, server.id(), &mut result, is_spill_uri);
        }
        result
    }

    /// Rewrites a task's state. The result and the input requests in it are treated like those of a
    /// call.
    pub async fn rewrite_task(
        &self,
        caller: &Caller,
        server: &Arc<Server>,
        view: &View,
        task: &mut Object,
    ) -> Result<(), Failure> {
        let unusable =
            |cause: &str| Failure::no_response(server.name(), UpstreamError::maybe_ran(cause));
        let requests = input_requests_of(task)
            .ok_or_else(|| unusable("its task's questions are malformed or too large"))?;
        for entry in requests.iter() {
            let needed = EmbeddedRequest::read(entry).map(|request| request.needed);
            if !needed.is_some_and(|needed| server.features().has(needed)) {
                return Err(unusable(
                    "its task asks a question that its `clientFeatures` do not include",
                ));
            }
        }
        // The modern answer to `tasks/cancel` is empty.
        if task.get("taskId").is_some() {
            let id = self.task_ids.seal(caller, server, task);
            let id = id.ok_or_else(|| unusable("it named a task that is not this user's"))?;
            task.set("taskId", id);
        }
        self.rewrite_input_requests(caller, server.name(), task);
        let cap = self.caps.cap_for(caller, Some(server.id()), None);
        if let Some(error) = task.get("error")
            && error.size() > cap.max_bytes
        {
            let loaded = spool::load(error, MAX_LOADED).await;
            let error = RpcError::read(&loaded.map_err(|error| unusable(&error.to_string()))?);
            let error = self.caps.cap_error(caller, error, cap).await;
            task.set("error", error.members().to_raw());
        }
        let unreadable =
            |error| unusable(&format!("its task's result could not be read ({error})"));
        let opened = spool::open(task.get("result").unwrap_or(&Raw::NULL)).await;
        if let Some(result) = opened.map_err(unreadable)? {
            let result = self.rewrite_result(caller, server, view, result, cap).await;
            let loaded = spool::load_members(&result, MAX_LOADED).await;
            task.set("result", loaded.map_err(unreadable)?.to_raw());
        }
        Ok(())
    }
}

/// Records that the caller is given this task, which they have just created.
fn record_task(caller: &Caller, server: &Server, task: &Object) {
    if let Some(id) = task.string("taskId") {
        server.tasks.mark_relayed(&caller.principal, &id);
    }
}

/// Makes each link lead back to the server that gave it, except those for which `is_ours` holds. A
/// client fetches web links by itself.
fn qualify_links(view: &View, server: ServerId, result: &mut Object, is_ours: fn(&str) -> bool) {
    if view.endpoint().only_server().is_some() {
        return;
    }
    content::replace_blocks(result, "\"resource_link\"", |mut link| {
        let stays = link.string("uri").is_some_and(|uri| {
            uri.starts_with("https://") || uri.starts_with("http://") || is_ours(&uri)
        });
        (!stays && view.qualify_member(server, &mut link, "uri")).then(|| link.to_raw())
    });
}

async fn add_lost_state_note(server: &str, result: &mut Object) {
    result.edit("_meta", |meta| {
        meta.set("trunkline/stateLost", Raw::literal("true"))
    });
    load(result, "content").await;
    let note = format!(
        "Note: the server `{server}` was restarted or reconnected before this call, so any state that it held \
         from earlier calls was lost."
    );
    content::append_text(result, &note);
}

/// Brings a member into memory to be edited. One too large for that goes on as it is.
async fn load(result: &mut Object, name: &'static str) {
    if let Some(member) = result.get(name)
        && let Ok(member) = spool::load(member, MAX_LOADED).await
    {
        result.set(name, member);
    }
}
