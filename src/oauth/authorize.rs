//! The browser's part of the authorization code flow: the authorization request and its response.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use url::Url;

use super::IssuerMetadata;
use super::client::describe_oauth_error;
use crate::state::random;

/// A PKCE code verifier (RFC 7636).
#[derive(Clone, Serialize, Deserialize)]
pub struct Pkce {
    pub verifier: String,
}

impl Pkce {
    pub fn random() -> Pkce {
        let verifier = BASE64_URL_SAFE_NO_PAD.encode(random::<32>());
        Pkce { verifier }
    }

    /// The code challenge, by the method S256.
    pub fn challenge(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, self.verifier.as_bytes()))
    }
}

impl IssuerMetadata {
    /// The URL of an authorization request. `parameters` with an empty value are left out.
    pub fn authorization_url(
        &self,
        pkce: &Pkce,
        parameters: &[(&str, &str)],
    ) -> Result<Url, String> {
        let mut url = self.endpoint("authorization_endpoint", &self.authorization_endpoint)?;
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("code_challenge_method", "S256")
            .append_pair("code_challenge", &pkce.challenge())
            .extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()));
        Ok(url)
    }
}

/// The query with which a browser returns to the redirect URI.
#[derive(Default, Deserialize)]
pub struct AuthorizationResponse {
    #[serde(default)]
    pub state: String,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

impl AuthorizationResponse {
    /// Parses a query. A malformed one reads as empty, so its `state` matches nothing.
    pub fn read(query: Option<&str>) -> AuthorizationResponse {
        serde_urlencoded::from_str(query.unwrap_or_default()).unwrap_or_default()
    }

    /// The authorization code, if the response comes from the issuer of `metadata` (RFC 9207).
    pub fn code(&self, metadata: &IssuerMetadata) -> Result<&str, String> {
        let requires_iss = metadata.authorization_response_iss_parameter_supported == Some(true);
        let iss = self.iss.as_ref();
        if iss.map_or(requires_iss, |iss| *iss != metadata.issuer) {
            return Err("the answer does not come from the issuer that was asked".into());
        }
        match (&self.error, &self.code) {
            (Some(error), _) => Err(format!(
                "the issuer answered {}",
                describe_oauth_error(error, self.error_description.as_deref())
            )),
            (None, Some(code)) => Ok(code),
            (None, None) => Err("the answer has no code".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_challenge_is_that_of_rfc_7636() {
        let verifier = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk".into();
        assert_eq!(
            Pkce { verifier }.challenge(),
            "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"
        );
    }

    #[test]
    fn an_error_from_another_issuer_is_not_shown() {
        let metadata = IssuerMetadata {
            issuer: "https://idp.example".into(),
            ..IssuerMetadata::default()
        };
        let callback =
            AuthorizationResponse::read(Some("error=call_this_number&iss=https://idp.example/"));
        assert!(!callback.code(&metadata).unwrap_err().contains("number"));
    }
}
