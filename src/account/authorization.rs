//! The gateway's OAuth 2.1 authorization server for its clients, and its metadata (RFC 8414).

mod documents;
pub mod endpoints;
mod redirects;
mod registration;
mod request;
mod response;

pub use documents::ClientDocuments;
pub use redirects::destination;
pub use request::{AuthorizationRequest, validate};

use serde_json::{Value, json};

use super::site::Site;
use registration::{AUTH_METHODS, GRANT_TYPES};

/// The metadata document at a well-known `path`, which may end with the path of `publicUrl`.
pub fn metadata(site: &Site, path: &str) -> Option<Value> {
    let path = path.trim_end_matches('/');
    let name = path.strip_suffix(&site.path("")).unwrap_or(path);
    let mut metadata = json!({
        "issuer": site.url(""),
        "authorization_endpoint": site.url("/oauth/authorize"),
        "token_endpoint": site.url("/oauth/token"),
        "registration_endpoint": site.url("/oauth/register"),
        "revocation_endpoint": site.url("/oauth/revoke"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    });
    match name {
        "/.well-known/oauth-authorization-server" => Some(metadata),
        // Behind a proxy that forwards only our own path, this is the only address that clients can
        // reach. They require these members here, though no ID token is ever issued.
        "/.well-known/openid-configuration" => {
            metadata["jwks_uri"] = site.url("/.well-known/jwks.json").into();
            metadata["subject_types_supported"] = json!(["public"]);
            metadata["id_token_signing_alg_values_supported"] = json!([]);
            Some(metadata)
        }
        "/.well-known/jwks.json" => Some(json!({"keys": []})),
        _ => None,
    }
}
