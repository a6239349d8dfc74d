//! Chooses a result's size cap, and spills what exceeds it.

use std::sync::Arc;

use itertools::Itertools;

use crate::catalog::{ServerId, Tool};
use crate::config::{Config, OutputConfig, ServerConfig};
use crate::gateway::call::Caller;
use crate::gateway::servers::Servers;
use crate::output::{Cap, Output};
use crate::protocol::{Method, Object, Raw, RpcError, content};
use crate::telemetry::Metrics;

/// How far a tool can raise its own cap.
const MAX_REQUESTED_CAP: u64 = 4 << 20;

/// Holds results to their caps, by spilling what is over.
pub struct OutputCaps {
    servers: Arc<Servers>,
    metrics: Arc<Metrics>,
    /// `None` in a bridge, which caps nothing.
    pub output: Option<Output>,
    global: OutputConfig,
    /// The `maxOutputBytes` and `maxBinaryBytes` of each server, in the order of the configuration.
    by_server: Vec<(Option<u64>, Option<u64>)>,
}

impl OutputCaps {
    pub fn new(
        config: &Config,
        servers: Arc<Servers>,
        metrics: Arc<Metrics>,
        output: Option<Output>,
    ) -> OutputCaps {
        let caps_of = |server: &ServerConfig| (server.max_output_bytes, server.max_binary_bytes);
        OutputCaps {
            servers,
            metrics,
            output,
            global: config.output.clone(),
            by_server: config.servers.iter().map(caps_of).collect(),
        }
    }

    /// The cap on a result. The most specific setting counts, and the tool's own request only where
    /// there is none.
    pub fn cap_for(&self, caller: &Caller, server: Option<ServerId>, tool: Option<&Tool>) -> Cap {
        let global = &self.global;
        let of_server =
            server.and_then(|server| self.by_server.get(self.servers.position(server)?));
        let (mut text, mut binary) = of_server.copied().unwrap_or_default();
        if let Some(profile) = self.servers.layout().endpoint(caller.endpoint).profile() {
            text = text.or(profile.max_output_bytes);
            binary = binary.or(profile.max_binary_bytes);
        }
        let requested = match tool.and_then(|tool| tool.max_result_size) {
            Some(size) if !global.is_max_bytes_set => size.min(MAX_REQUESTED_CAP),
            _ => 0,
        };
        Cap {
            max_bytes: text.unwrap_or(global.max_bytes.max(requested)),
            max_binary_bytes: binary.unwrap_or(global.max_binary_bytes),
            has_output_schema: tool.is_some_and(|tool| tool.has_output_schema),
        }
    }

    /// Spills an error that is over the cap, and puts the notice in its place.
    pub async fn cap_error(&self, caller: &Caller, error: RpcError, mut cap: Cap) -> RpcError {
        if self.output.is_none() || error.members().size() <= cap.max_bytes {
            return error;
        }
        cap.has_output_schema = false;
        let result = content::error_as_result(&error);
        let spilled = self.cap(caller, result, cap, Method::CallTool).await;
        let blocks = spilled.get("content").and_then(Raw::items);
        let text_of = |block: &Raw| Some(block.object()?.string("text")?.into_owned());
        let notice = blocks.iter().flatten().filter_map(text_of).join("\n\n");
        RpcError::new(error.code(), notice)
    }

    /// Caps the result of a `resources/read` or of a tool.
    pub async fn cap(&self, caller: &Caller, result: Object, cap: Cap, method: Method) -> Object {
        let may_exceed = result.size() > cap.max_bytes.min(cap.max_binary_bytes);
        let Some(output) = self.output.as_ref().filter(|_| may_exceed) else {
            return result;
        };
        let user = &caller.principal.user;
        let capped = match method {
            Method::ReadResource => Box::pin(output.cap_resource(user, result, cap)).await,
            _ => Box::pin(output.cap(user, result, cap)).await,
        };
        self.metrics.spilled_bytes.inc_by(capped.spilled_bytes);
        capped.result
    }
}
