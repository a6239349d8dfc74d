//! Keeps configured secrets out of text that a server wrote.

use std::collections::BTreeSet;

use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};

use super::masked;

/// A search for each of so many is faster than a look-up at every byte.
const FEW: usize = 32;

#[derive(Default)]
pub struct Mask {
    own: Vec<SecretString>,
    secrets: RwLock<Secrets>,
}

/// Every API key is among them, so they are looked up by their ends and not tried one by one.
#[derive(Default)]
struct Secrets {
    /// Longest first, since one secret may contain another.
    all: Vec<SecretString>,
    /// Sorted, each with its secret's place. Those that are shorter than an end have none, nor have `FEW`.
    ends: Vec<(u32, usize)>,
    /// By `slot_of`, whether there may be such an end. It spares most bytes the search.
    sieve: Vec<bool>,
}

fn end_of(bytes: &[u8]) -> Option<u32> {
    bytes.last_chunk().copied().map(u32::from_ne_bytes)
}

fn slot_of(end: u32, slots: usize) -> usize {
    ((u64::from(end.wrapping_mul(0x9e37_79b9)) * slots as u64) >> 32) as usize
}

impl Secrets {
    fn new(mut all: Vec<SecretString>) -> Secrets {
        all.retain(|secret| !secret.expose_secret().is_empty());
        all.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
        let ends = all
            .iter()
            .map_while(|secret| end_of(secret.expose_secret().as_bytes()));
        let mut ends: Vec<_> = ends.zip(0..).filter(|_| all.len() > FEW).collect();
        ends.sort_unstable();
        let slots = 16 * ends.len();
        let mut sieve = vec![false; slots];
        ends.iter()
            .for_each(|(end, _)| sieve[slot_of(*end, slots)] = true);
        Secrets { all, ends, sieve }
    }

    /// Longest first.
    fn found_in(&self, text: &str) -> impl Iterator<Item = &str> {
        let secret = |place: usize| self.all[place].expose_secret();
        let short = self.ends.len()..self.all.len();
        let mut found: BTreeSet<_> = short
            .filter(|place| text.contains(secret(*place)))
            .collect();
        for length in (1..=text.len()).take_while(|_| !self.ends.is_empty()) {
            let before = &text.as_bytes()[..length];
            let passes = |end: &u32| self.sieve[slot_of(*end, self.sieve.len())];
            let Some(end) = end_of(before).filter(passes) else {
                continue;
            };
            let first = self.ends.partition_point(|(other, _)| *other < end);
            let alike = self.ends[first..]
                .iter()
                .take_while(|(other, _)| *other == end);
            let places = alike.map(|(_, place)| *place);
            found.extend(places.filter(|place| before.ends_with(secret(*place).as_bytes())));
        }
        found.into_iter().map(secret)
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
            mut secrets in proptest::collection::vec("[abé]{1,7}", 0..2 * FEW), text in "[abé]{0,40}",
        ) {
            let mask = Mask::new(&Vec::from_iter(secrets.iter().map(|one| one.as_str().into())));
            secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
            let expected = secrets.iter().fold(text.clone(), |text, one| text.replace(one, "***"));
            assert_eq!(mask.applies_to(&text), expected != text);
            assert_eq!(mask.apply_configured(&text), expected);
        }
    }
}
