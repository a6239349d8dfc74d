//! A borrowed JSON tree for validating definitions. It is parsed as strictly as a `Value`, but
//! without copying every string and hashing every key, which adds up over thousands of tools.

use std::borrow::Cow;
use std::fmt;
use std::ops::Index;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

#[derive(derive_more::IsVariant)]
pub enum Tree<'a> {
    Null,
    Boolean,
    Number(f64),
    String(Cow<'a, str>),
    Array(Vec<Tree<'a>>),
    Object(Vec<(Tree<'a>, Tree<'a>)>),
}

impl<'a> Tree<'a> {
    /// The member called `name`. If the key is repeated the last wins, as in common JSON parsers.
    pub fn get(&self, name: &str) -> Option<&Tree<'a>> {
        let Tree::Object(members) = self else {
            return None;
        };
        let mut members = members.iter().rev();
        members.find_map(|(key, value)| (key.as_str() == Some(name)).then_some(value))
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Tree::String(text) => Some(text),
            _ => None,
        }
    }
}

/// A missing member is null.
impl<'a> Index<&str> for Tree<'a> {
    type Output = Tree<'a>;

    fn index(&self, name: &str) -> &Tree<'a> {
        self.get(name).unwrap_or(&Tree::Null)
    }
}

impl<'a> Deserialize<'a> for Tree<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Tree<'a>, D::Error> {
        json.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'a> Visitor<'a> for TreeVisitor {
    type Value = Tree<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Tree<'a>, E> {
        Ok(Tree::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Tree<'a>, E> {
        Ok(Tree::Boolean)
    }

    fn visit_u64<E>(self, number: u64) -> Result<Tree<'a>, E> {
        Ok(Tree::Number(number as f64))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Tree<'a>, E> {
        Ok(Tree::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Tree<'a>, E> {
        Ok(Tree::Number(number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Tree<'a>, E> {
        Ok(Tree::String(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Tree<'a>, E> {
        Ok(Tree::String(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Tree<'a>, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Tree::Array)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Tree<'a>, A::Error> {
        let members = std::iter::from_fn(|| members.next_entry().transpose());
        members.collect::<Result<_, _>>().map(Tree::Object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_accepts_what_a_value_does() {
        let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
        let valid = r#"{"a":[-1,2,0.5,true,null,"\n"]}"#;
        for json in [valid, r#"{"\ud83d":1}"#, r#"["\ud83d"]"#, "[1e999]", &deep] {
            let as_value = serde_json::from_str::<serde_json::Value>(json).is_ok();
            assert_eq!(
                serde_json::from_str::<Tree>(json).is_ok(),
                as_value,
                "{json}"
            );
        }
    }

    #[test]
    fn the_last_of_a_name_counts_however_it_is_spelled() {
        let tree: Tree = serde_json::from_str(r#"{"a":"first","\u0061":"last"}"#).unwrap();
        assert_eq!(tree["a"].as_str(), Some("last"));
    }
}
