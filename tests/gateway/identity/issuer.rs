//! An issuer on loopback, whose documents a test can change, and the keys that sign its tokens.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, get_current_timestamp};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::harness::*;

pub const OPENID: &str = "/realm/.well-known/openid-configuration";

pub struct Issuer {
    pub name: String,
    pub keys_url: String,
    /// Published from the start.
    pub key: Key,
    pub site: Arc<Mutex<Site>>,
}

#[derive(Default)]
pub struct Site {
    pub documents: HashMap<String, Value>,
    pub is_down: bool,
    pub key_fetches: usize,
}

impl Issuer {
    pub async fn new() -> Self {
        Self::serving(None).await
    }

    pub async fn serving(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let origin = format!("{scheme}://{}", listener.local_addr().unwrap());
        let issuer = Self {
            name: format!("{origin}/realm"),
            keys_url: format!("{origin}/keys"),
            key: Key::ec("first"),
            site: Arc::default(),
        };
        let metadata = json!({"issuer": issuer.name, "jwks_uri": issuer.keys_url});
        issuer.site.lock().documents.insert(OPENID.into(), metadata);
        issuer.publish([issuer.key.jwk()]);
        tokio::spawn(serve(listener, tls, issuer.site.clone()));
        issuer
    }

    pub fn entry(&self) -> Value {
        json!({"issuer": self.name, "audience": "gateway"})
    }

    pub fn publish(&self, keys: impl IntoIterator<Item = Value>) {
        let set = json!({"keys": Value::from_iter(keys)});
        self.site.lock().documents.insert("/keys".into(), set);
    }

    /// Good claims, with `changes` laid over them. A null removes one.
    pub fn claims(&self, changes: Value) -> Value {
        let expires = get_current_timestamp() + 3600;
        let good = json!({"iss": self.name, "aud": "gateway", "sub": "author", "exp": expires});
        let mut claims = merged(good, changes);
        let members = claims.as_object_mut().unwrap();
        members.retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, changes: Value) -> String {
        self.key.sign(&self.claims(changes))
    }

    pub fn token_by(&self, key: &Key) -> String {
        key.sign(&self.claims(json!({})))
    }
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, site: Arc<Mutex<Site>>) {
    while let Ok((socket, _)) = listener.accept().await {
        let (site, tls) = (site.clone(), tls.clone());
        let answer = service_fn(move |request: http::Request<_>| {
            let (mut site, path) = (site.lock(), request.uri().path());
            site.key_fetches += usize::from(path == "/keys");
            let (status, body) = match site.documents.get(path) {
                _ if site.is_down => (503, String::new()),
                Some(document) => (200, document.to_string()),
                None => (404, String::new()),
            };
            let response = http::Response::builder().status(status);
            let response = response.body(Full::new(Bytes::from(body))).unwrap();
            std::future::ready(Ok::<_, Infallible>(response))
        });
        tokio::spawn(async move {
            let socket = match tls {
                Some(tls) => Either::Left(tls.accept(socket).await.ok()?),
                None => Either::Right(socket),
            };
            let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), answer);
            connection.await.ok()
        });
    }
}

pub struct Key {
    id: &'static str,
    pair: Pair,
}

enum Pair {
    Rsa(RsaKeyPair),
    Ec(EcdsaKeyPair),
    Ed(Ed25519KeyPair),
}

impl Key {
    pub fn rsa(id: &'static str) -> Self {
        let pair = Pair::Rsa(RsaKeyPair::generate(KeySize::Rsa2048).unwrap());
        Self { id, pair }
    }

    pub fn ec(id: &'static str) -> Self {
        let curve = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;
        let pair = Pair::Ec(EcdsaKeyPair::generate(curve).unwrap());
        Self { id, pair }
    }

    pub fn ed(id: &'static str) -> Self {
        let pair = Pair::Ed(Ed25519KeyPair::generate().unwrap());
        Self { id, pair }
    }

    pub fn public(&self) -> &[u8] {
        match &self.pair {
            Pair::Rsa(pair) => pair.public_key().as_ref(),
            Pair::Ec(pair) => pair.public_key().as_ref(),
            Pair::Ed(pair) => pair.public_key().as_ref(),
        }
    }

    /// It states no `alg`.
    pub fn jwk(&self) -> Value {
        let key = match &self.pair {
            Pair::Rsa(_) => DecodingKey::from_rsa_der(self.public()),
            Pair::Ec(_) => DecodingKey::from_ec_der(self.public()),
            Pair::Ed(_) => DecodingKey::from_ed_der(self.public()),
        };
        let jwk = json!(Jwk::from_decoding_key(&key, None).unwrap());
        merged(jwk, json!({"kid": self.id}))
    }

    pub fn sign(&self, claims: &Value) -> String {
        let algorithm = match &self.pair {
            Pair::Rsa(_) => "RS256",
            Pair::Ec(_) => "ES256",
            Pair::Ed(_) => "EdDSA",
        };
        self.sign_under(&json!({"alg": algorithm, "kid": self.id}), claims)
    }

    pub fn sign_under(&self, header: &Value, claims: &Value) -> String {
        let random = SystemRandom::new();
        jwt(header, claims, |message| match &self.pair {
            Pair::Rsa(pair) => {
                let padding = match string(&header["alg"]) {
                    "PS256" => &signature::RSA_PSS_SHA256,
                    _ => &signature::RSA_PKCS1_SHA256,
                };
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(padding, &random, message, &mut signature)
                    .unwrap();
                signature
            }
            Pair::Ec(pair) => pair.sign(&random, message).unwrap().as_ref().to_vec(),
            Pair::Ed(pair) => pair.sign(message).as_ref().to_vec(),
        })
    }
}

pub fn jwt(header: &Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let parts = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let message = parts.join(".");
    let signature = BASE64_URL_SAFE_NO_PAD.encode(sign(message.as_bytes()));
    format!("{message}.{signature}")
}
