//! The format of codes and tokens: `tl.<kind>.<grant>.<number>.<tag>`.
//!
//! The tag is an HMAC under the grant's own secret. So no token is stored, all of them end with
//! their grant, and a refresh token of any age can be told from a forgery.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

pub const ACCESS_PREFIX: &[u8] = b"tl.a.";
const MAX_LENGTH: usize = 160;

#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
pub enum GrantTokenKind {
    #[strum(serialize = "c")]
    Code,
    /// Its number is its expiry.
    #[strum(serialize = "a")]
    Access,
    /// Its number is its generation.
    #[strum(serialize = "r")]
    Refresh,
}

/// The parts of a code or token, without its tag.
pub struct GrantToken<'a> {
    pub kind: GrantTokenKind,
    pub grant: &'a str,
    pub number: u64,
}

impl<'a> GrantToken<'a> {
    /// Splits a token into its parts, without verifying it.
    pub fn parse(text: &'a str) -> Option<GrantToken<'a>> {
        let rest = text.strip_prefix("tl.");
        let mut parts = rest.filter(|_| text.len() <= MAX_LENGTH)?.split('.');
        Some(GrantToken {
            kind: parts.next()?.parse().ok()?,
            grant: parts.next()?,
            number: parts.next()?.parse().ok()?,
        })
    }

    /// The token's text, with its tag under `secret`.
    pub fn write(&self, secret: &str) -> String {
        let text = format!("tl.{}.{}.{}", self.kind, self.grant, self.number);
        let key = hmac::Key::new(HMAC_SHA256, secret.as_bytes());
        let tag = hmac::sign(&key, text.as_bytes());
        format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(tag))
    }

    /// Verifies, in constant time, that `text` is this token with the right tag.
    pub fn is_written_as(&self, text: &str, secret: &str) -> bool {
        verify_slices_are_equal(self.write(secret).as_bytes(), text.as_bytes()).is_ok()
    }
}
