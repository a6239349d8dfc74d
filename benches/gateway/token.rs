//! RS256 tokens, and the key set that verifies them.

use std::path::Path;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Result, peer};

/// The file, in a row's folder, that holds the public keys.
pub const KEY_SET: &str = "keys.json";

const NAME: &str = "https://idp.example.com";
const AUDIENCE: &str = "trunkline";

pub struct Issuer(KeyPair);

impl Issuer {
    /// Writes its key set into `folder`, and gives its entry for `auth.jwt` too.
    pub fn new(folder: &Path) -> Result<(Self, Value)> {
        let pair = KeyPair::generate(KeySize::Rsa2048)?;
        let public = DecodingKey::from_rsa_der(pair.public_key().as_ref());
        let key = Jwk::from_decoding_key(&public, Some(Algorithm::RS256))?;
        std::fs::write(folder.join(KEY_SET), json!({ "keys": [key] }).to_string())?;
        let entry = json!({ "issuer": NAME, "audience": AUDIENCE, "jwksFile": KEY_SET });
        Ok((Self(pair), entry))
    }

    pub fn token(&self, user: &str, groups: &[impl Serialize]) -> Result<String> {
        let expires = jsonwebtoken::get_current_timestamp() + 24 * 3600;
        let audiences = [AUDIENCE, &format!("http://{}", peer::ADDRESS)];
        let claims =
            json!({ "iss": NAME, "aud": audiences, "exp": expires, "sub": user, "groups": groups });
        let header = BASE64.encode(r#"{"alg":"RS256","typ":"JWT"}"#);
        let message = format!("{header}.{}", BASE64.encode(claims.to_string()));
        let (random, mut signature) = (SystemRandom::new(), vec![0; self.0.public_modulus_len()]);
        self.0.sign(
            &RSA_PKCS1_SHA256,
            &random,
            message.as_bytes(),
            &mut signature,
        )?;
        Ok(format!("{message}.{}", BASE64.encode(signature)))
    }
}
