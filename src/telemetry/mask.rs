//! Keeps configured secrets out of text that a server wrote.

mod tokens;

pub use tokens::MaskedToken;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use itertools::Itertools;
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};

/// How many bytes of each secret's end are searched for. Whole secrets would make a far larger automaton.
const SUFFIX_LENGTH: usize = 8;

/// Replaces secrets in text with `***`.
#[derive(Default)]
pub struct Mask {
    /// The secrets of the configuration that this mask was made for.
    own: Arc<Secrets>,
    /// The secrets of the newest configuration, while a server from this one still runs.
    later: RwLock<Arc<Secrets>>,
}

/// A set of secrets, indexed for searching. It holds every API key, so trying each would be too slow.
#[derive(Default)]
struct Secrets {
    suffixes: Option<AhoCorasick>,
    by_suffix: Vec<Vec<SecretString>>,
}

impl Secrets {
    fn new(all: &[SecretString]) -> Secrets {
        let mut by_suffix: BTreeMap<&[u8], Vec<SecretString>> = BTreeMap::new();
        for secret in all {
            let bytes = secret.expose_secret().as_bytes();
            if let Some(end) = bytes.rchunks(SUFFIX_LENGTH).next() {
                by_suffix.entry(end).or_default().push(secret.clone());
            }
        }
        let search = || {
            AhoCorasick::new(by_suffix.keys()).expect("a configuration has too few to overflow it")
        };
        Secrets {
            suffixes: (!by_suffix.is_empty()).then(search),
            by_suffix: by_suffix.into_values().collect(),
        }
    }

    /// The secrets in `text`, once for each occurrence.
    fn found_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let automaton = self.suffixes.iter();
        let ends = automaton.flat_map(move |suffixes| suffixes.find_overlapping_iter(text));
        ends.flat_map(move |end| {
            let before = &text.as_bytes()[..end.end()];
            let candidates = self.by_suffix[end.pattern()].iter();
            let candidates = candidates.map(ExposeSecret::expose_secret);
            candidates.filter(move |secret| before.ends_with(secret.as_bytes()))
        })
    }
}

impl Mask {
    pub fn new(secrets: &[SecretString]) -> Mask {
        Mask {
            own: Arc::new(Secrets::new(secrets)),
            later: RwLock::default(),
        }
    }

    /// Masks the secrets of a later configuration too, in place of the last one's.
    pub fn also_mask(&self, later: &Mask) {
        *self.later.write() = later.own.clone();
    }

    /// Whether `text` holds any secret.
    pub fn applies_to(&self, text: &str) -> bool {
        let is_in = |secrets: &Secrets| secrets.found_in(text).next().is_some();
        is_in(&self.own) || is_in(&self.later.read()) || tokens::find(text).is_some()
    }

    /// Masks the configured secrets and the live tokens.
    pub fn apply(&self, text: &str) -> String {
        self.apply_configured(&tokens::hide(text))
    }

    /// Masks only the configured secrets, for text that is approved or audited. Users and issuers
    /// choose their tokens, and so could otherwise have any words hidden.
    pub fn apply_configured(&self, text: &str) -> String {
        let later = self.later.read();
        let found = self.own.found_in(text).chain(later.found_in(text));
        // One secret may contain another.
        let longest_first =
            BTreeSet::from_iter(found.map(|secret| (Reverse(secret.len()), secret)));
        let hide = |text: String, (_, secret)| text.replace(secret, "***");
        longest_first.into_iter().fold(text.to_owned(), hide)
    }

    /// The start of `text` on one line. It is masked before it is cut, since half a secret would
    /// no longer be recognised.
    pub fn excerpt(&self, text: &str) -> String {
        let masked = self.apply(text);
        let words = masked.split(|c: char| c.is_whitespace() || c.is_control());
        let line = words.filter(|word| !word.is_empty()).take(200).join(" ");
        format!("{line:.400}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn it_hides_what_trying_each_secret_in_turn_would(
            mut secrets in proptest::collection::vec("[abé]{1,9}", 0..64), text in "[abé]{0,40}",
        ) {
            let all = Vec::from_iter(secrets.iter().map(|one| one.as_str().into()));
            let (own, later) = all.split_at(all.len() / 2);
            let mask = Mask::new(own);
            mask.also_mask(&Mask::new(later));
            secrets.sort_by_key(|secret| (Reverse(secret.len()), secret.clone()));
            let expected = secrets.iter().fold(text.clone(), |text, one| text.replace(one, "***"));
            assert_eq!(mask.applies_to(&text), expected != text);
            assert_eq!(mask.apply_configured(&text), expected);
        }
    }
}
