//! Parses a call's arguments strictly, so that no server can interpret them differently.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::protocol::Raw;

const MAX_BYTES: u64 = 4 << 20;
const MAX_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 64;

/// An object in which no two keys differ only in case, at any depth.
pub struct Arguments(pub Value);

/// Why no condition may read a call's arguments.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentsError {
    /// Servers could interpret them in different ways.
    #[error("{0}")]
    Ambiguous(String),
    #[error("the arguments are too large to check")]
    TooLarge,
}

/// A key that a condition looks up.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyRead {
    /// The path to the object that holds the key, or `None` if it could be any object.
    pub within: Option<Vec<String>>,
    pub name: String,
}

impl Arguments {
    pub fn none() -> Arguments {
        Arguments(Map::new().into())
    }

    pub fn read(raw: Option<&Raw>) -> Result<Arguments, ArgumentsError> {
        let Some(raw) = raw.filter(|raw| !raw.is("null")) else {
            return Ok(Arguments::none());
        };
        let json = raw.json().filter(|_| raw.size() <= MAX_BYTES);
        let json = json.ok_or(ArgumentsError::TooLarge)?;
        let (values, failure) = Default::default();
        let reader = StrictReader {
            depth: 0,
            values: &values,
            failure: &failure,
        };
        let why = match reader.deserialize(&mut serde_json::Deserializer::from_str(json)) {
            Ok(object @ Value::Object(_)) => return Ok(Arguments(object)),
            Ok(_) => "the arguments are not an object",
            Err(_) => "the arguments have a number out of range or text that is not Unicode",
        };
        let ambiguous = ArgumentsError::Ambiguous(why.into());
        Err(failure.take().unwrap_or(ambiguous))
    }

    /// Rejects a key that a condition would miss, but that a case-insensitive server would accept.
    pub fn check_spelling(&self, reads: &[KeyRead]) -> Result<(), ArgumentsError> {
        for KeyRead { within, name } in reads {
            let mut path = within.iter().flatten();
            let start = path.try_fold(&self.0, |value, key| value.get(key));
            let folded = fold(name);
            let is_variant = |key: &str| key != name && fold(key) == folded;
            if start.is_some_and(|start| has_key(start, within.is_none(), &is_variant)) {
                let why = format!("the key `{name}` is spelled in another case");
                return Err(ArgumentsError::Ambiguous(why));
            }
        }
        Ok(())
    }
}

fn has_key(value: &Value, at_any_depth: bool, predicate: &impl Fn(&str) -> bool) -> bool {
    let below = |value| at_any_depth && has_key(value, true, predicate);
    match value {
        Value::Object(members) => {
            members.keys().any(|key| predicate(key)) || members.values().any(below)
        }
        Value::Array(items) => items.iter().any(below),
        _ => false,
    }
}

/// Folds case in both directions, so that the long s and the Kelvin sign equal their ASCII letters,
/// as they do in Go.
fn fold(key: &str) -> String {
    key.to_lowercase().to_uppercase()
}

/// Builds a `Value`, while rejecting repeated keys and bounding depth and size.
#[derive(Clone, Copy)]
struct StrictReader<'a> {
    depth: usize,
    values: &'a Cell<usize>,
    failure: &'a Cell<Option<ArgumentsError>>,
}

impl StrictReader<'_> {
    fn fail<T, E: Error>(self, failure: ArgumentsError) -> Result<T, E> {
        self.failure.set(Some(failure));
        Err(E::custom("refused"))
    }
}

impl<'de> DeserializeSeed<'de> for StrictReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        self.values.set(self.values.get() + 1);
        if self.depth > MAX_DEPTH || self.values.get() > MAX_VALUES {
            return self.fail(ArgumentsError::TooLarge);
        }
        let depth = self.depth + 1;
        json.deserialize_any(StrictReader { depth, ..self })
    }
}

impl<'de> Visitor<'de> for StrictReader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let (mut members, mut seen) = (Map::new(), HashSet::new());
        while let Some(key) = object.next_key::<String>()? {
            if !seen.insert(fold(&key)) {
                let key = key.escape_debug().to_string();
                let why = format!("the key `{key:.60}` is repeated, in the same or another case");
                return self.fail(ArgumentsError::Ambiguous(why));
            }
            members.insert(key, object.next_value_seed(self)?);
        }
        Ok(members.into())
    }
}
