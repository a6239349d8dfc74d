//! Keeps configured secrets out of text that a server wrote.

use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};

use super::masked;

/// So much of each secret's end is searched for. Whole ones would make a far larger automaton.
const END: usize = 8;

#[derive(Default)]
pub struct Mask {
    own: Vec<SecretString>,
    secrets: RwLock<Secrets>,
}

/// Every API key is among them, so they are not tried one by one.
#[derive(Default)]
struct Secrets {
    /// Longest first, since one secret may contain another.
    all: Vec<SecretString>,
    /// In the same order.
    ends: Option<AhoCorasick>,
}

impl Secrets {
    fn new(mut all: Vec<SecretString>) -> Secrets {
        all.retain(|secret| !secret.expose_secret().is_empty());
        all.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
        let bytes = all.iter().map(|secret| secret.expose_secret().as_bytes());
        let ends = bytes.map(|secret| &secret[secret.len().saturating_sub(END)..]);
        let search = || AhoCorasick::new(ends).expect("a configuration has too few to overflow it");
        let ends = (!all.is_empty()).then(search);
        Secrets { all, ends }
    }

    /// Longest first.
    fn found_in(&self, text: &str) -> impl Iterator<Item = &str> {
        let secret = |place: usize| self.all[place].expose_secret();
        let ends = self
            .ends
            .iter()
            .flat_map(|ends| ends.find_overlapping_iter(text));
        let whole = ends.filter_map(|end| {
            let (place, before) = (end.pattern().as_usize(), &text.as_bytes()[..end.end()]);
            before.ends_with(secret(place).as_bytes()).then_some(place)
        });
        BTreeSet::from_iter(whole).into_iter().map(secret)
    }
}

impl Mask {
    pub fn new(secrets: &[SecretString]) -> Mask {
        let mask = Mask {
            own: secrets.to_vec(),
            secrets: RwLock::default(),
        };
        mask.cover_too(&[]);
        mask
    }

    /// Masks these besides its own, in place of those that it was last given.
    pub fn cover_too(&self, others: &[SecretString]) {
        *self.secrets.write() = Secrets::new([&self.own, others].concat());
    }

    pub fn applies_to(&self, text: &str) -> bool {
        self.secrets.read().found_in(text).next().is_some() || masked::find(text).is_some()
    }

    pub fn apply(&self, text: &str) -> String {
        self.apply_configured(&masked::hide(text))
    }

    /// For what is approved or audited. Users and issuers choose their tokens, and so could have
    /// any words hidden.
    pub fn apply_configured(&self, text: &str) -> String {
        let hide = |text: String, secret| text.replace(secret, "***");
        self.secrets
            .read()
            .found_in(text)
            .fold(text.to_owned(), hide)
    }

    /// The start of `text` on one line. It is masked before it is cut, since half a secret would
    /// no longer be recognised.
    pub fn excerpt(&self, text: &str) -> String {
        let masked = self.apply(text);
        let words = masked.split(|c: char| c.is_whitespace() || c.is_control());
        let line = words
            .filter(|word| !word.is_empty())
            .take(200)
            .collect::<Vec<_>>()
            .join(" ");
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
            let mask = Mask::new(&Vec::from_iter(secrets.iter().map(|one| one.as_str().into())));
            secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
            let expected = secrets.iter().fold(text.clone(), |text, one| text.replace(one, "***"));
            assert_eq!(mask.applies_to(&text), expected != text);
            assert_eq!(mask.apply_configured(&text), expected);
        }
    }
}
