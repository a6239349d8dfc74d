//! One value in a file, and the ways to read it.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::ConfigReader;
use crate::config::diagnostic::{Location, quoted, quoted_redacted};
use crate::config::model::USER_DIR;
use crate::config::parse::document::{ConfigDocument, MapEntry, Node, NodeValue};
use crate::config::parse::variables::{self, ExpandError};

/// One value in a file, with the key that it is under.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub reader: &'a ConfigReader<'a>,
    pub document: &'a ConfigDocument,
    /// The key; for an item of a list, the list's key.
    pub name: &'a str,
    key_location: Location,
    pub node: &'a Node,
    inactive: bool,
}

impl<'a> Field<'a> {
    pub(super) fn root(reader: &'a ConfigReader, document: &'a ConfigDocument) -> Option<Self> {
        let node = document.root.as_ref()?;
        Some(Field {
            reader,
            document,
            name: "",
            key_location: node.location,
            node,
            inactive: false,
        })
    }

    /// `what (file:line)`, by which messages point at this value.
    pub fn label(self, what: impl Display) -> String {
        format!("{what} ({})", self.document.cite(self.node.location))
    }

    /// Like [`Field::label`], with the line of the key.
    pub fn key_label(self, what: impl Display) -> String {
        format!("{what} ({})", self.document.cite(self.key_location))
    }

    /// The value under `key`, for a look ahead that reports nothing.
    pub fn member(self, key: &str) -> Option<Field<'a>> {
        Some(self.of_entry(self.node.member(key)?))
    }

    fn of_entry(self, entry: &'a MapEntry) -> Field<'a> {
        Field {
            name: &entry.key,
            key_location: entry.location,
            node: &entry.node,
            ..self
        }
    }

    /// The text with the variables expanded that can be, for a look ahead that reports nothing.
    pub fn peek_text(self) -> Option<String> {
        Some(variables::expand(self.as_written()?, self.reader.environment, |_, _| ()).0)
    }

    /// The same value as part of something that is disabled or replaced. It is still checked, but
    /// its variables and files need not exist.
    pub fn inactive(mut self) -> Self {
        self.inactive = true;
        self
    }

    /// Reports an error at the key.
    pub fn report_key(self, cause: impl Into<String>) {
        self.reader.report(self.key_location, cause);
    }

    /// Reports at the key that it needs another setting, unless that may be in a broken file.
    pub fn report_needs(self, cause: impl Into<String>) {
        if self.reader.all_files_parsed() {
            self.report_key(cause);
        }
    }

    /// Reports an error at the value. `message` continues from the key's name: "must be a list".
    pub fn reject<T>(self, message: impl Display) -> Option<T> {
        let subject = match self.name {
            "" => "the configuration".to_owned(),
            name => quoted_redacted(name),
        };
        // A value that is left out has no location of its own.
        let location = match self.node.value {
            NodeValue::Null => self.key_location,
            _ => self.node.location,
        };
        self.reader.report(location, format!("{subject} {message}"));
        None
    }

    /// The text as it was written, if the value is text.
    pub fn as_written(self) -> Option<&'a str> {
        self.node.text()
    }

    pub fn is_empty(self) -> bool {
        match &self.node.value {
            NodeValue::Null => true,
            NodeValue::Scalar(_) => false,
            NodeValue::List(items) => items.is_empty(),
            NodeValue::Map(entries) => entries.is_empty(),
        }
    }

    /// The text, with variables expanded.
    pub fn text(self) -> Option<String> {
        let text = self.text_with_user_dir()?;
        if text.contains(USER_DIR) {
            return self.reject("cannot use `${userDir}`, which is for `args`, `env` and `cwd`");
        }
        Some(text)
    }

    /// Like [`Field::text`], where `${userDir}` may be used.
    pub fn text_with_user_dir(self) -> Option<String> {
        let written = match &self.node.value {
            NodeValue::Scalar(text) if text.contains('\0') => return self.reject("has a NUL"),
            NodeValue::Scalar(text) => text,
            NodeValue::Null => return self.reject("has no value"),
            NodeValue::List(_) => return self.reject("must be a single value, not a list"),
            NodeValue::Map(_) => return self.reject("must be a single value, not a map"),
        };
        let used =
            |name: &str, value: &str| self.reader.sensitive().add_unless_harmless(name, value);
        let (expanded, errors) = variables::expand(written, self.reader.environment, used);
        let is_whole = errors.is_empty();
        for mut error in errors {
            if let ExpandError::Unset { name, hint } = &mut error {
                let mut unset = self.reader.unset_variables.borrow_mut();
                unset.insert(name.clone());
                // A hint would let an untrusted file find out the names of variables.
                if !self.document.is_trusted {
                    hint.clear();
                }
            }
            if !self.inactive || matches!(error, ExpandError::Malformed) {
                self.reject::<()>(error);
            }
        }
        is_whole.then_some(expanded)
    }

    /// The text, if `is_valid` accepts it. If not, the value is rejected with `message`.
    pub fn text_if(self, is_valid: impl FnOnce(&str) -> bool, message: &str) -> Option<String> {
        let text = Some(self.text()?).filter(|text| is_valid(text));
        text.or_else(|| self.reject(message))
    }

    /// The text as `parse` understands it. Its error is a message for [`Field::reject`].
    pub fn parse<T, E: Display>(self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        parse(&self.text()?).map_or_else(|message| self.reject(message), Some)
    }

    pub fn path(self) -> Option<PathBuf> {
        self.resolve(&self.text()?)
    }

    /// Makes `path` absolute: `~` is the home folder, and a relative path starts at this file.
    pub fn resolve(self, path: &str) -> Option<PathBuf> {
        if path.is_empty() {
            return self.reject("is empty");
        }
        let path = match self.reader.environment.in_home(path) {
            Some(in_home) => self.document.folder.join(in_home),
            None if Path::new(path).starts_with("~") => {
                return self.reject("starts with `~`, but `HOME` is not set");
            }
            None => self.document.folder.join(path),
        };
        Some(path.components().collect())
    }

    /// The path of a file that is read later, and so has to be there.
    pub fn existing_file(self) -> Option<PathBuf> {
        let path = self.path()?;
        if !self.inactive && !path.is_file() {
            self.document.stamp(&path);
            return self.reject("names no existing file");
        }
        Some(path)
    }

    /// The text of the file that the value names.
    pub fn file_text(self) -> Option<String> {
        let path = self.path().filter(|_| !self.inactive)?;
        let text = self.document.read_text(&path);
        text.map_or_else(|e| self.reject(format!("cannot be read: {e}")), Some)
    }

    /// The items of a list.
    pub fn items(self) -> Vec<Field<'a>> {
        let item = |node: &'a Node| Field {
            node,
            key_location: node.location,
            ..self
        };
        match &self.node.value {
            NodeValue::List(items) => items.iter().map(item).collect(),
            NodeValue::Null => Vec::new(),
            _ => self.reject("must be a list").unwrap_or_default(),
        }
    }

    /// The items of a list that `read` accepts.
    pub fn list<T>(self, read: impl FnMut(Field<'a>) -> Option<T>) -> Vec<T> {
        self.items().into_iter().filter_map(read).collect()
    }

    /// One value, or a list of at least one.
    pub fn one_or_more<T>(self, mut read: impl FnMut(Field<'a>) -> Option<T>) -> Vec<T> {
        match self.node.value {
            _ if self.is_empty() => self.reject("is empty").unwrap_or_default(),
            NodeValue::List(_) => self.list(read),
            _ => read(self).into_iter().collect(),
        }
    }

    /// The entries of a map, duplicates included. `None` if the value is no map.
    pub fn entries(self) -> Option<Vec<Field<'a>>> {
        let entries = match &self.node.value {
            NodeValue::Map(entries) => entries,
            NodeValue::Null => return Some(Vec::new()),
            _ => return self.reject("must be a map of names to values"),
        };
        let mut seen = HashSet::new();
        let fields = entries.iter().map(|entry| {
            if !seen.insert(&entry.key) {
                let cause = format!("{} is given twice", quoted(&entry.key));
                self.reader.report(entry.location, cause);
            }
            self.of_entry(entry)
        });
        Some(fields.collect())
    }

    /// The entries of a map that `read` accepts.
    pub fn map<T>(self, read: impl FnMut(Field<'a>) -> Option<T>) -> Vec<T> {
        let entries = self.entries().into_iter().flatten();
        entries.filter_map(read).collect()
    }
}
