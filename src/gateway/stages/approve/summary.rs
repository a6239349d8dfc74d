//! What a person is shown of a call, and what its repeat must match.

use crate::gateway::call::Call;
use crate::gateway::failure::Refusal;
use crate::protocol::{Key, Object, Raw, canonical, meta};
use crate::state::digest;
use crate::telemetry::traces::{BAGGAGE, TRACEPARENT, TRACESTATE};

/// The parameters that say how a result is delivered. The last two are never sent under `ask`.
const PROTOCOL_PARAMS: [&str; 3] = ["task", "inputResponses", "requestState"];
/// The members of `_meta` that each request keeps as its own. Those of one hop are already gone.
const PROTOCOL_META: [&str; 4] = [TRACEPARENT, TRACESTATE, BAGGAGE, meta::RELATED_TASK];

/// All that a call sends, apart from its target, trace context and the protocol's own members.
pub struct CallSummary {
    arguments: String,
    other_params: Option<String>,
    pub meta: Object,
}

impl CallSummary {
    pub fn of(call: &Call, target: &str) -> Result<CallSummary, Refusal> {
        let mut params = call.params.clone();
        let arguments = params.remove("arguments").filter(|raw| !raw.is("null"));
        for name in PROTOCOL_PARAMS.into_iter().chain(call.method.target()) {
            params.remove(name);
        }
        let mut meta = call.meta.clone();
        meta.retain(|key| !is_protocol_meta(key));
        let summary = CallSummary {
            arguments: canonical::text(&arguments.unwrap_or(Raw::EMPTY_OBJECT)),
            other_params: text_unless_empty(&params),
            meta,
        };
        if (summary.text().len() + target.len()) as u64 > canonical::MAX_OPENED {
            return Err(Refusal::denied(
                "It needs approval, and is too large for a person to review",
            ));
        }
        Ok(summary)
    }

    /// What a repeat is matched by. It leaves out `_meta`, where clients put a new id each time.
    pub fn digest(&self, server: &str, method: &str, target: &str) -> [u8; 32] {
        let parts = [server, method, target, &self.arguments];
        digest(parts.into_iter().chain(self.other_params.as_deref()))
    }

    pub fn text(&self) -> String {
        let mut text = self.arguments.clone();
        if let Some(params) = &self.other_params {
            text += &format!("\nOther parameters: {params}");
        }
        if let Some(meta) = text_unless_empty(&self.meta) {
            text += &format!("\n_meta: {meta}");
        }
        text
    }
}

/// Gives a repeated call the `_meta` that was approved, in place of its own.
pub fn replace_meta(call: &mut Call, approved: &Object) {
    call.meta.retain(is_protocol_meta);
    for (key, value) in approved.iter() {
        call.meta.push(key.clone(), value.clone());
    }
}

fn is_protocol_meta(key: &Key) -> bool {
    PROTOCOL_META.contains(&&*key.name())
}

fn text_unless_empty(object: &Object) -> Option<String> {
    (!object.is_empty()).then(|| canonical::text(&object.to_raw()))
}
