//! The endpoints that clients call directly: registration, token and revocation. They read no
//! cookie, so they are open to every origin.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{ACCESS_CONTROL_ALLOW_HEADERS, AUTHORIZATION};
use http::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::endpoint_path;
use super::response::{OauthError, json_response};
use super::{documents, registration};
use crate::account::context::PageContext;
use crate::account::page::{PageResponse, set_header};
use crate::auth::{ClientFingerprint, Grants};
use crate::oauth::Pkce;

const VERIFIER_LENGTH: std::ops::RangeInclusive<usize> = 43..=128;

/// The form of a token or revocation request. An empty parameter counts as absent, and a repeated
/// one is refused.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenRequest {
    client_id: String,
    client_secret: String,
    grant_type: String,
    code: String,
    code_verifier: String,
    redirect_uri: String,
    refresh_token: String,
    resource: String,
    token: String,
}

/// Serves `/oauth/register`, `/oauth/token` and `/oauth/revoke`.
pub async fn serve(context: &PageContext<'_>, grants: &Grants, endpoint: &str) -> PageResponse {
    let request = context.request;
    let outcome = match (&request.head.method, &request.body) {
        (&Method::OPTIONS, _) => {
            let mut page = json_response(StatusCode::OK, &json!({}));
            set_header(&mut page, ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *");
            return page;
        }
        (&Method::POST, Some(body)) => match endpoint {
            "register" => registration::register(&context.gateway.sealer, body),
            "token" => issue(context, grants, body).await,
            _ => revoke(grants, &request.head.headers, body).await,
        },
        _ => Err(OauthError::invalid_request("POST at most 64 KiB")),
    };
    match outcome {
        Ok(body) if endpoint == "register" => json_response(StatusCode::CREATED, &body),
        Ok(body) => json_response(StatusCode::OK, &body),
        Err(error) => error.into_response(),
    }
}

/// Handles a revocation request (RFC 7009).
async fn revoke(grants: &Grants, headers: &HeaderMap, body: &[u8]) -> Result<Value, OauthError> {
    let (form, client) = parse_request(headers, body)?;
    let token = non_empty(&form.token).ok_or(OauthError::invalid_request("send a `token`"))?;
    grants.revoke(token, &client).await?;
    Ok(json!({}))
}

/// Handles a token request, for a code or a refresh token.
async fn issue(
    context: &PageContext<'_>,
    grants: &Grants,
    body: &[u8],
) -> Result<Value, OauthError> {
    let (form, client) = parse_request(&context.request.head.headers, body)?;
    let resource = endpoint_path(context.site, &form.resource)
        .map_err(|reason| OauthError::new("invalid_target", reason))?;
    let resource = resource.as_deref();
    let issued = match &*form.grant_type {
        "authorization_code" if !VERIFIER_LENGTH.contains(&form.code_verifier.len()) => {
            let reason = "send a `code_verifier` of 43 to 128 characters";
            return Err(OauthError::invalid_request(reason));
        }
        "authorization_code" => {
            let (verifier, uri) = (form.code_verifier, non_empty(&form.redirect_uri));
            let pkce = Pkce { verifier };
            grants
                .redeem(&form.code, &client, &pkce, uri, resource)
                .await
        }
        "refresh_token" => grants.refresh(&form.refresh_token, &client, resource).await,
        _ => {
            let reason = "`grant_type` must be `authorization_code` or `refresh_token`";
            return Err(OauthError::new("unsupported_grant_type", reason));
        }
    };
    let error = match issued {
        Ok(tokens) => return Ok(tokens),
        Err(error) => OauthError::from(error),
    };
    if error.code != "temporarily_unavailable" {
        context.gateway.shared.metrics.auth_failures.inc();
    }
    // The client is about to authorize again, and only `invalid_client` tells it to register first.
    if error.code == "invalid_grant"
        && !documents::is_url(&form.client_id)
        && registration::open(&context.gateway.sealer, &form.client_id).is_none()
    {
        let reason = "the client's registration is not known or has expired";
        return Err(OauthError::new("invalid_client", reason));
    }
    Err(error)
}

fn parse_request(
    headers: &HeaderMap,
    body: &[u8],
) -> Result<(TokenRequest, ClientFingerprint), OauthError> {
    let mut form: TokenRequest =
        serde_urlencoded::from_bytes(body).map_err(OauthError::invalid_request)?;
    if let Some(credentials) = basic_credentials(headers) {
        [form.client_id, form.client_secret] = credentials;
    }
    let id = non_empty(&form.client_id)
        .ok_or_else(|| OauthError::invalid_request("send a form with a `client_id`"))?;
    let client = ClientFingerprint::new(id, non_empty(&form.client_secret));
    Ok((form, client))
}

/// The client id and secret in `Authorization: Basic`.
fn basic_credentials(headers: &HeaderMap) -> Option<[String; 2]> {
    let header = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, encoded) = header.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok();
    let pair = pair.filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    // The id may be a URL that was not encoded, and no secret of ours has a colon.
    let (id, secret) = str::from_utf8(&pair).ok()?.rsplit_once(':')?;
    Some([id, secret].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()))
}

fn non_empty(parameter: &str) -> Option<&str> {
    Some(parameter).filter(|text| !text.is_empty())
}
