//! An OAuth client: its authentication, and its token and revocation requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::Url;

use super::{IssuerMetadata, OauthHttp};
use crate::state::{digest, now, random};

/// The characters that are encoded in Basic credentials. They are as few as possible, since some
/// servers do not decode them.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const ASSERTION_SECONDS: u64 = 300;

/// The gateway's client at an authorization server.
#[derive(Clone, Debug, PartialEq)]
pub struct OauthClient {
    pub id: String,
    pub authentication: ClientAuth,
}

/// How a client authenticates at the token endpoint.
#[derive(Clone, Debug)]
pub enum ClientAuth {
    None,
    /// `client_secret_basic`, unless the server supports only `client_secret_post`.
    Secret(SecretString),
    /// `client_secret_post`.
    SecretInBody(SecretString),
    /// `private_key_jwt`.
    Key(SigningKey),
}

/// The private key that signs client assertions.
#[derive(Clone, derive_more::Debug)]
#[debug("{:?}", header.alg)]
pub struct SigningKey {
    header: Box<Header>,
    key: EncodingKey,
    /// A digest of the key's file, by which keys are compared.
    digest: [u8; 32],
}

/// A token endpoint's successful response.
pub struct TokenResponse {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub id_token: Option<String>,
    /// When the access token ends, in seconds since the Unix epoch.
    pub expires: Option<u64>,
}

/// Why a token request failed.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// The server refused, and retrying will not help.
    #[error("the issuer answered {message}")]
    Refused { code: String, message: String },
    #[error("{0}")]
    Unavailable(String),
}

impl OauthClient {
    /// Sends a token request. Members of `form` with an empty value are left out.
    pub async fn tokens(
        &self,
        http: &OauthHttp,
        metadata: &IssuerMetadata,
        form: &[(&str, &str)],
    ) -> Result<TokenResponse, TokenError> {
        let url = metadata.endpoint("token_endpoint", &metadata.token_endpoint);
        let url = url.map_err(TokenError::Unavailable)?;
        let response = self.post(http, metadata, &url, form).await;
        parse_token_response(&response.map_err(TokenError::Unavailable)?)
    }

    /// Revokes a token (RFC 7009), if the server has a revocation endpoint.
    pub async fn revoke(
        &self,
        http: &OauthHttp,
        metadata: &IssuerMetadata,
        token: &str,
    ) -> Result<(), String> {
        if metadata.revocation_endpoint.is_none() {
            return Ok(());
        }
        let url = metadata.endpoint("revocation_endpoint", &metadata.revocation_endpoint)?;
        let response = self.post(http, metadata, &url, &[("token", token)]).await?;
        match response.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the issuer answered {status}")),
        }
    }

    /// Posts `form`, with the client's authentication.
    async fn post(
        &self,
        http: &OauthHttp,
        metadata: &IssuerMetadata,
        url: &Url,
        form: &[(&str, &str)],
    ) -> Result<Response<Bytes>, String> {
        let media_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, media_type)]);
        let mut form = Vec::from_iter(form.iter().copied().filter(|(_, value)| !value.is_empty()));
        let uses_basic_auth = metadata.supports_auth_method("client_secret_basic")
            || !metadata.supports_auth_method("client_secret_post");
        let assertion;
        match &self.authentication {
            ClientAuth::Secret(secret) if uses_basic_auth => {
                let [id, secret] = [&*self.id, secret.expose_secret()]
                    .map(|part| utf8_percent_encode(part, RESERVED));
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
                headers.extend(basic.parse().ok().map(|value| (AUTHORIZATION, value)));
            }
            ClientAuth::Secret(secret) | ClientAuth::SecretInBody(secret) => {
                form.push(("client_secret", secret.expose_secret()))
            }
            ClientAuth::Key(key) => {
                assertion = key.client_assertion(&self.id, &metadata.issuer)?;
                form.push(("client_assertion_type", ASSERTION_TYPE));
                form.push(("client_assertion", &assertion));
            }
            ClientAuth::None => {}
        }
        if !headers.contains_key(AUTHORIZATION) {
            form.push(("client_id", &self.id));
        }
        let body = serde_urlencoded::to_string(form).unwrap_or_default();
        let sent = http.post(url, headers, body).await;
        sent.map_err(|cause| format!("the issuer cannot be reached ({cause})"))
    }
}

impl SigningKey {
    /// Reads a private key. `None` unless `pem` is an unencrypted RSA, P-256, P-384 or Ed25519 one.
    pub fn from_pem(pem: &[u8], key_id: Option<String>) -> Option<SigningKey> {
        let candidates = [
            (Algorithm::RS256, EncodingKey::from_rsa_pem(pem)),
            (Algorithm::ES256, EncodingKey::from_ec_pem(pem)),
            (Algorithm::ES384, EncodingKey::from_ec_pem(pem)),
            (Algorithm::EdDSA, EncodingKey::from_ed_pem(pem)),
        ];
        candidates.into_iter().find_map(|(algorithm, key)| {
            let mut header = Box::new(Header::new(algorithm));
            header.kid = key_id.clone();
            Some(SigningKey {
                header,
                key: key.ok()?,
                digest: digest([pem]),
            })
            .filter(|key| key.client_assertion("", "").is_ok())
        })
    }

    /// A client assertion (RFC 7523).
    fn client_assertion(&self, client: &str, issuer: &str) -> Result<String, String> {
        let claims = json!({
            "iss": client, "sub": client, "aud": issuer, "jti": hex::encode(random::<16>()),
            "iat": now(), "exp": now() + ASSERTION_SECONDS,
        });
        jsonwebtoken::encode(&self.header, &claims, &self.key)
            .map_err(|error| format!("the client's key cannot sign: {error}"))
    }
}

impl PartialEq for ClientAuth {
    fn eq(&self, other: &ClientAuth) -> bool {
        match (self, other) {
            (ClientAuth::None, ClientAuth::None) => true,
            (ClientAuth::Secret(one), ClientAuth::Secret(other))
            | (ClientAuth::SecretInBody(one), ClientAuth::SecretInBody(other)) => {
                one.expose_secret() == other.expose_secret()
            }
            (ClientAuth::Key(one), ClientAuth::Key(other)) => {
                one.digest == other.digest && one.header == other.header
            }
            _ => false,
        }
    }
}

fn parse_token_response(response: &Response<Bytes>) -> Result<TokenResponse, TokenError> {
    let status = response.status();
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let text = |name: &str| body[name].as_str().filter(|text| !text.is_empty());
    let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    let unavailable = |answer| TokenError::Unavailable(format!("the issuer answered {answer}"));
    // Some servers send an error with status 200, and some a lifetime as a string.
    if let Some(code) = text("error") {
        let message = describe_oauth_error(code, body["error_description"].as_str());
        if is_transient || matches!(code, "server_error" | "temporarily_unavailable") {
            return Err(unavailable(message));
        }
        let code = code.to_owned();
        return Err(TokenError::Refused { code, message });
    }
    let Some(access_token) = text("access_token").filter(|_| status.is_success()) else {
        return Err(unavailable(format!("{status} with no token")));
    };
    let quoted = || text("expires_in")?.parse().ok();
    let lifetime = body["expires_in"].as_u64().or_else(quoted);
    let lifetime = lifetime.filter(|seconds| *seconds > 0);
    Ok(TokenResponse {
        access_token: access_token.to_owned(),
        refresh_token: text("refresh_token").map(str::to_owned),
        id_token: text("id_token").map(str::to_owned),
        expires: lifetime.map(|seconds| now().saturating_add(seconds)),
    })
}

/// An OAuth error, short and on one line.
pub fn describe_oauth_error(code: &str, description: Option<&str>) -> String {
    let description = description.map(|text| format!(" ({text:.300})"));
    format!("`{code:.60}`{}", description.unwrap_or_default()).replace(char::is_control, " ")
}
