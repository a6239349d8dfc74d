//! An RS256 token, and the key set that verifies it.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::{Value, json};

use crate::Result;

/// The file, in a row's folder, that holds the public keys.
pub const KEY_SET: &str = "keys.json";

pub fn signed(claims: &Value) -> Result<(String, Value)> {
    let pair = KeyPair::generate(KeySize::Rsa2048)?;
    let header = BASE64.encode(r#"{"alg":"RS256","typ":"JWT"}"#);
    let message = format!("{header}.{}", BASE64.encode(claims.to_string()));
    let (random, mut signature) = (SystemRandom::new(), vec![0; pair.public_modulus_len()]);
    pair.sign(
        &RSA_PKCS1_SHA256,
        &random,
        message.as_bytes(),
        &mut signature,
    )?;
    let public = DecodingKey::from_rsa_der(pair.public_key().as_ref());
    let key = Jwk::from_decoding_key(&public, Some(Algorithm::RS256))?;
    let token = format!("{message}.{}", BASE64.encode(signature));
    Ok((token, json!({ "keys": [key] })))
}
