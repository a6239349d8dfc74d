//! A call's span in its client's trace.

use crate::gateway::call::Call;
use crate::gateway::failure::CallResult;
use crate::gateway::translate::ClientProfile;
use crate::protocol::{Era, Method, Raw};
use crate::telemetry::traces::{
    BAGGAGE, Context, Span, TRACEPARENT, TRACESTATE, Tracer, is_baggage,
};
use crate::telemetry::{CallOutcome, Mask};

/// The client's span. One HTTP request can carry several calls, so `_meta` takes precedence over a
/// header.
pub fn parent(Call { caller, meta, .. }: &Call) -> Option<Context> {
    meta.string(TRACEPARENT)
        .and_then(|parent| Context::read(&parent, meta.string(TRACESTATE).as_deref()))
        .or_else(|| caller.request_info.as_ref()?.header_context.clone())
}

/// The span in which the gateway serves one call.
pub struct ServerSpan {
    span: Span,
    method: Method,
    format: Era,
}

impl ServerSpan {
    /// Leaves only well-formed context in the call's `_meta`. Each request to a server adds its own `traceparent`.
    pub fn begin(tracer: &'static Tracer, call: &mut Call, mask: &Mask) -> ServerSpan {
        let parent = parent(call);
        let mut span = tracer.server_span(call.method, parent.as_ref());
        if let Some(request) = &call.caller.request_info {
            let id = mask.apply_configured(&request.id);
            span.set_request(&id, request.revision, request.transport);
            let carrier = request.header_context.as_ref();
            if let Some(carrier) = carrier.filter(|_| carrier != parent.as_ref()) {
                span.link(carrier);
            }
        }
        let meta = &mut call.meta;
        match &span.context().state {
            Some(state) => meta.set(TRACESTATE, Raw::of(state)),
            None => drop(meta.remove(TRACESTATE)),
        }
        if !(tracer.carries_baggage && meta.string(BAGGAGE).is_some_and(|text| is_baggage(&text))) {
            meta.remove(BAGGAGE);
        }
        let _ = call.channel.span.set(Box::new(span.context().clone()));
        ServerSpan {
            span,
            method: call.method,
            format: ClientProfile::of(&call.caller).format,
        }
    }

    pub fn trace_id(&self) -> [u8; 16] {
        self.span.context().trace_id
    }

    pub fn settle(&mut self, outcome: &CallResult) {
        match outcome {
            Ok(result) => self.span.answered(result.is_true("isError")),
            Err(failure) => match failure.clone().into_answer(self.method, self.format).1 {
                Ok(_) => self.span.answered(true),
                Err(error) => self.span.answered_with_error(error.code()),
            },
        }
    }

    /// `target` is the server's own name for the tool or prompt.
    pub fn end(mut self, server: Option<&str>, target: Option<&str>, outcome: CallOutcome) {
        if let Some(server) = server {
            self.span.set("trunkline.server", server);
        }
        if let Some(target) = target {
            self.span.set_target(target);
        }
        self.span.set("trunkline.outcome", outcome.label());
    }
}
