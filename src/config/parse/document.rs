//! Parses a configuration file into a tree that is the same for every format, with locations.

mod json;
mod toml;
mod yaml;

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use derive_more::From;

use super::stamp::FileStamp;
use crate::config::diagnostic::{ConfigError, Diagnostic, Location};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The limit for clients' files, which is higher because Claude Code keeps its history in one.
const MAX_CLIENT_FILE_BYTES: u64 = 32 << 20;
const MAX_DEPTH: usize = 32;

/// One file, with its text, its tree and its syntax errors.
#[derive(Default)]
pub struct ConfigDocument {
    /// The path as it was given, for messages.
    pub path: PathBuf,
    /// The absolute path of its folder, where the file's relative paths start.
    pub folder: PathBuf,
    /// Whether it comes from `include`, and so has only servers.
    pub is_included: bool,
    /// Whether its servers may start without approval.
    pub is_trusted: bool,
    pub text: String,
    /// The tree, or `None` when the file could not be read or parsed.
    pub root: Option<Node>,
    pub diagnostics: Vec<Diagnostic>,
    /// The stamps of this file and of those that were read for it.
    pub stamps: RefCell<Vec<FileStamp>>,
    line_ends: OnceCell<Vec<usize>>,
}

/// A value and its location.
#[derive(Clone)]
pub struct Node {
    pub location: Location,
    pub value: NodeValue,
}

/// The content of a node. It is cheap to clone, since a YAML alias is a clone.
#[derive(Clone, From)]
pub enum NodeValue {
    Null,
    /// Text, a number or a boolean, as it was spelled. The setting decides which it is.
    #[from(&str, String)]
    Scalar(Rc<str>),
    #[from(Vec<Node>)]
    List(Rc<[Node]>),
    /// The entries in file order, duplicates included.
    #[from(Vec<MapEntry>)]
    Map(Rc<Vec<MapEntry>>),
}

/// A key of a map, the key's location, and its value.
#[derive(Clone)]
pub struct MapEntry {
    pub key: Rc<str>,
    pub location: Location,
    pub node: Node,
}

impl MapEntry {
    /// An entry whose key and value are both attributed to `location`.
    pub fn new(key: &str, location: Location, value: impl Into<NodeValue>) -> MapEntry {
        Node::new(location, value).under(key, location)
    }
}

impl Node {
    pub fn new(location: Location, value: impl Into<NodeValue>) -> Node {
        let value = value.into();
        Node { location, value }
    }

    /// A node with another value at the same location.
    pub fn with(&self, value: impl Into<NodeValue>) -> Node {
        Node::new(self.location, value)
    }

    /// The entry for this value under a key at `location`.
    pub fn under(self, key: &str, location: Location) -> MapEntry {
        MapEntry {
            key: key.into(),
            location,
            node: self,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, NodeValue::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, NodeValue::Map(_))
    }

    /// The entries of a map. Anything else has none.
    pub fn members(&self) -> &[MapEntry] {
        match &self.value {
            NodeValue::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn members_mut(&mut self) -> &mut [MapEntry] {
        match &mut self.value {
            NodeValue::Map(entries) => Rc::make_mut(entries).as_mut_slice(),
            _ => &mut [],
        }
    }

    /// The items of a list. Anything else has none.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            NodeValue::List(items) => items,
            _ => &[],
        }
    }

    pub fn member(&self, key: &str) -> Option<&MapEntry> {
        self.members().iter().rfind(|entry| &*entry.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        Some(&self.member(key)?.node)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            NodeValue::Scalar(text) => Some(text),
            _ => None,
        }
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn items_of(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Node::items)
    }

    /// The items of the key's list that are text.
    pub fn texts_of(&self, key: &str) -> impl Iterator<Item = &str> {
        self.items_of(key).iter().filter_map(Node::text)
    }

    /// Adds an entry to a map.
    pub fn push(&mut self, entry: MapEntry) {
        if let NodeValue::Map(entries) = &mut self.value {
            Rc::make_mut(entries).push(entry);
        }
    }

    /// Keeps the entries of a map that `keep` accepts.
    pub fn retain(&mut self, keep: impl FnMut(&MapEntry) -> bool) {
        if let NodeValue::Map(entries) = &mut self.value {
            Rc::make_mut(entries).retain(keep);
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.retain(|entry| &*entry.key != key);
    }

    /// Puts a value at the end of a map, in place of any that the key has.
    pub fn set(&mut self, key: &str, location: Location, value: impl Into<NodeValue>) {
        self.remove(key);
        self.push(MapEntry::new(key, location, value));
    }

    /// The same tree with each text rewritten. Keys stay.
    pub fn map_text(&self, rewrite: &impl Fn(&str, Location) -> String) -> Node {
        let node = |node: &Node| node.map_text(rewrite);
        let entry = |entry: &MapEntry| node(&entry.node).under(&entry.key, entry.location);
        match &self.value {
            NodeValue::Null => self.clone(),
            NodeValue::Scalar(text) => self.with(rewrite(text, self.location)),
            NodeValue::List(items) => self.with(Vec::from_iter(items.iter().map(node))),
            NodeValue::Map(entries) => self.with(Vec::from_iter(entries.iter().map(entry))),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        let member = |entry: &MapEntry| (entry.key.to_string(), entry.node.to_json());
        match &self.value {
            NodeValue::Null => serde_json::Value::Null,
            NodeValue::Scalar(text) => (**text).into(),
            NodeValue::List(items) => items.iter().map(Node::to_json).collect(),
            NodeValue::Map(entries) => entries.iter().map(member).collect(),
        }
    }
}

impl ConfigDocument {
    /// Reads and parses the `-c` files.
    pub fn open_all(paths: &[PathBuf]) -> Vec<ConfigDocument> {
        let open = |(file, path): (usize, &PathBuf)| Self::open_as(file, path, false, true);
        paths.iter().enumerate().map(open).collect()
    }

    /// Reads and parses a client's file. `file` is its index among all files.
    pub fn open_included(file: usize, path: &Path, is_trusted: bool) -> ConfigDocument {
        ConfigDocument::open_as(file, path, true, is_trusted)
    }

    fn open_as(file: usize, path: &Path, is_included: bool, is_trusted: bool) -> ConfigDocument {
        let mut document = ConfigDocument {
            path: path.to_owned(),
            is_included,
            is_trusted,
            ..ConfigDocument::default()
        };
        match document.parse(file) {
            Ok(root) => document.root = Some(root),
            Err(mut diagnostic) => {
                diagnostic.cause += document.pasting_hint(diagnostic.location);
                document.diagnostics.push(diagnostic);
            }
        }
        document
    }

    /// The error that prints these diagnostics, whose locations are in `documents`.
    pub fn locate(documents: &[ConfigDocument], diagnostics: Vec<Diagnostic>) -> ConfigError {
        let files = documents.iter().map(|file| (&*file.path, &*file.text));
        ConfigError::new(diagnostics, &Vec::from_iter(files))
    }

    /// Formats a location as `name:line`. Clients see it, so the folder is left out.
    pub fn cite(&self, location: Location) -> String {
        let name = self.path.file_name().unwrap_or_default();
        format!("{}:{}", name.display(), self.line(location).unwrap_or(1))
    }

    /// The line of a location in this file, unless that is the file as a whole.
    pub fn line(&self, location: Location) -> Option<usize> {
        let Location::File { offset, .. } = location else {
            return None;
        };
        let find = || memchr::memchr_iter(b'\n', self.text.as_bytes()).collect();
        let ends: &Vec<_> = self.line_ends.get_or_init(find);
        offset.map(|offset| ends.partition_point(|&end| end < offset) + 1)
    }

    pub fn absolute_path(&self) -> PathBuf {
        self.folder.join(self.path.file_name().unwrap_or_default())
    }

    /// Reads this file, or one that it names. An untrusted file must not make loading wait on a
    /// pipe.
    pub fn read_text(&self, path: &Path) -> io::Result<String> {
        self.stamp(path);
        if !self.is_trusted && !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if self.is_included && path == self.path {
            return read_text(path, MAX_CLIENT_FILE_BYTES);
        }
        read_text(path, MAX_FILE_BYTES)
    }

    pub fn stamp(&self, path: &Path) {
        self.stamps.borrow_mut().push(FileStamp::of(path));
    }

    /// A hint about text that came along from a web page, which no parser's message would suggest.
    fn pasting_hint(&self, location: Location) -> &'static str {
        // A parser may stumble a line after the cause.
        let last = self.line(location).unwrap_or(0);
        for line in self.text.lines().take(last).skip(last.saturating_sub(2)) {
            if line.starts_with("```") {
                return "; remove the lines of Markdown that start with ```";
            } else if line.contains('\u{a0}') {
                return "; there is a no-break space here, which only looks like a space";
            }
        }
        ""
    }

    fn parse(&mut self, file: usize) -> Result<Node, Diagnostic> {
        let whole = Location::File { file, offset: None };
        let unreadable = |error| whole.error(format!("cannot be read: {error}"));
        self.text = self.read_text(&self.path).map_err(unreadable)?;
        self.folder = std::path::absolute(&self.path).map_err(unreadable)?;
        self.folder.pop();
        let extension = self.path.extension().unwrap_or_default();
        match extension.to_ascii_lowercase().to_str() {
            Some("yaml" | "yml") => yaml::parse(file, &self.text),
            Some("json" | "jsonc") => json::parse(file, &self.text),
            Some("toml") => toml::parse(file, &self.text, &mut self.diagnostics),
            _ => Err(whole.error(
                "the name must end in .yaml, .yml, .json, .jsonc or .toml, which gives the format",
            )),
        }
    }
}

/// A text file of bounded size, without a byte-order mark and with `\n` for each line end.
fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut bounded = File::open(path)?.take(limit + 1);
    if bounded.read_to_end(&mut bytes)? as u64 > limit {
        let cause = format!("it is larger than {} MiB", limit >> 20);
        return Err(io::Error::other(cause));
    }
    // Windows PowerShell writes UTF-16, which its byte-order mark tells.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        (.., true) => Err(io::Error::other("it is not UTF-8 text")),
    }
}

fn within_depth(depth: usize, location: Location) -> Result<(), Diagnostic> {
    if depth > MAX_DEPTH {
        return Err(location.error(format!("nested more than {MAX_DEPTH} levels deep")));
    }
    Ok(())
}
