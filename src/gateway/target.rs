//! What a call is addressed to, once its name has been resolved.

use std::sync::Arc;

use super::call::Call;
use super::failure::Failure;
use crate::catalog::{Layout, ListKind, Route, Tool, View};
use crate::policy::PatternTarget;
use crate::protocol::{Method, Object, Raw, RpcError, code};

/// The tool, prompt, resource or task that a call names, and the route to its backend.
#[derive(derive_more::Constructor)]
pub struct Target {
    pub view: Arc<View>,
    pub route: Arc<Route>,
    pub list: ListKind,
    /// The name as the client gave it.
    pub requested_name: Raw,
}

impl Target {
    /// The target as the patterns of inspectors name it. This is `None` for the built-in tools, which
    /// are not inspected.
    pub fn pattern_target<'a>(&'a self, layout: &'a Layout) -> Option<PatternTarget<'a>> {
        (self.route.server != layout.built_in()).then(|| self.limit_target(layout))
    }

    /// The target as the patterns of limits name it.
    pub fn limit_target<'a>(&'a self, layout: &'a Layout) -> PatternTarget<'a> {
        PatternTarget {
            server: layout.server_name(self.route.server),
            tool: (self.list == ListKind::Tools).then_some(&*self.route.original_name),
        }
    }

    /// The tool's definition, if it is a listed tool.
    pub fn tool(&self) -> Option<&Tool> {
        self.route.tool.as_deref()
    }

    /// Whether it is a tool that declares itself read-only.
    pub fn is_read_only(&self) -> bool {
        let annotations = self
            .tool()
            .and_then(|tool| tool.annotations.as_ref()?.object());
        annotations.is_some_and(|annotations| annotations.is_true("readOnlyHint"))
    }

    /// The failure for a target that is hidden from the caller.
    pub fn not_found_error(&self) -> Failure {
        Failure::unknown(self.list, &self.requested_name)
    }

    /// Puts the server's own name for the target into the call.
    pub fn set_original_name(&self, call: &mut Call) {
        let name = match self.list {
            _ if call.method.is_about_task() => "taskId",
            ListKind::Resources => "uri",
            _ => "name",
        };
        let rename = |params: &mut Object| params.set(name, self.route.quoted.clone());
        match call.method {
            Method::Complete => call.params.edit("ref", rename),
            _ => rename(&mut call.params),
        }
    }

    /// Checks that the `Mcp-Param-*` headers agree with the arguments, since a load balancer may
    /// have routed by them.
    pub fn check_param_headers(&self, call: &Call) -> Result<(), Failure> {
        for param in self.route.tool.iter().flat_map(|tool| &tool.header_params) {
            param
                .check(call.params.get("arguments"))
                .map_err(|wide| RpcError::invalid_params(format!("Invalid params: {wide}")))?;
            let Some(sent) = &call.param_headers else {
                continue;
            };
            let values = sent
                .iter()
                .filter(|(name, _)| *name == param.header)
                .map(|(_, value)| value);
            if !param.agrees(call.params.get("arguments"), values) {
                let message = format!(
                    "Header mismatch: `{}` must be present exactly when its argument is, and equal it",
                    param.header
                );
                return Err(RpcError::new(code::HEADER_MISMATCH, message).into());
            }
        }
        Ok(())
    }
}
