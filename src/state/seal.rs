//! Sealed tokens: state that a client carries and can neither read, alter nor pass on.
//!
//! A token is URL-safe Base64 of a format byte, two bytes of key id, a nonce, and the
//! AES-256-GCM-SIV ciphertext of an expiry and the payload.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{Context, SHA256};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use secrecy::{ExposeSecret, SecretString};

const FORMAT: u8 = 1;

/// The kind of a sealed token. The values are sealed into tokens, and so must never change.
#[derive(Clone, Copy)]
pub enum Purpose {
    Session = 1,
    RequestState = 2,
    Task = 3,

    SignIn = 5,
    Registration = 6,
    Stored = 7,
    Link = 8,
}

/// The associated data of a token, which opens only with the same purpose, user and subject.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub purpose: Purpose,
    pub user: &'a str,
    pub subject: &'a [u8],
}

impl Binding<'_> {
    fn aad(self) -> Aad<Vec<u8>> {
        let user_length = (self.user.len() as u32).to_be_bytes();
        let purpose = [self.purpose as u8];
        let (user, subject) = (self.user.as_bytes(), self.subject);
        Aad::from([&purpose[..], &user_length, user, subject].concat())
    }
}

/// Seals and opens tokens, with the keys derived from the configured secrets.
#[derive(Clone)]
pub struct Sealer {
    newest: Arc<SealingKey>,
    older: Arc<[SealingKey]>,
}

struct SealingKey {
    id: [u8; 2],
    key: LessSafeKey,
}

impl SealingKey {
    fn derive(secret: &SecretString) -> Result<SealingKey, Unspecified> {
        let material =
            Salt::new(HKDF_SHA256, b"trunkline").extract(secret.expose_secret().as_bytes());
        let mut id = [0; 32];
        material.expand(&[b"key id"], HKDF_SHA256)?.fill(&mut id)?;
        let key = UnboundKey::from(material.expand(&[b"sealing"], &AES_256_GCM_SIV)?);
        Ok(SealingKey {
            id: [id[0], id[1]],
            key: LessSafeKey::new(key),
        })
    }
}

impl Sealer {
    /// The first secret seals; all of them open.
    pub fn new(secrets: &[SecretString]) -> Result<Sealer, Unspecified> {
        let mut keys = secrets.iter().map(SealingKey::derive);
        let newest = Arc::new(keys.next().ok_or(Unspecified)??);
        let older = keys.collect::<Result<_, _>>()?;
        Ok(Sealer { newest, older })
    }

    pub fn seal(&self, binding: Binding, payload: &[u8], lifetime: Duration) -> String {
        let until = super::now() + lifetime.as_secs();
        self.seal_with(random(), binding, payload, until)
    }

    /// Seals deterministically: the token never expires, and is the same each time. With GCM-SIV a
    /// fixed nonce reveals only that two tokens are equal, which is the point.
    pub fn seal_stable(&self, binding: Binding, payload: &[u8]) -> String {
        self.seal_with([0; NONCE_LEN], binding, payload, u64::MAX)
    }

    fn seal_with(&self, nonce: [u8; NONCE_LEN], to: Binding, payload: &[u8], until: u64) -> String {
        let SealingKey { id, key } = &*self.newest;
        let mut sealed = [&until.to_be_bytes(), payload].concat();
        let unique = Nonce::assume_unique_for_key(nonce);
        match key.seal_in_place_append_tag(unique, to.aad(), &mut sealed) {
            Ok(()) => BASE64_URL_SAFE_NO_PAD.encode([&[FORMAT][..], id, &nonce, &sealed].concat()),
            // Only gigabytes fail to seal, and an empty token opens nothing.
            Err(Unspecified) => String::new(),
        }
    }

    /// Whether a token has the id of the newest key, and no older key has the same id.
    pub fn is_newest(&self, token: &[u8]) -> bool {
        let start = token
            .get(..4)
            .and_then(|start| BASE64_URL_SAFE_NO_PAD.decode(start).ok());
        start.is_some_and(|start| start.ends_with(&self.newest.id))
            && self.older.iter().all(|key| key.id != self.newest.id)
    }

    /// The payload, unless the token was altered, has expired, or is bound to something else.
    pub fn open(&self, binding: Binding, token: &[u8]) -> Option<Vec<u8>> {
        let token = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (id, rest) = token.strip_prefix(&[FORMAT])?.split_first_chunk::<2>()?;
        let (nonce, sealed) = rest.split_first_chunk::<NONCE_LEN>()?;
        let keys = std::iter::once(&*self.newest).chain(&*self.older);
        keys.filter(|key| key.id == *id)
            .find_map(|SealingKey { key, .. }| {
                let mut buffer = sealed.to_vec();
                let nonce = Nonce::assume_unique_for_key(*nonce);
                let plain = key.open_in_place(nonce, binding.aad(), &mut buffer).ok()?;
                let (until, payload) = plain.split_first_chunk::<8>()?;
                (super::now() < u64::from_be_bytes(*until)).then(|| payload.to_vec())
            })
    }
}

/// Random bytes from the kernel. AWS-LC's generator would first spend 20 ms or more on seeding.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    if let Err(error) = getrandom::fill(&mut bytes) {
        // Any secret made from here on could be guessed.
        eprintln!("error: the system gives no random bytes: {error}");
        std::process::abort();
    }
    bytes
}

/// SHA-256 of a list of parts. Each has its length in front, so different lists never give the same
/// input.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> [u8; 32] {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    let mut digest = [0; 32];
    digest.copy_from_slice(context.finish().as_ref());
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const BINDING: Binding = Binding {
        purpose: Purpose::Session,
        user: "ab",
        subject: b"c",
    };

    fn sealer(secrets: &[&str]) -> Sealer {
        Sealer::new(
            &secrets
                .iter()
                .map(|&secret| secret.into())
                .collect::<Vec<_>>(),
        )
        .unwrap()
    }

    #[test]
    fn a_token_opens_only_whole_in_time_and_under_its_binding() {
        let sealer = sealer(&["one"]);
        let token = sealer.seal(BINDING, b"payload", HOUR).into_bytes();
        assert_eq!(sealer.open(BINDING, &token).unwrap(), b"payload");
        for other in [
            Binding {
                purpose: Purpose::Task,
                ..BINDING
            },
            Binding {
                user: "a",
                subject: b"bc",
                ..BINDING
            },
            Binding {
                subject: b"d",
                ..BINDING
            },
        ] {
            assert_eq!(sealer.open(other, &token), None);
        }
        for at in 0..token.len() {
            let mut altered = token.clone();
            altered[at] = if token[at] == b'A' { b'B' } else { b'A' };
            assert_eq!(sealer.open(BINDING, &altered), None);
            assert_eq!(sealer.open(BINDING, &token[..at]), None);
        }
        let expired = sealer.seal(BINDING, b"payload", Duration::ZERO);
        assert_eq!(sealer.open(BINDING, expired.as_bytes()), None);
    }

    #[test]
    fn an_older_secret_still_opens() {
        let token = sealer(&["old"]).seal_stable(BINDING, b"x");
        assert_eq!(token, sealer(&["old"]).seal_stable(BINDING, b"x"));
        assert!(
            sealer(&["new", "old"])
                .open(BINDING, token.as_bytes())
                .is_some()
        );
        assert!(sealer(&["new"]).open(BINDING, token.as_bytes()).is_none());
    }
}
