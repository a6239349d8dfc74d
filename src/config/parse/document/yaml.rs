//! YAML as a located tree, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use super::{MapEntry, Node, NodeValue, within_depth};
use crate::config::diagnostic::{Diagnostic, Location};

/// What aliases may add to a file, counting each node as its text and [`NODE_WEIGHT`].
const MAX_ALIASED_WEIGHT: usize = 4 << 20;
const NODE_WEIGHT: usize = 16;

pub fn parse(file: usize, text: &str) -> Result<Node, Diagnostic> {
    let mut builder = TreeBuilder {
        file,
        text,
        events: Parser::new_from_str(text),
        anchors: HashMap::new(),
        merge_keys: HashSet::new(),
        weight: 0,
        aliased_weight: 0,
    };
    let mut root = Node::new(Location::at(file, 0), NodeValue::Null);
    while let Some(document) = builder.node(0)? {
        match (&root.value, &document.value) {
            (_, NodeValue::Null) => {}
            (NodeValue::Null, _) => root = document,
            _ => {
                let cause = "a second YAML document starts here; a file holds one";
                return Err(document.location.error(cause));
            }
        }
    }
    Ok(root)
}

/// Builds the tree from the parser's events.
struct TreeBuilder<'a> {
    file: usize,
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Each finished anchor's node and weight.
    anchors: HashMap<usize, (Node, usize)>,
    /// Where `<<` stands without quotes. With them, it is a key like any other.
    merge_keys: HashSet<Location>,
    /// The weight of everything so far, with aliases expanded.
    weight: usize,
    aliased_weight: usize,
}

impl<'a> TreeBuilder<'a> {
    /// The next node, or `None` at the end of the list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Diagnostic> {
        let Some((event, location)) = self.node_event()? else {
            return Ok(None);
        };
        within_depth(depth, location)?;
        if let Some(anchor) = event.alias_id() {
            return self.alias(anchor, location).map(Some);
        }
        if event.tag().is_some_and(|tag| tag.is_custom()) {
            let cause = "YAML tags are not supported; quote a value that starts with `!`";
            return Err(location.error(cause));
        }
        let weight_before = self.weight;
        self.weight += NODE_WEIGHT + event.scalar().map_or(0, |(text, _)| text.len());
        if matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))) {
            self.merge_keys.insert(location);
        }
        let value = match (event.scalar(), &event) {
            (Some(("" | "~" | "null" | "Null" | "NULL", ScalarStyle::Plain { .. })), _)
                if event.tag().is_none() =>
            {
                NodeValue::Null
            }
            (Some((text, _)), _) => text.into(),
            (None, Event::SequenceStart { .. }) => self.children(depth)?.into(),
            (None, _) => entries(&self.children(depth)?, &self.merge_keys)?.into(),
        };
        let node = Node { location, value };
        if let Some(anchor) = event.anchor_id() {
            let weight = self.weight - weight_before;
            self.anchors.insert(anchor, (node.clone(), weight));
        }
        Ok(Some(node))
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Diagnostic> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn alias(&mut self, anchor: usize, location: Location) -> Result<Node, Diagnostic> {
        let Some((node, weight)) = self.anchors.get(&anchor) else {
            return Err(location.error("this alias is inside its own anchor"));
        };
        self.weight += weight;
        self.aliased_weight += weight;
        if self.aliased_weight > MAX_ALIASED_WEIGHT {
            return Err(location.error("aliases expand to more than 4 MiB"));
        }
        Ok(node.clone())
    }

    fn node_event(&mut self) -> Result<Option<(Event<'a>, Location)>, Diagnostic> {
        while let Some(next) = self.events.next() {
            match next.map_err(|error| self.syntax_error(&error))? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => break,
                (event, span) if event.is_node() => {
                    return Ok(Some((event, Location::at(self.file, offset(&span.start)))));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn syntax_error(&self, error: &ScanError) -> Diagnostic {
        let offset = offset(error.marker());
        let (before, after) = self.text.split_at_checked(offset).unwrap_or_default();
        let hint = if before.ends_with('$') && after.starts_with('{') {
            "; quote a value that has `${` inside brackets or braces"
        } else if after.starts_with(['*', '@']) {
            "; quote a value that starts with `*` or `@`"
        } else {
            ""
        };
        let cause = format!("not valid YAML: {}{hint}", error.info());
        Location::at(self.file, offset).error(cause)
    }
}

fn offset(marker: &Marker) -> usize {
    marker.byte_offset().unwrap_or(marker.index())
}

/// Pairs keys with values. A map's own keys win over merged ones, and earlier merges over later.
fn entries(
    keys_and_values: &[Node],
    merge_keys: &HashSet<Location>,
) -> Result<Vec<MapEntry>, Diagnostic> {
    let mut entries = Vec::new();
    let mut merged = Vec::new();
    for [key, node] in keys_and_values.as_chunks().0 {
        let is_merge = key.text().is_some() && merge_keys.contains(&key.location);
        match (&key.value, &node.value) {
            (_, NodeValue::List(maps)) if is_merge => merged.extend(&**maps),
            _ if is_merge => merged.push(node),
            (NodeValue::Scalar(name), _) => entries.push(node.clone().under(name, key.location)),
            _ => return Err(key.location.error("a key must be text; quote it")),
        }
    }
    let mut taken: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
    for node in merged {
        let NodeValue::Map(map) = &node.value else {
            return Err(node.location.error("`<<` can only merge maps"));
        };
        entries.extend(map.iter().filter(|e| !taken.contains(&e.key)).cloned());
        taken.extend(map.iter().map(|entry| entry.key.clone()));
    }
    Ok(entries)
}
