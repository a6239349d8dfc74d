//! Finding tools by words: BM25 over their servers, names, descriptions and parameters.

mod words;

use std::array::from_fn;
use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

use crate::protocol::{Object, Raw};

/// BM25's weight and length normalisation (`b`) for each field: the server, the name and title, the
/// description, and the parameters.
const FIELDS: [(f32, f32); 4] = [(4.0, 0.0), (3.0, 0.75), (1.0, 0.6), (0.3, 0.75)];
/// BM25's `k1`.
const SATURATION: f32 = 1.0;
/// The weight of a related word, relative to the word in the query.
const RELATED: f32 = 0.75;
const MAX_QUERY_WORDS: usize = 64;

/// An inverted index of one server's tools.
pub struct SearchIndex {
    /// For each tool, the number of words in each field.
    lengths: Vec<[f32; 4]>,
    /// For each word, the tools that have it, and how often in each field.
    postings: HashMap<String, Vec<(u32, [u16; 4])>>,
}

/// The visible tools of several indexes. Hidden tools do not affect any score.
pub struct Corpus {
    parts: Vec<(Arc<SearchIndex>, Vec<bool>)>,
    /// The corpus-wide index of each part's first tool, followed by the total.
    starts: Vec<usize>,
    shown: usize,
    averages: [f32; 4],
}

impl SearchIndex {
    /// Takes each tool's definition under its original name.
    pub fn new<'a>(server: &str, tools: impl Iterator<Item = &'a Object>) -> SearchIndex {
        let (mut lengths, mut postings) = (Vec::new(), HashMap::<_, Vec<(_, [u16; 4])>>::new());
        for (index, definition) in (0..).zip(tools) {
            let fields = fields(server, definition);
            lengths.push(fields.each_ref().map(|words| words.len() as f32));
            for (field, words) in fields.into_iter().enumerate() {
                for word in words {
                    let matches = postings.entry(word).or_default();
                    match matches.last_mut().filter(|(last, _)| *last == index) {
                        Some((_, counts)) => counts[field] = counts[field].saturating_add(1),
                        None => matches.push((index, from_fn(|each| u16::from(each == field)))),
                    }
                }
            }
        }
        SearchIndex { lengths, postings }
    }
}

impl Corpus {
    /// Takes each index, and for each of its tools whether it may be found.
    pub fn new(parts: Vec<(Arc<SearchIndex>, Vec<bool>)>) -> Corpus {
        let (mut starts, mut shown, mut totals) = (vec![0], 0, [0.0f32; 4]);
        for (index, is_shown) in &parts {
            starts.push(starts[starts.len() - 1] + is_shown.len());
            for (lengths, _) in index.lengths.iter().zip(is_shown).filter(|(_, is)| **is) {
                shown += 1;
                totals = from_fn(|field| totals[field] + lengths[field]);
            }
        }
        let averages = totals.map(|total| total.max(1.0) / shown as f32);
        Corpus {
            parts,
            starts,
            shown,
            averages,
        }
    }

    /// The best matches first, each as the index of its part and its index within that part.
    pub fn search(&self, query: &str, limit: usize) -> Vec<(usize, usize)> {
        let terms = words::split(query).into_iter().take(MAX_QUERY_WORDS);
        let count = self.starts[self.parts.len()];
        let (mut scores, mut best, mut matches) =
            (vec![0.0; count], vec![0.0f32; count], Vec::new());
        for word in terms.sorted().dedup() {
            // A word counts once for a tool, by the best score of itself and its related words. A
            // related word's IDF is capped at that of the word itself.
            let relatives = words::related(&word).map(|other| (other, RELATED));
            let mut own_idf = None;
            for (term, weight) in [(&*word, 1.0)].into_iter().chain(relatives) {
                self.collect_matches(term, &mut matches);
                let idf = self.idf(matches.len());
                let weight = weight * idf.min(*own_idf.get_or_insert(idf));
                for (tool, strength) in matches.drain(..) {
                    best[tool] = best[tool].max(weight * strength);
                }
            }
            for (score, best) in scores.iter_mut().zip(&mut best) {
                *score += std::mem::take(best);
            }
        }
        let found = (0..count).filter(|tool| scores[*tool] > 0.0);
        let by_score = |one: &usize, other: &usize| {
            scores[*other].total_cmp(&scores[*one]).then(one.cmp(other))
        };
        let locate = |tool: usize| {
            let part = self.starts.partition_point(|start| *start <= tool) - 1;
            (part, tool - self.starts[part])
        };
        found.k_smallest_by(limit, by_score).map(locate).collect()
    }

    /// Adds each tool that contains `word`, with its saturated term frequency from 0 to 1.
    fn collect_matches(&self, word: &str, matches: &mut Vec<(usize, f32)>) {
        for ((search_index, is_shown), start) in self.parts.iter().zip(&self.starts) {
            for (index, counts) in search_index.postings.get(word).into_iter().flatten() {
                let index = *index as usize;
                if !is_shown[index] {
                    continue;
                }
                let frequencies: [f32; 4] = from_fn(|field| {
                    let ((weight, normalization), length) =
                        (FIELDS[field], search_index.lengths[index][field]);
                    let spread =
                        1.0 - normalization + normalization * length / self.averages[field];
                    f32::from(counts[field]) * weight / spread
                });
                let frequency: f32 = frequencies.iter().sum();
                matches.push((start + index, frequency / (SATURATION + frequency)));
            }
        }
    }

    fn idf(&self, matches: usize) -> f32 {
        (1.0 + (self.shown as f32 - matches as f32 + 0.5) / (matches as f32 + 0.5)).ln()
    }
}

fn fields(server: &str, definition: &Object) -> [Vec<String>; 4] {
    let text = |name| definition.string(name).unwrap_or_default();
    let title = definition.get("title").cloned();
    let title = title.or_else(|| definition.object("annotations")?.remove("title"));
    let title = title.as_ref().and_then(Raw::string).unwrap_or_default();
    let names = format!("{} {title}", text("name"));
    let schema = definition.get("inputSchema").and_then(Raw::parse);
    let mut parameters = String::new();
    describe_parameters(&schema.unwrap_or_default(), &mut parameters);
    [server, &names, &text("description"), &parameters].map(words::split)
}

/// Gathers a schema's parameter names, descriptions and choices.
fn describe_parameters(schema: &Value, text: &mut String) {
    let listed = |keyword| schema[keyword].as_array().into_iter().flatten();
    let properties = || schema["properties"].as_object().into_iter().flatten();
    let values = listed("enum").chain([&schema["description"]]);
    let names = properties().map(|(name, _)| name.as_str());
    for words in values.filter_map(Value::as_str).chain(names) {
        text.extend([words, " "]);
    }
    let alternatives = listed("anyOf").chain(listed("oneOf"));
    let subschemas = properties().map(|(_, subschema)| subschema);
    for subschema in subschemas.chain(alternatives).chain(schema.get("items")) {
        describe_parameters(subschema, text);
    }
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
        let corpus = |hidden: usize| {
            let part = |(part, (server, tool)): (usize, &(&str, Object))| {
                (
                    Arc::new(SearchIndex::new(server, [tool].into_iter())),
                    vec![part != hidden],
                )
            };
            Corpus::new(tools.iter().enumerate().map(part).collect())
        };
        let parts = |corpus: Corpus, query| {
            let found = corpus.search(query, 2).into_iter();
            found.map(|(part, _)| part).collect::<Vec<_>>()
        };
        assert_eq!(parts(corpus(1), "creating directories"), [0]);
        let finds_after = |word: &str, times| {
            let query = word.repeat(times) + "explain";
            !corpus(1).search(&query, 1).is_empty()
        };
        assert!(finds_after("zebra ", 63) && !finds_after("zebra ", 64));
        assert!(finds_after(" ", 16_000) && !finds_after(" ", 16 << 10));
        for (query, expected) in [
            ("creating directories", &[1, 0][..]),
            ("make a folder", &[1, 0]),
            ("explain dry", &[2]),
            ("文档", &[3]),
            ("the zebra", &[]),
        ] {
            assert_eq!(parts(corpus(usize::MAX), query), expected, "{query}");
        }
    }
}
