//! The gateway's own tools as a backend.

use std::sync::Arc;

use crate::builtin::{self, CatalogSearch, MetaTool};
use crate::catalog::built_in::{LIST_RESOURCES, SEARCH_TOOLS};
use crate::gateway::backend::Backend;
use crate::gateway::call::{BackendReply, Call};
use crate::gateway::failure::Failure;
use crate::gateway::servers::Servers;
use crate::gateway::stages::cap::OutputCaps;
use crate::gateway::target::Target;
use crate::gateway::translate::{ClientProfile, Relay};
use crate::outbound::Server;
use crate::output::Cap;
use crate::protocol::{Method, Object, Raw, ResultType, content};

/// Serves stored output, tool search and the list of resources.
#[derive(derive_more::Constructor)]
pub struct BuiltinBackend {
    servers: Arc<Servers>,
    caps: Arc<OutputCaps>,
}

impl Backend for &BuiltinBackend {
    /// The listing is published at start-up, and never changes.
    async fn list(self, _: &Call) -> Result<(), Failure> {
        Ok(())
    }

    async fn call(
        self,
        call: &mut Call,
        target: &Target,
        _: Relay,
    ) -> Result<BackendReply, Failure> {
        let (caller, name) = (&call.caller, &*target.route.original_name);
        let user = &caller.principal.user;
        let cap = self.caps.cap_for(caller, None, None);
        let result = match (call.method, &self.caps.output) {
            (Method::CallTool, Some(output)) => {
                let arguments = call.params.get_non_null("arguments");
                let search = CatalogSearch::new(ClientProfile::of(caller).format, cap);
                let view = async {
                    self.servers.wait_for_listings(caller).await;
                    self.servers.view(caller)
                };
                match (name, arguments.map_or(Ok(None), Raw::open)) {
                    (_, Err(error)) => content::tool_error(&format!("Not run: {error}.")),
                    (SEARCH_TOOLS, Ok(opened)) => search.search_tools(view, opened).await,
                    (LIST_RESOURCES, Ok(opened)) => search.list_resources(view, opened).await,
                    _ => output.call_tool(user, name, arguments, cap.max_bytes).await,
                }
            }
            (Method::ReadResource, Some(output)) => {
                let read = output.read_resource(user, name, cap.max_bytes, cap.max_binary_bytes);
                read.await
                    .map_err(|why| Failure::no_resource(&target.requested_name, why))?
            }
            _ => return Err(Failure::invalid_params("Stored output can only be read")),
        };
        Ok(BackendReply {
            result,
            lost_state: false,
        })
    }

    async fn finish(
        self,
        call: &Call,
        _: &Target,
        reply: Result<BackendReply, Failure>,
        cap: Cap,
    ) -> Result<Object, Failure> {
        let result = reply?.result;
        Ok(self.caps.cap(&call.caller, result, cap, call.method).await)
    }

    fn server(&self) -> Option<&Arc<Server>> {
        None
    }
}

impl BuiltinBackend {
    /// Rewrites a call to a meta-tool into the request that it stands for. The error is the
    /// meta-tool's result.
    pub fn unwrap_meta_tool(&self, call: &mut Call) -> Result<Option<MetaTool>, Object> {
        let profile = self
            .servers
            .layout()
            .endpoint(call.caller.endpoint)
            .profile();
        let Some(profile) = profile.filter(|_| call.method == Method::CallTool) else {
            return Ok(None);
        };
        let meta_tool = MetaTool::unwrap(profile, &mut call.params)?;
        if let Some(meta_tool) = meta_tool {
            (call.method, call.param_headers) = (meta_tool.method(), None);
        }
        Ok(meta_tool)
    }

    /// Turns the outcome of a request into the result of the meta-tool that stood for it.
    pub async fn wrap_meta_tool(
        &self,
        meta_tool: MetaTool,
        call: &Call,
        outcome: Result<Object, Failure>,
    ) -> Result<Object, Failure> {
        match outcome {
            // The tool that was called exists, so what is wrong is for the model to read.
            Err(Failure::Request(error) | Failure::Server(error)) if !error.asks_of_client() => {
                Ok(content::error_as_result(&error))
            }
            Ok(read)
                if meta_tool == MetaTool::ReadResource
                    && ResultType::of(&read) == ResultType::Complete =>
            {
                let result = builtin::resource_as_result(&read).await;
                // All but an App's page has been capped as a resource.
                let uri = call.params.string("uri").unwrap_or_default();
                if !uri.starts_with("ui://") {
                    return Ok(result);
                }
                let (caller, caps) = (&call.caller, &self.caps);
                let cap = caps.cap_for(caller, None, None);
                Ok(caps.cap(caller, result, cap, Method::CallTool).await)
            }
            outcome => outcome,
        }
    }
}
