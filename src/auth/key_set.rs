//! The keys of a JWKS document that can verify a signature, each restricted to its algorithms.

use std::sync::Arc;

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

/// The usable keys of one issuer.
#[derive(Default)]
pub struct KeySet(Vec<Arc<VerifyingKey>>);

/// A public key, and the algorithms that it may be used with.
pub struct VerifyingKey {
    pub public: DecodingKey,
    pub algorithms: Vec<Algorithm>,
    jwk: Jwk,
}

impl KeySet {
    /// Parses a new JWKS document. A key that is in both sets keeps its `Arc`, so that the tokens
    /// cached under it stay valid.
    pub fn updated(&self, document: &[u8]) -> Result<KeySet, String> {
        #[derive(Deserialize)]
        struct JwksDocument {
            keys: Vec<Value>,
        }
        // The parser's own message could quote a file that was named by accident.
        let JwksDocument { keys } = serde_json::from_slice(document)
            .map_err(|_| "the key set is not a JSON object with a list of `keys`")?;
        let usable = keys.into_iter().filter_map(|key| {
            let jwk = serde_json::from_value(key).ok()?;
            let known = self.0.iter().find(|known| known.jwk == jwk).cloned();
            known.or_else(|| VerifyingKey::new(jwk).map(Arc::new))
        });
        Ok(KeySet(usable.collect()))
    }

    /// The keys with this `kid`, or all of them for a token that has none.
    pub fn with_id(&self, id: Option<&str>) -> impl Iterator<Item = &Arc<VerifyingKey>> {
        let keys = self.0.iter();
        keys.filter(move |key| id.is_none() || key.jwk.common.key_id.as_deref() == id)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl VerifyingKey {
    fn new(jwk: Jwk) -> Option<VerifyingKey> {
        let of_type = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms(),
            AlgorithmParameters::EllipticCurve(key) => match key.curve {
                EllipticCurve::P256 => &[Algorithm::ES256],
                EllipticCurve::P384 => &[Algorithm::ES384],
                _ => return None,
            },
            AlgorithmParameters::OctetKeyPair(_) => &[Algorithm::EdDSA],
            _ => return None,
        };
        let stated = jwk.common.key_algorithm;
        let mut algorithms = of_type.to_vec();
        algorithms.retain(|&algorithm| stated.is_none_or(|stated| stated == algorithm.into()));
        let (purpose, operations) = (&jwk.common.public_key_use, &jwk.common.key_operations);
        let verifies = matches!(purpose, None | Some(PublicKeyUse::Signature))
            && operations
                .as_ref()
                .is_none_or(|operations| operations.contains(&KeyOperations::Verify));
        let public = DecodingKey::from_jwk(&jwk).ok()?;
        (verifies && !algorithms.is_empty()).then_some(VerifyingKey {
            public,
            algorithms,
            jwk,
        })
    }
}
