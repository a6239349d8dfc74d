//! Which parts of the gateway a token is valid for.

use std::sync::Arc;

use url::Url;

use super::AuthError;
use super::claims::{JwtClaims, items};
use crate::identity::Identity;

/// The user and the audience of a verified credential.
pub type VerifiedToken = (Arc<Identity>, TokenAudience);

/// The parts of the gateway that accept a token.
#[derive(Clone)]
pub enum TokenAudience {
    /// Every endpoint, and for a key or a JWT the admin API and `/account` too.
    Gateway,
    /// The endpoints at these paths, and the downloads that all endpoints share.
    Endpoints(Arc<[String]>),
}

impl TokenAudience {
    /// The audience of a verified JWT, from the values of its `aud` that are in `accepted`.
    /// `prefix` is the path under which a proxy serves the gateway.
    pub fn of_jwt(claims: &JwtClaims, accepted: &[String], prefix: &str) -> TokenAudience {
        let named = items(claims.get("aud"));
        let is_named = |audience: &&String| named.iter().any(|named| named == *audience);
        let ours = accepted.iter().filter(is_named);
        let paths: Option<_> = ours.map(|audience| endpoint(audience, prefix)).collect();
        paths.map_or(TokenAudience::Gateway, TokenAudience::Endpoints)
    }

    /// Checks a client's request to the endpoint at `path`, or with `None` for a download.
    pub fn check_endpoint(&self, path: Option<&str>) -> Result<(), AuthError> {
        match (self, path.map(|path| path.trim_end_matches('/'))) {
            (TokenAudience::Endpoints(own), Some(path)) if own.iter().all(|own| own != path) => {
                Err(AuthError::Invalid(
                    "the token is for another of the gateway's endpoints",
                ))
            }
            _ => Ok(()),
        }
    }
}

/// The endpoint's path, if `audience` is the URL of one. Any host counts, since a gateway has many
/// names.
fn endpoint(audience: &str, prefix: &str) -> Option<String> {
    let url = Url::parse(audience).ok()?;
    let path = url.path().trim_end_matches('/');
    let path = path.strip_prefix(prefix).unwrap_or(path);
    let is_endpoint = path == "/mcp" || path.starts_with("/mcp/");
    (is_endpoint && matches!(url.scheme(), "http" | "https")).then(|| path.to_owned())
}
