//! Every reader of JSON accepts what serde_json accepts, and finds in it what serde_json finds.

use std::collections::HashSet;
use std::sync::LazyLock;

use bytes::Bytes;

use crate::oracle::{self, members, named};
use crate::policy::arguments::Arguments;
use crate::protocol::header_param::{self, HeaderParam};
use crate::protocol::{Envelope, Message, Object, Raw, canonical, code, strict, write};
use crate::spooled;

/// The scanner's limit under the fuzzer.
const MAX_MEMBERS: usize = 12;
const MAX_BATCH: usize = 4;

pub fn check(input: &[u8]) {
    let (source, json) = (Bytes::copy_from_slice(input), oracle::json(input));
    one_level(&source, json);
    envelope(&source, json);
    from_a_client(&source, json);
    spooled::check(input, json);
    if let Some(json) = json {
        let raw = Raw::Memory(json.to_owned().into());
        at_every_level(&raw, json);
        mirrored(&raw);
    }
}

pub(crate) fn is_wide(json: &str) -> bool {
    members(json).is_some_and(|members| members.len() > MAX_MEMBERS)
}

pub(crate) fn assert_same(object: &Object, json: &str) {
    let expected = members(json).unwrap();
    assert_eq!(object.len(), expected.len());
    for ((key, value), (name, text)) in object.iter().zip(expected) {
        assert_eq!(oracle::text(value), text);
        match oracle::string(name) {
            Some(name) => assert_eq!(key.name(), name),
            None => assert_eq!(key.as_bytes(), &name.as_bytes()[1..name.len() - 1]),
        }
    }
}

fn one_level(source: &Bytes, json: Option<&str>) {
    let raw = Raw::Memory(source.clone());
    let items = raw
        .items()
        .map(|items| items.iter().map(oracle::text).collect::<Vec<_>>());
    let expected = json.and_then(oracle::items);
    assert_eq!(items.is_some(), expected.is_some());
    assert_eq!(
        items.unwrap_or_default(),
        expected.clone().unwrap_or_default()
    );
    let batch = Envelope::batch(source, MAX_BATCH).and_then(Result::ok);
    let fits = expected.filter(|items| (1..=MAX_BATCH).contains(&items.len()));
    assert_eq!(batch.unwrap_or_default(), fits.unwrap_or_default());

    let expected = json.filter(|json| json.starts_with('{') && !is_wide(json));
    assert_eq!(raw.object().is_some(), expected.is_some());
    if let Some((object, json)) = raw.object().zip(expected) {
        assert_same(&object, json);
        assert_same(
            &object,
            oracle::json(object.to_raw().bytes().unwrap()).unwrap(),
        );
        assert_eq!(object.size(), object.to_raw().size());
        assert_eq!(
            object.get("id").and_then(Raw::json),
            named(json, "id").pop()
        );
    }
}

fn envelope(source: &Bytes, json: Option<&str>) {
    let parsed = Envelope::parse(source);
    let Some(json) = json else {
        return assert!(parsed.is_err());
    };
    let opened = ["params", "result"].map(|name| named(json, name));
    let fits = !opened.concat().into_iter().chain([json]).any(is_wide);
    assert_eq!(parsed.is_ok(), json.starts_with('{') && fits);
    match parsed {
        Ok(envelope) => {
            for (object, values) in [envelope.params, envelope.result].iter().zip(opened) {
                let last = values.into_iter().rfind(|value| value.starts_with('{'));
                assert_same(object, last.unwrap_or("{}"));
            }
        }
        Err(invalid) => assert_ne!(invalid.error.code(), code::PARSE_ERROR),
    }
}

/// Checks that an accepted message has only one reading, and that a server is sent that one.
fn from_a_client(source: &Bytes, json: Option<&str>) {
    let (message, meta) = match strict::read(source) {
        Ok(read) => read,
        Err(invalid) => {
            let refusal = oracle::written(write::error(&invalid.id, &invalid.error));
            return assert!(oracle::json(refusal.as_bytes()).is_some());
        }
    };
    assert!(!strict::nests_too_deep(source));
    let json = json.unwrap();
    let params = named(json, "params").pop().unwrap_or("{}");
    assert_unambiguous(json, &["id", "method", "params"]);
    assert_unambiguous(params, &["name", "arguments", "uri", "_meta", "taskId"]);
    let Message::Request(request) = message else {
        return;
    };
    assert_eq!(named(json, "id"), [oracle::text(&request.id)]);
    let sent = write::request(1, request.method, &request.params, &meta, &[]);
    let sent = write::on_one_line(sent.into_bytes().unwrap());
    assert!(!sent.contains(&b'\n') && !sent.contains(&b'\r'));
    let sent = named(oracle::json(&sent).unwrap(), "params")[0];
    for name in ["name", "arguments", "uri"] {
        let received = named(params, name).into_iter();
        let received: Vec<_> = received
            .map(|json| json.replace(['\n', '\r'], ""))
            .collect();
        assert_eq!(named(sent, name), received);
    }
}

fn assert_unambiguous(json: &str, known: &[&str]) {
    // Names are compared as Java does, which also covers Go's way.
    let fold = |name: &str| -> String {
        let letter = |c: char| {
            c.to_lowercase()
                .next()?
                .to_uppercase()
                .next()
                .filter(|_| c.to_uppercase().len() == 1)
        };
        name.chars().map(|c| letter(c).unwrap_or(c)).collect()
    };
    let mut seen = HashSet::new();
    let members = members(json).into_iter().flatten();
    for name in members.filter_map(|(name, _)| oracle::string(name)) {
        assert!(
            known
                .iter()
                .all(|known| *known == name || fold(known) != fold(&name)),
            "{name}"
        );
        assert!(seen.insert(name));
    }
}

fn at_every_level(raw: &Raw, json: &str) {
    let all = oracle::descendants(json);
    let is_too_deep = |(value, depth): &(&str, usize)| {
        value.starts_with(['[', '{']) && *depth >= strict::MAX_NESTING
    };
    assert_eq!(
        strict::nests_too_deep(json.as_bytes()),
        all.iter().any(is_too_deep)
    );
    let has_wide = all.iter().any(|(value, _)| is_wide(value));
    assert_eq!(raw.check_member_count().is_err(), has_wide);
    assert_eq!(raw.open().is_err(), is_wide(json));
    assert_eq!(raw.string().map(String::from), oracle::string(json));

    if let Ok(Arguments(read)) = Arguments::read(Some(raw))
        && json != "null"
    {
        assert_eq!(Some(read), oracle::value(json));
        all.iter()
            .for_each(|(value, _)| assert_unambiguous(value, &[]));
    }
    // Deeper values are shown in the same way, and would take most of the time.
    if !has_wide && all.iter().all(|(_, depth)| *depth < 12) {
        let shown = canonical::text(raw);
        let shown = oracle::json(shown.as_bytes()).unwrap();
        assert_eq!(oracle::value(shown), oracle::value(json));
    }
}

/// Checks that the header made for a parameter would be accepted for it.
fn mirrored(raw: &Raw) {
    const SCHEMA: &str = r#"{"properties":{"id":{"type":"integer","x-mcp-header":"Id"}}}"#;
    static USUAL: LazyLock<Vec<HeaderParam>> =
        LazyLock::new(|| header_param::find(&Raw::literal(SCHEMA)).unwrap());
    for mirror in header_param::find(raw)
        .unwrap_or_default()
        .iter()
        .chain(&*USUAL)
    {
        if mirror.check(Some(raw)).is_ok() {
            assert!(mirror.agrees(Some(raw), mirror.value(Some(raw)).iter()));
        }
    }
}
