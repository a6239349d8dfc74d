//! A map of settings, laid over the same map of earlier files. A key that nobody asks for is
//! reported as unknown.

use std::collections::HashMap;
use std::fmt::Display;

use super::key::ConfigKey;
use super::reader::{ConfigReader, Field};
use super::values;
use crate::config::diagnostic::{quoted_redacted, suggestion};

/// The keys that people and editors add as comments, in any section.
pub const COMMENT_KEYS: &[&str] = &["$schema", "$comment", "_comment", "//", "description"];

/// One map of settings, merged across files.
#[must_use = "`finish` reports the unknown keys"]
pub struct ConfigSection<'a> {
    /// The entries, in the order of the files.
    fields: Vec<Field<'a>>,
    known: Vec<ConfigKey>,
}

impl<'a> ConfigSection<'a> {
    pub fn new(layers: impl IntoIterator<Item = Field<'a>>) -> Self {
        let fields = layers.into_iter().filter_map(Field::entries).flatten();
        ConfigSection {
            fields: fields.collect(),
            known: Vec::new(),
        }
    }

    /// The top level of the `-c` files.
    pub fn top_level(reader: &'a ConfigReader) -> Self {
        ConfigSection::new(reader.roots())
    }

    /// The section of one value. If that is not a map, it reports so and returns `None`.
    pub fn of(field: Field<'a>) -> Option<Self> {
        Some(ConfigSection {
            fields: field.entries()?,
            known: Vec::new(),
        })
    }

    /// The key's value in each file that has it.
    pub fn layers(&mut self, key: ConfigKey) -> Vec<Field<'a>> {
        self.known.push(key);
        let fields = self.fields.iter().copied();
        fields.filter(|field| field.name == key.name).collect()
    }

    /// The key's value in the last file that has it.
    pub fn get(&mut self, key: ConfigKey) -> Option<Field<'a>> {
        self.layers(key).pop()
    }

    /// The key's value as `read` understands it.
    pub fn read<T>(
        &mut self,
        key: ConfigKey,
        read: impl FnOnce(Field<'a>) -> Option<T>,
    ) -> Option<T> {
        self.get(key).and_then(read)
    }

    /// The key's text as `parse` understands it.
    pub fn parse<T, E: Display>(
        &mut self,
        key: ConfigKey,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.get(key)?.parse(parse)
    }

    /// Whether the key is `true`.
    pub fn flag(&mut self, key: ConfigKey) -> bool {
        self.read(key, values::flag) == Some(true)
    }

    /// The key's one value, or the items of its list, that `read` accepts.
    pub fn one_or_more<T>(
        &mut self,
        key: ConfigKey,
        read: impl FnMut(Field<'a>) -> Option<T>,
    ) -> Option<Vec<T>> {
        Some(self.get(key)?.one_or_more(read))
    }

    /// Replaces a default with the key's value, if there is one.
    pub fn set<T>(
        &mut self,
        setting: &mut T,
        key: ConfigKey,
        read: impl FnOnce(Field<'a>) -> Option<T>,
    ) {
        if let Some(value) = self.read(key, read) {
            *setting = value;
        }
    }

    /// The items that `read` accepts of the key's list.
    pub fn list<T>(&mut self, key: ConfigKey, read: impl FnMut(Field<'a>) -> Option<T>) -> Vec<T> {
        self.get(key).map_or_else(Vec::new, |list| list.list(read))
    }

    /// The entries that `read` accepts of the key's map.
    pub fn map<T>(&mut self, key: ConfigKey, read: impl FnMut(Field<'a>) -> Option<T>) -> Vec<T> {
        self.get(key).map_or_else(Vec::new, |map| map.map(read))
    }

    /// The items that `read` accepts of the key's lists in all files, for settings that add up.
    pub fn all_items<T>(
        &mut self,
        key: ConfigKey,
        read: impl FnMut(Field<'a>) -> Option<T>,
    ) -> Vec<T> {
        let lists = self.layers(key).into_iter();
        lists.flat_map(Field::items).filter_map(read).collect()
    }

    pub fn section(&mut self, key: ConfigKey) -> ConfigSection<'a> {
        ConfigSection::new(self.layers(key))
    }

    /// The entries of a map whose keys are the user's names. Each name comes once, where it first
    /// appeared, with its last entry and then the entries which that one replaces.
    pub fn named(&mut self, key: ConfigKey) -> Vec<(Field<'a>, Vec<Field<'a>>)> {
        let mut named: Vec<(Field, Vec<Field>)> = Vec::new();
        let mut positions = HashMap::new();
        for field in self.section(key).fields {
            let position = *positions.entry(field.name).or_insert(named.len());
            match named.get_mut(position) {
                Some((last, replaced)) => replaced.push(std::mem::replace(last, field)),
                None => named.push((field, Vec::new())),
            }
        }
        named
    }

    /// Marks what is read from here on as [`Field::inactive`].
    pub fn make_inactive(&mut self) {
        for field in &mut self.fields {
            *field = field.inactive();
        }
    }

    /// Accepts the keys that `harmless` picks, without reading them.
    pub fn skip(&mut self, harmless: impl Fn(&str) -> bool) {
        self.fields.retain(|field| !harmless(field.name));
    }

    /// Refuses a setting that is planned but not built.
    pub fn refuse(&mut self, key: &str) {
        for field in self.fields.extract_if(.., |field| field.name == key) {
            field.report_key(format!("`{key}` is not supported by this version"));
        }
    }

    /// Like [`ConfigSection::finish`], and reports at `owner` each required key that is missing.
    pub fn finish_with(self, owner: Field, kind: &str) {
        let is_given = |key: &ConfigKey| self.fields.iter().any(|field| field.name == key.name);
        let mut missing = self.known.clone();
        missing.retain(|key| key.is_required && !is_given(key));
        if !self.finish() {
            for key in missing {
                owner.report_key(format!("{kind} needs `{}`", key.name));
            }
        }
    }

    /// Reports the keys that nobody asked for. Returns whether there was one, in which case a
    /// setting that seems to be missing is probably only misspelled.
    pub fn finish(mut self) -> bool {
        self.skip(|key| COMMENT_KEYS.contains(&key));
        let known = Vec::from_iter(self.known.iter().map(|key| key.name));
        self.fields.retain(|field| !known.contains(&field.name));
        #[cfg(test)]
        crate::config::tests::schema::note_asked(&self.fields, &known);
        for field in &self.fields {
            let hint = suggestion(field.name, known.iter().copied());
            field.report_key(format!("unknown key {}{hint}", quoted_redacted(field.name)));
        }
        !self.fields.is_empty()
    }
}
