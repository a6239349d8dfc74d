//! A JSON object opened one level deep: its members in order, each value still raw.

use std::borrow::Cow;

use bytes::Bytes;

use super::{Raw, Rope};

/// The member names that most messages have. As constants, they need no counted reference to the
/// message's buffer.
const COMMON_KEYS: [&str; 14] = [
    "jsonrpc",
    "id",
    "method",
    "params",
    "result",
    "name",
    "arguments",
    "_meta",
    "content",
    "resultType",
    "io.modelcontextprotocol/protocolVersion",
    "io.modelcontextprotocol/clientInfo",
    "io.modelcontextprotocol/clientCapabilities",
    "io.modelcontextprotocol/serverInfo",
];

/// A JSON object whose members keep their order, their repetitions and the spelling of their values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object(Vec<(Key, Raw)>);

/// A member's name as it stands between the quotes, with needless escapes removed so that
/// every spelling of a name compares equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(Bytes);

impl Key {
    /// Makes a key from any text, escaping it as JSON requires.
    pub fn new(name: &str) -> Key {
        let quoted = Bytes::from(serde_json::Value::from(name).to_string());
        Key(quoted.slice(1..quoted.len() - 1))
    }

    /// Makes a key from `quoted`, a JSON string that lies within `source`.
    pub fn from_quoted(source: &Bytes, quoted: &str) -> Key {
        let inner = quoted
            .get(1..quoted.len().saturating_sub(1))
            .unwrap_or_default();
        if let Some(common) = COMMON_KEYS.iter().find(|common| **common == inner) {
            return Key::from(*common);
        }
        // A name with a lone surrogate cannot be decoded, and equals none that we look for.
        if inner.contains('\\')
            && let Ok(name) = serde_json::from_str::<String>(quoted)
        {
            return Key::new(&name);
        }
        Key(source.slice_ref(inner.as_bytes()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The name with its escapes decoded.
    pub fn name(&self) -> Cow<'_, str> {
        let text = String::from_utf8_lossy(&self.0);
        if text.contains('\\') {
            serde_json::from_str(&format!("\"{text}\"")).map_or(text, Cow::Owned)
        } else {
            text
        }
    }
}

/// Makes a key from a name that needs no escaping.
impl From<&'static str> for Key {
    fn from(name: &'static str) -> Key {
        Key(Bytes::from_static(name.as_bytes()))
    }
}

impl Object {
    pub const fn new() -> Object {
        Object(Vec::new())
    }

    pub(super) fn with_capacity(members: usize) -> Object {
        Object(Vec::with_capacity(members))
    }

    /// The value of a member. Of repeated names the last counts, as in the common JSON parsers.
    pub fn get(&self, name: &str) -> Option<&Raw> {
        let mut members = self.0.iter().rev();
        members.find_map(|(key, value)| (key.0 == name.as_bytes()).then_some(value))
    }

    /// Like `get`, but `null` counts as absent, since some peers send it for optional members.
    pub fn get_non_null(&self, name: &str) -> Option<&Raw> {
        self.get(name).filter(|value| !value.is("null"))
    }

    pub fn string(&self, name: &str) -> Option<Cow<'_, str>> {
        self.get(name)?.string()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value.is("true"))
    }

    /// Replaces a member where it stands, or appends it.
    pub fn set(&mut self, key: impl Into<Key>, value: Raw) {
        let key = key.into();
        let mut found = false;
        for (_, old) in self.0.iter_mut().filter(|(name, _)| *name == key) {
            *old = value.clone();
            found = true;
        }
        if !found {
            self.0.push((key, value));
        }
    }

    pub fn with(mut self, key: impl Into<Key>, value: Raw) -> Object {
        self.set(key, value);
        self
    }

    /// Appends a member without looking for an earlier one of its name.
    pub fn push(&mut self, key: Key, value: Raw) {
        self.0.push((key, value));
    }

    pub fn remove(&mut self, name: impl AsRef<[u8]>) -> Option<Raw> {
        let named = |(key, _): &mut (Key, Raw)| key.0 == name.as_ref();
        Some(self.0.extract_if(.., named).last()?.1)
    }

    /// Replaces the values for which `replace` gives another, and drops those that become `null`.
    pub fn replace_values(&mut self, mut replace: impl FnMut(&Raw) -> Option<Raw>) {
        self.0.retain_mut(|(_, value)| match replace(value) {
            Some(new) => {
                *value = new;
                !value.is("null")
            }
            None => true,
        });
    }

    pub fn retain(&mut self, keeps: impl Fn(&Key) -> bool) {
        self.0.retain(|(key, _)| keeps(key));
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Key, Raw)> {
        self.0.iter()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Raw> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The length of the serialised object in bytes.
    pub fn size(&self) -> u64 {
        let member = |(key, value): &(Key, Raw)| key.0.len() as u64 + 4 + value.size();
        (self.0.iter().map(member).sum::<u64>() + 1).max(2)
    }

    pub fn write(&self, out: &mut Rope) {
        out.text("{");
        self.write_members(out);
        out.text("}");
    }

    /// Writes the members without the braces, for a caller that adds its own.
    pub fn write_members(&self, out: &mut Rope) {
        for (index, (key, value)) in self.0.iter().enumerate() {
            out.text(if index == 0 { "\"" } else { ",\"" });
            out.copy(&key.0);
            out.text("\":");
            out.raw(value);
        }
    }

    /// Serialises the object. Its members must all be in memory.
    pub fn to_raw(&self) -> Raw {
        let mut out = Rope::with_capacity(self.size() as usize);
        self.write(&mut out);
        out.into_bytes().map_or(Raw::NULL, Raw::Memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(json: &'static str) -> Object {
        Raw::literal(json).object().unwrap()
    }

    #[test]
    fn values_keep_their_spelling_and_order() {
        let json = r#"{"z":123456789012345678901234567890,"a":1.10,"t":"\ud83d","\ud83d":[1, 2]}"#;
        assert!(object(json).to_raw().is(json));
        assert_eq!(object(json).size(), json.len() as u64);
        assert_eq!(Object::new().size(), 2);
    }

    #[test]
    fn an_escaped_name_is_the_same_name() {
        assert_eq!(object(r#"{"n\u0061me":"x"}"#).string("name").unwrap(), "x");
    }

    #[test]
    fn edits_reach_every_copy_of_a_repeated_name() {
        let mut repeated = object(r#"{"a":1,"b":2,"a":3}"#);
        assert!(repeated.get("a").unwrap().is("3"));
        repeated.set("a", Raw::NULL);
        assert!(repeated.to_raw().is(r#"{"a":null,"b":2,"a":null}"#));
        repeated.remove("a");
        assert!(repeated.to_raw().is(r#"{"b":2}"#));
    }
}
