//! Splits text into the stemmed words that search compares.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use rust_stemmers::{Algorithm, Stemmer};

const MAX_TEXT: usize = 16 * 1024;
const STOP_WORDS: &str = "a about all an and any are as at be been by can could did do does for from had has have how i \
    if in into is it its me my need of on or our please should so some that the their them then there these they this \
    those to us use using want was we what when where which will with would you your";

static STEMMER: LazyLock<Stemmer> = LazyLock::new(|| Stemmer::create(Algorithm::English));
/// Scripts without spaces are taken a character at a time.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\p{Alphabetic}\p{N}--\p{Han}--\p{Hiragana}--\p{Katakana}]+").expect("the expression is valid")
});
static RELATIVES: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let lines = include_str!("related.txt").lines();
    let groups = lines.filter(|line| !line.starts_with('#')).map(split);
    let pairs = groups.flat_map(|group| group.clone().into_iter().cartesian_product(group));
    pairs.filter(|(word, other)| word != other).into_group_map()
});

/// Stems, split at punctuation and at changes of case. `GitHub` is both its parts and itself.
pub fn split(text: &str) -> Vec<String> {
    let mut stems = Vec::new();
    for word in WORD.find_iter(&text[..text.floor_char_boundary(MAX_TEXT)]) {
        let parts = at_case_changes(word.as_str());
        let whole = (parts.len() > 1).then_some(word.as_str());
        let words = parts.into_iter().chain(whole).map(str::to_lowercase);
        let significant = words.filter(|word| !is_stop_word(word));
        stems.extend(significant.map(|word| STEMMER.stem(&word).into_owned()));
    }
    stems
}

pub fn related(stem: &str) -> impl Iterator<Item = &str> {
    let relatives = RELATIVES.get(stem).into_iter().flatten();
    relatives.map(String::as_str)
}

fn is_stop_word(word: &str) -> bool {
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split_whitespace().collect());
    SET.contains(word)
}

fn at_case_changes(word: &str) -> Vec<&str> {
    let letters: Vec<_> = word.char_indices().collect();
    let (mut parts, mut start) = (Vec::new(), 0);
    for (index, &(at, letter)) in letters.iter().enumerate().skip(1) {
        let (before, rest) = (letters[index - 1].1, &letters[index + 1..]);
        // In `HTTPServer` the last capital begins a word, and in `IDs` it does not.
        let begins_word = rest.first().is_some_and(|(_, next)| next.is_lowercase())
            && !matches!(rest, [(_, 's')]);
        if letter.is_uppercase() && (!before.is_uppercase() || begins_word) {
            parts.push(&word[std::mem::replace(&mut start, at)..at]);
        }
    }
    parts.push(&word[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_split_at_case_and_punctuation() {
        assert_eq!(split("get_the-PRs"), ["get", "prs"]);
        assert_eq!(split("myHTTPServer"), ["http", "server", "myhttpserv"]);
    }
}
