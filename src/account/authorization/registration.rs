//! Dynamic client registration (RFC 7591). A client's id is its sealed registration, so registering
//! can neither fill the store nor push out another client.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::redirects;
use super::response::OauthError;
use crate::protocol::canonical::visible;
use crate::state::{Binding, Purpose, Sealer, now, random};

pub const AUTH_METHODS: [&str; 3] = ["none", "client_secret_basic", "client_secret_post"];
pub const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
const LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_NAME: usize = 80;
/// The limit on a registration. As a client id it goes into URLs, a third longer.
const MAX_REGISTRATION_BYTES: usize = 1536;
const BINDING: Binding = Binding {
    purpose: Purpose::Registration,
    user: "",
    subject: b"",
};

/// A client of the gateway, as it is sealed into its id or read from its metadata document.
#[derive(Clone, Serialize, Deserialize)]
pub struct RegisteredClient {
    /// The name that the client gave itself, which nobody has checked.
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "r")]
    pub redirect_uris: Vec<String>,
    #[serde(rename = "s", skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// What a client says about itself, in a registration request or in its metadata document.
#[derive(Deserialize)]
pub struct ClientMetadata {
    pub client_id: Option<String>,
    pub client_name: Option<String>,
    pub redirect_uris: Vec<String>,
    pub token_endpoint_auth_method: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl ClientMetadata {
    pub fn into_client(self, secret: Option<String>) -> RegisteredClient {
        let name = self.client_name.as_deref().map(str::trim);
        let name = name.filter(|name| !name.is_empty());
        let name = visible(name.unwrap_or("An unnamed client"));
        RegisteredClient {
            name: name.chars().take(MAX_NAME).collect(),
            redirect_uris: self.redirect_uris,
            secret,
        }
    }
}

/// Handles a registration request, and returns the body of the response.
pub fn register(sealer: &Sealer, body: &[u8]) -> Result<Value, OauthError> {
    let bad_metadata = |reason: &str| OauthError::new("invalid_client_metadata", reason);
    let bad_uri = |reason| OauthError::new("invalid_redirect_uri", reason);
    let metadata: ClientMetadata = serde_json::from_slice(body)
        .map_err(|_| bad_metadata("send a JSON object with a list of `redirect_uris`"))?;
    if metadata.redirect_uris.is_empty() {
        return Err(bad_uri("`redirect_uris` is empty"));
    }
    for uri in &metadata.redirect_uris {
        redirects::parse(uri).map_err(bad_uri)?;
    }
    let method = metadata.token_endpoint_auth_method.clone();
    let method = method.as_deref().unwrap_or("none");
    if !AUTH_METHODS.contains(&method) {
        let methods = AUTH_METHODS.join(", ");
        let reason = format!("`token_endpoint_auth_method` must be one of {methods}");
        return Err(bad_metadata(&reason));
    }
    let client = metadata.into_client((method != "none").then(|| hex::encode(random::<24>())));
    let registration = serde_json::to_vec(&client).unwrap_or_default();
    if registration.len() > MAX_REGISTRATION_BYTES {
        let reason = "the name and redirect URIs are over 1,536 bytes together";
        return Err(bad_metadata(reason));
    }
    let mut registered = json!({
        "client_id": sealer.seal(BINDING, &registration, LIFETIME),
        "client_id_issued_at": now(),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    });
    if let Some(secret) = client.secret {
        registered["client_secret"] = secret.into();
        registered["client_secret_expires_at"] = (now() + LIFETIME.as_secs()).into();
    }
    Ok(registered)
}

/// The client with this id, unless the id is forged or has expired.
pub fn open(sealer: &Sealer, id: &str) -> Option<RegisteredClient> {
    let registration = sealer.open(BINDING, id.as_bytes())?;
    serde_json::from_slice(&registration).ok()
}
