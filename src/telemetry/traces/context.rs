//! W3C Trace Context and Baggage, whose names are the same in `_meta` and in HTTP headers.

use std::sync::Arc;

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
pub const BAGGAGE: &str = "baggage";

const SAMPLED: u8 = 1;
const RANDOM_ID: u8 = 2;
/// The sizes that the two standards require to be passed on.
const MAX_STATE: usize = 512;
const MAX_BAGGAGE: usize = 8192;
const MAX_STATE_MEMBERS: usize = 32;

/// A span's place in its trace.
#[derive(Clone, Debug, PartialEq)]
pub struct Context {
    pub trace_id: [u8; 16],
    pub(super) span_id: [u8; 8],
    pub(super) flags: u8,
    /// Printable ASCII.
    pub state: Option<Arc<str>>,
}

impl Context {
    /// A malformed `parent` counts as none, and takes its `state` with it.
    pub fn read(parent: &str, state: Option<&str>) -> Option<Context> {
        let mut fields = parent.trim_ascii().split('-');
        let [version] = lower_hex(fields.next()?)?;
        let trace_id = lower_hex(fields.next()?).filter(|id| *id != [0; 16])?;
        let span_id = lower_hex(fields.next()?).filter(|id| *id != [0; 8])?;
        let [flags] = lower_hex(fields.next()?)?;
        // Later versions may add fields.
        let is_whole = version != 0xff && (version > 0 || fields.next().is_none());
        is_whole.then(|| Context {
            trace_id,
            span_id,
            flags: flags & (SAMPLED | RANDOM_ID),
            state: state.and_then(read_state),
        })
    }

    /// A new span under `parent`, or at the root of a new trace.
    pub(super) fn under(parent: Option<&Context>) -> Context {
        Context {
            trace_id: parent.map_or_else(Context::new_trace_id, |parent| parent.trace_id),
            span_id: fastrand::u64(1..).to_be_bytes(),
            flags: parent.map_or(0, |parent| parent.flags),
            state: parent.and_then(|parent| parent.state.clone()),
        }
    }

    pub fn new_trace_id() -> [u8; 16] {
        fastrand::u128(1..).to_be_bytes()
    }

    pub(super) fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    pub(super) fn set_sampled(&mut self, is_sampled: bool) {
        self.flags = self.flags & !SAMPLED | u8::from(is_sampled);
    }

    pub fn traceparent(&self) -> String {
        let trace = u128::from_be_bytes(self.trace_id);
        let span = u64::from_be_bytes(self.span_id);
        format!("00-{trace:032x}-{span:016x}-{:02x}", self.flags)
    }
}

fn lower_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    (!text.contains(char::is_uppercase)).then_some(bytes)
}

/// The members that fit, from the first, which is the newest.
fn read_state(state: &str) -> Option<Arc<str>> {
    let members = state.split(',').map(str::trim_ascii);
    let mut kept = String::new();
    for member in members.filter(|it| !it.is_empty()).take(MAX_STATE_MEMBERS) {
        let (key, value) = member.split_once('=')?;
        let in_key = |c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-' | '*' | '/' | '@');
        let in_value = |c| matches!(c, ' '..='~') && c != '=';
        if !(is_made_of(key, in_key) && is_made_of(value, in_value)) {
            return None;
        }
        let comma = if kept.is_empty() { "" } else { "," };
        if kept.len() + comma.len() + member.len() <= MAX_STATE {
            kept.extend([comma, member]);
        }
    }
    (!kept.is_empty()).then(|| kept.into())
}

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
