//! The id of a spill, and the URI that contains it.

use std::time::Duration;

use crate::state::{random, since_epoch};

const URI_PREFIX: &str = "trunkline://output/";

pub fn is_spill_uri(uri: &str) -> bool {
    uri.starts_with(URI_PREFIX)
}

/// A spill's creation time followed by 128 random bits. Ids sort oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{micros:014x}{random:032x}")]
pub struct SpillId {
    micros: u64,
    random: u128,
}

impl SpillId {
    pub fn new() -> SpillId {
        SpillId {
            micros: since_epoch().as_micros() as u64,
            random: u128::from_be_bytes(random()),
        }
    }

    pub fn parse(name: &str) -> Option<SpillId> {
        let (micros, random) = name.split_at_checked(14)?;
        let id = SpillId {
            micros: u64::from_str_radix(micros, 16).ok()?,
            random: u128::from_str_radix(random, 16).ok()?,
        };
        (id.to_string() == name).then_some(id)
    }

    pub fn in_uri(uri: &str) -> Option<SpillId> {
        SpillId::parse(uri.strip_prefix(URI_PREFIX)?)
    }

    pub fn uri(self) -> String {
        format!("{URI_PREFIX}{self}")
    }

    pub fn age(self) -> Duration {
        since_epoch().saturating_sub(Duration::from_micros(self.micros))
    }
}
