//! The gateway's own tools as a backend.

use std::sync::Arc;

use crate::builtin::{self, CatalogSearch};
use crate::catalog::built_in::{LIST_RESOURCES, SEARCH_TOOLS};
use crate::gateway::backend::Backend;
use crate::gateway::call::Call;
use crate::gateway::failure::{CallResult, Failure};
use crate::gateway::servers::Servers;
use crate::gateway::stages::cap::OutputCaps;
use crate::gateway::target::Target;
use crate::gateway::translate::ClientProfile;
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
    async fn ensure_listed(self, _: &Call) -> Result<(), Failure> {
        Ok(())
    }

    async fn call(self, call: &mut Call, target: &Target) -> CallResult {
        let (caller, name) = (&call.caller, &*target.route.original_name);
        let user = &caller.principal.user;
        let cap = self.caps.cap_for(caller, None, None);
        match (call.method, &self.caps.output) {
            (Method::CallTool, Some(output)) => {
                let arguments = call.params.get_non_null("arguments");
                let opened = match arguments.map_or(Ok(None), Raw::open) {
                    Ok(opened) => opened.unwrap_or_default(),
                    Err(error) => return Ok(content::tool_error(&format!("Not run: {error}."))),
                };
                if !matches!(name, SEARCH_TOOLS | LIST_RESOURCES) {
                    return Ok(output.call_tool(user, name, arguments, cap.max_bytes).await);
                }
                self.servers.wait_for_listings(caller).await;
                let format = ClientProfile::of(caller).format;
                let search = CatalogSearch::new(self.servers.view(caller), format, cap);
                Ok(match name {
                    SEARCH_TOOLS => search.search_tools(user, &opened).await,
                    _ => search.list_resources(&opened),
                })
            }
            (Method::ReadResource, Some(output)) => {
                let read = output.read_resource(user, name, cap.max_bytes, cap.max_binary_bytes);
                read.await
                    .map_err(|why| Failure::no_resource(&target.requested_name, why).into())
            }
            _ => Err(Failure::invalid_params("Stored output can only be read")),
        }
    }

    async fn finish(self, call: &Call, _: &Target, reply: CallResult, cap: Cap) -> CallResult {
        Ok(self.caps.cap(&call.caller, reply?, cap, call.method).await)
    }
}

impl BuiltinBackend {
    /// Rewrites a call to a meta-tool into the request that it stands for, and returns whether it
    /// was one. The error is the meta-tool's result.
    pub fn unwrap_meta_tool(&self, call: &mut Call) -> Result<bool, Object> {
        let endpoint = self.servers.layout().endpoint(call.caller.endpoint);
        if let (Method::CallTool, Some(profile)) = (call.method, endpoint.profile())
            && let Some(method) = builtin::unwrap_meta_tool(profile, &mut call.params)?
        {
            (call.method, call.param_headers) = (method, None);
            return Ok(true);
        }
        Ok(false)
    }

    /// Turns the outcome of a request into the result of the meta-tool that stood for it.
    pub async fn wrap_meta_tool(&self, call: &Call, outcome: CallResult) -> CallResult {
        match outcome {
            // The tool that was called exists, so what is wrong is for the model to read.
            Err(Failure::Request(error) | Failure::Server(error))
                if !error.requires_client_action() =>
            {
                Ok(content::error_as_result(&error))
            }
            Ok(read)
                if call.method == Method::ReadResource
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
