//! W3C Trace Context and Baggage, whose names are the same in `_meta` and in HTTP headers.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
pub const BAGGAGE: &str = "baggage";

/// The sizes that the two standards require to be passed on.
const MAX_STATE: usize = 512;
const MAX_BAGGAGE: usize = 8192;

/// Identifies a span within its trace.
#[derive(Clone, Debug, PartialEq)]
pub struct Context {
    pub(super) span: SpanContext,
    pub trace_id: [u8; 16],
    /// The `tracestate` to pass on, in printable ASCII.
    pub state: Option<Arc<str>>,
}

impl Context {
    /// Parses a `traceparent` and its `tracestate`. A malformed `parent` counts as none.
    pub fn read(parent: &str, state: Option<&str>) -> Option<Context> {
        // The SDK would pad ids that are too short.
        let lengths = parent.trim().split('-').map(str::len);
        if !lengths.take(4).eq([2, 32, 16, 2]) {
            return None;
        }
        let state = state.and_then(bound_state).unwrap_or_default();
        let carrier = HashMap::from([
            (TRACEPARENT.to_owned(), parent.to_owned()),
            (TRACESTATE.to_owned(), state),
        ]);
        let root = opentelemetry::Context::new();
        let extracted = TraceContextPropagator::new().extract_with_context(&root, &carrier);
        let span = extracted.span().span_context().clone();
        span.is_valid().then(|| span.into())
    }

    /// A random trace id, for the audit line of a call that has no trace.
    pub fn new_trace_id() -> [u8; 16] {
        fastrand::u128(1..).to_be_bytes()
    }

    /// The `traceparent` that makes this span the parent of the next hop.
    pub fn traceparent(&self) -> String {
        let mut carrier = HashMap::<String, String>::new();
        TraceContextPropagator::new().inject_context(&self.to_sdk(), &mut carrier);
        carrier.remove(TRACEPARENT).unwrap_or_default()
    }

    pub(super) fn to_sdk(&self) -> opentelemetry::Context {
        opentelemetry::Context::new().with_remote_span_context(self.span.clone())
    }
}

impl From<SpanContext> for Context {
    fn from(span: SpanContext) -> Context {
        let state = span.trace_state().header();
        Context {
            trace_id: span.trace_id().to_bytes(),
            state: (!state.is_empty()).then(|| state.into()),
            span,
        }
    }
}

/// Keeps the members that fit, from the first, which is the newest. The SDK checks keys and the
/// number of members, but neither the total size nor that values can stand in a header.
fn bound_state(state: &str) -> Option<String> {
    let members = state.split(',').map(str::trim_ascii);
    let mut kept = String::new();
    for member in members.filter(|member| !member.is_empty()) {
        let (key, value) = member.split_once('=')?;
        if key.is_empty() || !is_made_of(value, |c| matches!(c, ' '..='~') && c != '=') {
            return None;
        }
        let comma = if kept.is_empty() { "" } else { "," };
        if kept.len() + comma.len() + member.len() <= MAX_STATE {
            kept.extend([comma, member]);
        }
    }
    Some(kept)
}

/// Whether text is well-formed baggage that is small enough to pass on as it is.
pub fn is_baggage(text: &str) -> bool {
    let is_member = |member: &str| {
        member.split_once('=').is_some_and(|(key, value)| {
            is_made_of(key.trim_matches([' ', '\t']), |c| c.is_ascii_graphic())
                && value.chars().all(|c| matches!(c, '\t' | ' '..='~'))
        })
    };
    text.len() <= MAX_BAGGAGE && text.split(',').all(is_member)
}

fn is_made_of(text: &str, allows: impl Fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(allows)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

    #[test]
    fn only_a_well_formed_parent_is_read() {
        let read = |text: &str| Context::read(text, None).map(|it| it.traceparent());
        let later = format!("cc{}-more", &PARENT[2..]);
        for good in [PARENT, &format!(" {PARENT}\t"), &later] {
            assert_eq!(read(good).as_deref(), Some(PARENT), "{good}");
        }
        for bad in [
            "",
            &PARENT[..54],
            &PARENT.to_uppercase(),
            &format!("{PARENT}-more"),
            &format!("ff{}", &PARENT[2..]),
            &PARENT.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
            &PARENT.replace("00f067aa0ba902b7", &"0".repeat(16)),
            &PARENT.replace("00f067aa0ba902b7", "f067aa0ba902b7"),
            &PARENT.replace("af", "é"),
        ] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_state_is_tidied_bounded_or_dropped() {
        let read = |state: &str| Context::read(PARENT, Some(state)).unwrap().state;
        assert_eq!(read("a=1 ,, t@v=x y").as_deref(), Some("a=1,t@v=x y"));
        let long = format!("a=1,b={},c=3", "x".repeat(MAX_STATE));
        assert_eq!(read(&long).as_deref(), Some("a=1,c=3"));
        for bad in ["", "a", "A=1", "a=", "a=1\r\nb: 2", "a=é"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    #[test]
    fn baggage_is_a_bounded_list_of_pairs() {
        assert!(is_baggage("tenant=a%20b, stage = test;ttl=1,empty="));
        let long = format!("a={}", "x".repeat(MAX_BAGGAGE));
        for bad in ["", "tenant", "=1", "a=1\nb=2", "a=1,\r\nb=2", &long] {
            assert!(!is_baggage(bad), "{bad}");
        }
    }
}
