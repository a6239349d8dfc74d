//! Finding tools by words: BM25 over their servers, names, descriptions and parameters.

mod words;

use std::collections::HashMap;

use serde_json::Value;

use crate::protocol::{Object, Raw};

/// For the server, the name and title, the description and the parameters: how much a word there
/// counts, and how far a long text dilutes it.
const FIELDS: [(f32, f32); 4] = [(4.0, 0.0), (3.0, 0.75), (1.0, 0.6), (0.3, 0.75)];
const SATURATION: f32 = 1.0;
/// What a related word counts for, against the word that was asked for.
const RELATED: f32 = 0.75;
const MAX_QUERY_WORDS: usize = 64;

pub struct Index {
    tools: usize,
    /// For each word, the tools that have it and how strongly, from 0 to 1.
    postings: HashMap<String, Vec<(usize, f32)>>,
}

impl Index {
    /// Takes each tool's server and its definition under its original name.
    pub fn new<'a>(tools: impl Iterator<Item = (&'a str, &'a Object)>) -> Index {
        let tools: Vec<_> = tools
            .map(|(server, definition)| fields(server, definition))
            .collect();
        let average = |field: usize| {
            tools
                .iter()
                .map(|tool| tool[field].len())
                .sum::<usize>()
                .max(1) as f32
                / tools.len() as f32
        };
        let averages = [0, 1, 2, 3].map(average);
        let mut postings: HashMap<String, Vec<_>> = HashMap::new();
        let count = tools.len();
        for (place, fields) in tools.into_iter().enumerate() {
            let mut frequencies = HashMap::<String, f32>::new();
            for ((words, (weight, dilution)), average) in
                fields.into_iter().zip(FIELDS).zip(averages)
            {
                let worth = weight / (1.0 - dilution + dilution * words.len() as f32 / average);
                words
                    .into_iter()
                    .for_each(|word| *frequencies.entry(word).or_default() += worth);
            }
            for (word, frequency) in frequencies {
                postings
                    .entry(word)
                    .or_default()
                    .push((place, frequency / (SATURATION + frequency)));
            }
        }
        Index {
            tools: count,
            postings,
        }
    }

    /// The places of the tools that match at all, best first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<usize> {
        let mut asked = words::split(query);
        asked.truncate(MAX_QUERY_WORDS);
        asked.sort();
        asked.dedup();
        let mut scores = vec![0.0; self.tools];
        for word in &asked {
            // A word counts once for a tool, by the best of itself and its relatives. A rare
            // relative says no more than the word does.
            let mut best = vec![0.0f32; self.tools];
            for (spelling, worth) in words::related(word)
                .map(|other| (other, RELATED))
                .chain([(&**word, 1.0)])
            {
                let worth = worth * self.rarity(spelling).min(self.rarity(word));
                for &(tool, strength) in self.postings.get(spelling).into_iter().flatten() {
                    best[tool] = best[tool].max(worth * strength);
                }
            }
            scores
                .iter_mut()
                .zip(best)
                .for_each(|(score, best)| *score += best);
        }
        let mut found: Vec<_> = (0..self.tools).filter(|tool| scores[*tool] > 0.0).collect();
        found.sort_by(|one, other| scores[*other].total_cmp(&scores[*one]));
        found.truncate(limit);
        found
    }

    fn rarity(&self, word: &str) -> f32 {
        let having = self.postings.get(word).map_or(0, Vec::len) as f32;
        (1.0 + (self.tools as f32 - having + 0.5) / (having + 0.5)).ln()
    }
}

fn fields(server: &str, definition: &Object) -> [Vec<String>; 4] {
    let text = |name| definition.string(name).unwrap_or_default();
    let title = definition
        .get("title")
        .cloned()
        .or_else(|| definition.object("annotations")?.remove("title"));
    let names = format!(
        "{} {}",
        text("name"),
        title.as_ref().and_then(Raw::string).unwrap_or_default()
    );
    let mut parameters = String::new();
    describe_parameters(
        &definition
            .get("inputSchema")
            .and_then(Raw::parse)
            .unwrap_or_default(),
        &mut parameters,
    );
    [server, &names, &text("description"), &parameters].map(words::split)
}

/// Gathers a schema's parameter names, descriptions and choices.
fn describe_parameters(schema: &Value, text: &mut String) {
    let listed = |keyword| schema[keyword].as_array().into_iter().flatten();
    let properties = || schema["properties"].as_object().into_iter().flatten();
    let said = listed("enum")
        .chain([&schema["description"]])
        .filter_map(Value::as_str);
    said.chain(properties().map(|(name, _)| &**name))
        .for_each(|words| text.extend([words, " "]));
    let parts = properties()
        .map(|(_, part)| part)
        .chain(listed("anyOf"))
        .chain(listed("oneOf"))
        .chain(schema.get("items"));
    parts.for_each(|part| describe_parameters(part, text));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tool_is_found_by_any_of_its_fields_and_its_name_counts_most() {
        let tools = [
            (
                "files",
                json!({"name": "stat", "description": "Tells when a directory was created"}),
            ),
            ("files", json!({"name": "createDirectory"})),
            (
                "db",
                json!({"name": "run", "inputSchema": {"properties": {"dryRun": {"enum": ["explain"]}}}}),
            ),
            ("wiki", json!({"name": "find", "description": "搜索文档"})),
        ];
        let tools = tools.map(|(server, tool)| (server, Raw::of(&tool).object().unwrap()));
        let index = Index::new(tools.iter().map(|(server, tool)| (*server, tool)));
        for (query, expected) in [
            ("creating directories", &[1, 0][..]),
            ("make a folder", &[1, 0]),
            ("explain dry", &[2]),
            ("文档", &[3]),
            ("the zebra", &[]),
        ] {
            assert_eq!(index.search(query, 2), expected, "{query}");
        }
    }
}
