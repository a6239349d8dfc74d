//! API keys, of which only hashes are kept.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::config::{ApiKey, Auth};
use crate::identity::Identity;
use crate::state::random;

pub type CredentialHash = [u8; 32];

pub fn hash(credential: &[u8]) -> CredentialHash {
    let mut hash = CredentialHash::default();
    hash.copy_from_slice(digest(&SHA256, credential).as_ref());
    hash
}

/// The configured API keys, with their users.
pub struct ApiKeys {
    /// Sorted by hash.
    keys: Vec<(CredentialHash, Arc<Identity>)>,
}

impl ApiKeys {
    pub fn new(auth: &Auth) -> ApiKeys {
        let entry = |key: &ApiKey| (key.sha256, Identity::named(&key.user, key.groups.clone()));
        let mut keys = Vec::from_iter(auth.keys.iter().map(entry));
        keys.sort_by_key(|(hash, _)| *hash);
        ApiKeys { keys }
    }

    /// The user of the key with this hash. The search sees only the hash's first two bytes, which
    /// reveal nothing about a key, and the deciding comparison takes constant time.
    pub fn user(&self, hash: &CredentialHash) -> Option<&Arc<Identity>> {
        let (keys, start) = (&self.keys, &hash[..2]);
        let rest = &keys[keys.partition_point(|(known, _)| known[..2] < *start)..];
        let mut candidates = rest.iter().take_while(|(known, _)| known[..2] == *start);
        candidates
            .find_map(|(known, user)| verify_slices_are_equal(known, hash).ok().map(|()| user))
    }
}

/// Makes a new API key.
pub fn generate_key() -> String {
    format!("tl_{}", BASE64_URL_SAFE_NO_PAD.encode(random::<32>()))
}
