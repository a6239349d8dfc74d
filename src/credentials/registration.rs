//! The gateway's client at a server's authorization server: configured, registered dynamically (RFC
//! 7591), or named by a metadata document.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::source::TokenSource;
use super::store::{Registration, UpstreamGrant};
use super::{CALLBACK_PATH, DOCUMENT_PATH, store_failure};
use crate::oauth::{ClientAuth, IssuerMetadata, OauthClient, describe_oauth_error};
use crate::protocol::headers::JSON;
use crate::state::{Space, Store};

/// How long a dynamic registration is reused. Issuers limit how often one address registers, but
/// also forget clients silently. Each grant has its own copy, so this only bounds how long new
/// users are offered a forgotten one.
const REGISTRATION_TTL: Duration = Duration::from_secs(24 * 3600);
const SECRET_IN_BODY: &str = "client_secret_post";

impl TokenSource {
    /// Chooses the client for a new grant. The gateway's own metadata document is the last choice,
    /// since few issuers can reach a team's gateway.
    pub async fn register(
        &self,
        metadata: &IssuerMetadata,
        scope: &str,
    ) -> Result<Registration, String> {
        let named = |id: &str| Registration {
            client_id: id.to_owned(),
            ..Registration::default()
        };
        let settings = self.resource.settings();
        let supports_documents = metadata.client_id_metadata_document_supported == Some(true);
        let own_document = self.shared.url(DOCUMENT_PATH, &self.resource.name)?;
        match (&settings.client, &settings.client_metadata_url) {
            (Some(client), _) => {
                self.check_issuer(client, metadata).await?;
                Ok(named(&client.id))
            }
            (None, Some(url)) if supports_documents => Ok(named(url)),
            _ if metadata.registration_endpoint.is_some() => {
                self.register_dynamically(metadata, scope).await
            }
            _ if supports_documents && own_document.starts_with("https:") => {
                Ok(named(&own_document))
            }
            _ => Err(format!(
                "its issuer registers no clients by itself. An operator must register one there, with the \
                 redirect URI {}, and give it as `auth.oauth.clientId`",
                self.redirect_uri()?
            )),
        }
    }

    pub fn redirect_uri(&self) -> Result<String, String> {
        self.shared.url(CALLBACK_PATH, &self.resource.name)
    }

    /// The client in the settings, if `registration` refers to it.
    pub fn configured_client(&self, registration: &Registration) -> Option<&OauthClient> {
        let configured = self.resource.settings().client.as_ref();
        configured.filter(|client| {
            client.id == registration.client_id && registration.store_key.is_none()
        })
    }

    /// The client with which to use a grant. A configured client's secret is not stored, so that a
    /// new one takes effect for all grants. It may by now belong to another issuer, so that is
    /// checked.
    pub async fn client(&self, grant: &UpstreamGrant) -> Result<OauthClient, String> {
        let registration = &grant.registration;
        if let Some(client) = self.configured_client(registration) {
            self.check_issuer(client, &grant.metadata).await?;
            return Ok(client.clone());
        }
        let secret = registration.client_secret.as_deref().map(Into::into);
        let proof = match (secret, registration.token_endpoint_auth_method.as_deref()) {
            (None, _) | (_, Some("none")) => ClientAuth::None,
            (Some(secret), Some(SECRET_IN_BODY)) => ClientAuth::SecretInBody(secret),
            (Some(secret), _) => ClientAuth::Secret(secret),
        };
        Ok(OauthClient {
            id: registration.client_id.clone(),
            authentication: proof,
        })
    }

    /// Removes a dynamic registration that its issuer no longer knows. Returns whether it was one
    /// and has been removed.
    pub async fn forget_registration(&self, registration: &Registration) -> bool {
        let Some(key) = registration.store_key.clone() else {
            return false;
        };
        let removed = self.store.vault.store.remove(Space::Credentials, vec![key]);
        removed.await.map_err(store_failure).is_ok()
    }

    /// Checks that a configured client belongs to this issuer. Unless the settings name one, that
    /// is the first that accepted the client, so that a server cannot later have the secret sent
    /// elsewhere.
    pub async fn check_issuer(
        &self,
        client: &OauthClient,
        metadata: &IssuerMetadata,
    ) -> Result<(), String> {
        match &self.resource.settings().issuer {
            Some(issuer) if metadata.is_for_issuer(issuer) => return Ok(()),
            Some(_) => return Err("its `issuer` has changed since you connected".into()),
            None => {}
        }
        let key = self.store.key("issuer", &[&client.id]);
        match self.store.read::<String>(&key).await? {
            Some(known) if !metadata.is_for_issuer(&known) => Err(format!(
                "it now names another issuer than {}, to which its `clientId` belongs; if that is right, set `issuer`",
                known.value
            )),
            _ => Ok(()),
        }
    }

    pub async fn remember_issuer(
        &self,
        client: &OauthClient,
        metadata: &IssuerMetadata,
    ) -> Result<(), String> {
        let (key, issuer) = (self.store.key("issuer", &[&client.id]), &metadata.issuer);
        self.store.write(&key, issuer, Store::FOREVER).await
    }

    async fn register_dynamically(
        &self,
        metadata: &IssuerMetadata,
        scope: &str,
    ) -> Result<Registration, String> {
        let (store, redirect_uri) = (&self.store, self.redirect_uri()?);
        let key = store.key("client", &[&metadata.issuer, &redirect_uri, scope]);
        let _lock = store.vault.lock(&key).await.map_err(store_failure)?;
        if let Some(known) = store.read(&key).await? {
            return Ok(known.value);
        }
        // Prefer a public client: a generated secret adds nothing to PKCE, and may expire before
        // its grants.
        let mut methods = ["none", "client_secret_basic", SECRET_IN_BODY].into_iter();
        let method = methods
            .find(|method| metadata.supports_auth_method(method))
            .unwrap_or("client_secret_basic");
        let mut request = client_metadata(&redirect_uri, method);
        if !scope.is_empty() {
            request["scope"] = scope.into();
        }
        let url = metadata.endpoint("registration_endpoint", &metadata.registration_endpoint)?;
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(JSON))]);
        let sent = self.resource.http.post(&url, headers, request.to_string());
        let unreachable = |cause| format!("its issuer cannot be reached ({cause})");
        let response = sent.await.map_err(unreachable)?;
        let read = serde_json::from_slice::<Registration>(response.body()).ok();
        let mut registration = read.filter(|_| response.status().is_success()).ok_or_else(|| {
            let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            let message = body["error"].as_str().map(|code| describe_oauth_error(code, body["error_description"].as_str()));
            format!(
                "its issuer refused to register the gateway, with the redirect URI {redirect_uri}: {}",
                message.unwrap_or_else(|| format!("HTTP {}", response.status()))
            )
        })?;
        registration
            .token_endpoint_auth_method
            .get_or_insert(method.into());
        registration.store_key = Some(key.clone());
        store.write(&key, &registration, REGISTRATION_TTL).await?;
        Ok(registration)
    }
}

/// What the gateway says about itself as a client (RFC 7591).
pub fn client_metadata(redirect_uri: &str, method: &str) -> Value {
    json!({
        "client_name": "Trunkline",
        "application_type": if redirect_uri.starts_with("https:") { "web" } else { "native" },
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    })
}
