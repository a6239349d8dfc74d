//! The recording of a probe: what it shows beyond the error, and its text with secrets masked.

use http::header::{self, AUTHORIZATION};
use http::{HeaderMap, HeaderName, Method, StatusCode};
use itertools::Itertools;
use secrecy::SecretString;
use serde_json::Value;

use super::report::TranscriptFrame;
use crate::config::sounds_secret;
use crate::outbound::{Probe, Recording, TapEvent};
use crate::protocol::headers::{self, EVENT_STREAM, SESSION_ID, has_content_type};
use crate::telemetry::Mask;

const MAX_FRAME: usize = 64 << 10;
const MAX_EVIDENCE: usize = 5000;
/// The shortest value that is masked. Shorter ones also occur in ordinary text.
const MIN_SECRET: usize = 8;

/// Request headers that are not shown, because they are the same on every request.
const ROUTINE_REQUEST_HEADERS: [HeaderName; 4] = [
    header::ACCEPT,
    header::CONTENT_TYPE,
    header::HOST,
    header::USER_AGENT,
];
/// The only response headers that are shown. Any other may be a cookie or a token.
const SHOWN_RESPONSE_HEADERS: [HeaderName; 8] = [
    header::CONTENT_TYPE,
    header::CONTENT_ENCODING,
    header::LOCATION,
    header::WWW_AUTHENTICATE,
    header::RETRY_AFTER,
    header::SERVER,
    header::VIA,
    SESSION_ID,
];

pub struct Transcript<'a> {
    probe: &'a Probe,
    recording: Recording,
    /// Masks the tokens and session ids seen during the probe, which are not in the configuration.
    observed_secrets: Mask,
}

impl Transcript<'_> {
    pub fn of(probe: &Probe) -> Transcript<'_> {
        let recording = probe.recording();
        let events = recording.events.iter();
        let secrets = events
            .flat_map(|(_, event)| secrets_in(event))
            .filter(|secret| secret.len() >= MIN_SECRET)
            .unique();
        let observed_secrets = Mask::new(&secrets.map(SecretString::from).collect_vec());
        Transcript {
            probe,
            recording,
            observed_secrets,
        }
    }

    fn events(&self) -> impl DoubleEndedIterator<Item = &TapEvent> {
        self.recording.events.iter().map(|(_, event)| event)
    }

    fn responses(&self) -> impl DoubleEndedIterator<Item = (StatusCode, &HeaderMap)> {
        self.events().filter_map(|event| match event {
            TapEvent::Response(_, status, headers) => Some((*status, headers)),
            _ => None,
        })
    }

    pub fn completed_handshake(&self) -> bool {
        self.recording.handshake.is_some()
    }

    pub fn has_status(&self, wanted: StatusCode) -> bool {
        self.responses().any(|(status, _)| status == wanted)
    }

    pub fn last_header(&self, name: HeaderName) -> Option<String> {
        let mut newest_first = self.responses().rev();
        let value = newest_first.find_map(|(_, headers)| headers.get(&name))?;
        Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
    }

    pub fn has_json_rpc(&self) -> bool {
        let is_rpc = |bytes| memchr::memmem::find(bytes, b"\"jsonrpc\"").is_some();
        self.events()
            .any(|event| matches!(event, TapEvent::Received(bytes) if is_rpc(bytes)))
    }

    pub fn has_sent_credentials(&self) -> bool {
        self.events().any(|event| {
            let TapEvent::Request(_, uri, headers) = event else {
                return false;
            };
            let pairs = uri.query().unwrap_or_default().split('&');
            let in_query = pairs.filter_map(|pair| Some(pair.split_once('=')?.0));
            let in_headers = headers.keys().map(HeaderName::as_str);
            let in_headers = in_headers.filter(|name| *name != header::PROXY_AUTHORIZATION);
            in_headers.chain(in_query).any(sounds_secret)
        })
    }

    /// Whether the recording ends with an HTTP+SSE stream that was requested or opened, but sent
    /// nothing.
    pub fn awaits_first_event(&self) -> bool {
        !self.completed_handshake()
            && match self.events().next_back() {
                Some(TapEvent::Request(Method::GET, ..)) => true,
                Some(TapEvent::Response(Method::GET, StatusCode::OK, headers)) => {
                    has_content_type(headers, EVENT_STREAM)
                }
                _ => false,
            }
    }

    pub fn mask(&self, text: &str) -> String {
        truncate(self.redact(text), MAX_EVIDENCE)
    }

    fn redact(&self, text: &str) -> String {
        let text = self.probe.server().mask().apply(text);
        self.observed_secrets.apply(&text)
    }

    pub fn frames(&self) -> Vec<TranscriptFrame> {
        let frame = |(at, event): &(std::time::Duration, TapEvent)| {
            let text = match event {
                TapEvent::Sent(bytes) | TapEvent::Received(bytes) => self.redact_json(bytes),
                TapEvent::Oversized => "(a message of more than 4 MiB)".into(),
                TapEvent::Request(method, uri, all) => self.redact(&format!(
                    "{method} {uri}{}",
                    format_headers(all, |name| !ROUTINE_REQUEST_HEADERS.contains(name))
                )),
                TapEvent::Response(_, status, all) => self.redact(&format!(
                    "HTTP {status}{}",
                    format_headers(all, |name| SHOWN_RESPONSE_HEADERS.contains(name))
                )),
            };
            let is_sent = matches!(event, TapEvent::Sent(_) | TapEvent::Request(..));
            TranscriptFrame {
                at_ms: at.as_millis(),
                is_sent,
                text: truncate(text, MAX_FRAME),
            }
        };
        let frames = self.recording.events.iter().map(frame);
        let left_out = self.recording.left_out;
        let rest = (left_out > 0).then(|| TranscriptFrame {
            at_ms: self.probe.elapsed().as_millis(),
            is_sent: false,
            text: format!("({left_out} more frames are left out)"),
        });
        let frames = frames.filter(|frame| !frame.text.is_empty());
        frames.chain(rest).collect()
    }

    /// Masks secrets in a message, also where JSON escapes spell them differently.
    fn redact_json(&self, bytes: &[u8]) -> String {
        let text = self.redact(String::from_utf8_lossy(bytes).trim());
        let tree: Value = serde_json::from_str(&text).unwrap_or_default();
        let mut redacted = tree.clone();
        self.redact_tree(&mut redacted);
        if redacted == tree {
            text
        } else {
            redacted.to_string()
        }
    }

    /// Masks every string in `tree`.
    fn redact_tree(&self, tree: &mut Value) {
        match tree {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_tree(item)),
            Value::Object(members) => members.values_mut().for_each(|one| self.redact_tree(one)),
            _ => {}
        }
    }
}

fn secrets_in(event: &TapEvent) -> Vec<&str> {
    let (all, query) = match event {
        // HTTP+SSE has its session in the query.
        TapEvent::Request(_, uri, all) => (all, uri.query()),
        TapEvent::Response(_, _, all) => (all, None),
        _ => return Vec::new(),
    };
    let values = [AUTHORIZATION, header::PROXY_AUTHORIZATION, SESSION_ID].map(|name| all.get(name));
    let values = values.into_iter().flatten();
    let tokens = values.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    tokens.chain(query).collect()
}

fn format_headers(all: &HeaderMap, is_shown: impl Fn(&HeaderName) -> bool) -> String {
    let line = |(name, value): (&HeaderName, &http::HeaderValue)| {
        if value.is_sensitive() || name == headers::SESSION_ID {
            format!("; {name}: ***")
        } else {
            format!("; {name}: {}", String::from_utf8_lossy(value.as_bytes()))
        }
    };
    let shown = all.iter().filter(|(name, _)| is_shown(name));
    shown.map(line).collect()
}

fn truncate(text: String, max_bytes: usize) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(max_bytes));
    match rest.len() {
        0 => text,
        more => format!("{kept}… ({more} more bytes)"),
    }
}
