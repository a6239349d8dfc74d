//! JSON as serde_json reads it. Values stay text, since `Value` cannot hold all that is valid:
//! repeated names, lone surrogates, huge numbers and deep nesting.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::protocol::Rope;
use crate::{protocol::Raw, spool};

/// The one value in `input`, without the whitespace around it.
pub fn json(input: &[u8]) -> Option<&str> {
    let value: &RawValue = serde_json::from_str(str::from_utf8(input).ok()?).ok()?;
    Some(value.get())
}

pub fn string(json: &str) -> Option<String> {
    json.starts_with('"')
        .then(|| serde_json::from_str(json).ok())?
}

/// Each name, in its quotes, and its value.
pub fn members(json: &str) -> Option<Vec<(&str, &str)>> {
    let read = || serde_json::Deserializer::from_str(json).deserialize_map(Members);
    json.starts_with('{').then(|| read().unwrap())
}

pub fn items(json: &str) -> Option<Vec<&str>> {
    let read = || serde_json::from_str::<Vec<&RawValue>>(json).unwrap();
    json.starts_with('[')
        .then(|| read().into_iter().map(RawValue::get).collect())
}

/// The values of all members with this name.
pub fn named<'a>(json: &'a str, wanted: &str) -> Vec<&'a str> {
    let members = members(json).unwrap_or_default().into_iter();
    let named = members.filter(|(name, _)| string(name).as_deref() == Some(wanted));
    named.map(|(_, value)| value).collect()
}

/// A value and all that are in it, each with the number of brackets around it.
pub fn descendants(json: &str) -> Vec<(&str, usize)> {
    let mut all = vec![(json, 0)];
    let mut next = 0;
    while let Some(&(parent, depth)) = all.get(next) {
        let values = members(parent)
            .into_iter()
            .flatten()
            .map(|(_, value)| value);
        let children = values.chain(items(parent).into_iter().flatten());
        all.extend(children.map(|child| (child, depth + 1)));
        next += 1;
    }
    all
}

/// `Value`'s own reader gives one name of serde_json's a meaning, which JSON does not.
pub fn value(json: &str) -> Option<Value> {
    if let Some(members) = members(json) {
        let member = |(name, inner)| Some((string(name)?, value(inner)?));
        members.into_iter().map(member).collect()
    } else if let Some(items) = items(json) {
        items.into_iter().map(value).collect()
    } else {
        serde_json::from_str(json).ok()
    }
}

/// The text of a value, wherever it is kept.
pub fn text(value: &Raw) -> String {
    String::from_utf8(spool::read(value, 0, value.size()).unwrap().into()).unwrap()
}

pub fn written(message: Rope) -> String {
    message.into_pieces().map(|piece| text(&piece)).collect()
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a str, &'a str)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            members.push((name.get(), value.get()));
        }
        Ok(members)
    }
}
