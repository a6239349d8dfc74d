//! Validating an authorization request, and redirecting back to the client that made it.

use http::StatusCode;
use maud::html;
use serde::{Deserialize, Serialize};
use url::Url;

use super::documents::{self, ClientDocuments};
use super::redirects;
use super::registration::{self, RegisteredClient};
use crate::account::context::PageContext;
use crate::account::page::{
    ErrorPage, PageResponse, PageResult, error_page, page, redirect, refresh_redirect,
};
use crate::account::site::Site;
use crate::auth::{ClientFingerprint, Consent, SignInId};
use crate::identity::Identity;
use crate::net::is_loopback;

const MAX_STATE: usize = 1024;
const MAX_RESOURCE: usize = 256;
const CHALLENGE_LENGTH: usize = 43;

/// The parameters of an authorization request. An empty one counts as absent, and a repeated one is
/// refused.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthorizationQuery {
    client_id: String,
    redirect_uri: String,
    response_type: String,
    state: String,
    code_challenge: String,
    code_challenge_method: String,
    resource: String,
}

/// A valid authorization request.
#[derive(Serialize, Deserialize)]
pub struct AuthorizationRequest {
    pub consent: Consent,
    pub reply: ClientRedirect,
}

impl AuthorizationRequest {
    /// Records the user's consent as a grant, and redirects the browser to the client with its code.
    pub async fn issue_code(
        self,
        context: &PageContext<'_>,
        sign_in: SignInId,
        identity: &Identity,
    ) -> PageResult {
        context.audit_client("consent", identity, &self.consent);
        let code = context.grants()?.grant(sign_in, self.consent).await?;
        Ok(self.reply.with(context.site, &[("code", &code)]))
    }
}

/// The redirect URI and `state` with which the browser returns to the client.
#[derive(Serialize, Deserialize)]
pub struct ClientRedirect {
    uri: String,
    state: String,
}

impl ClientRedirect {
    /// Sends the browser back to the client, with these response parameters.
    pub fn with(&self, site: &Site, parameters: &[(&str, &str)]) -> PageResponse {
        match self.url(site, parameters) {
            url if Url::parse(&url).is_ok_and(|url| redirects::is_web(&url)) => redirect(&url),
            // The tab stays open behind the application, so replace the consent page in it.
            url => refresh_redirect("Back to your application", &url),
        }
    }

    /// Reports an error to the client. Only a loopback client gets a redirect, and any other a
    /// link: anyone can register any site, so this would otherwise be an open redirector.
    pub fn failure(&self, site: &Site, code: &str, reason: &str) -> ErrorPage {
        let is_allowed = |c| matches!(c, ' '..='~') && !matches!(c, '"' | '\\');
        let ascii = reason.replace(|c| !is_allowed(c), " ");
        let url = self.url(site, &[("error", code), ("error_description", &ascii)]);
        if Url::parse(&url).is_ok_and(|url| redirects::is_local(&url)) {
            return redirect(&url).into();
        }
        let content = html! { section {
            p { "The client was not let in: " (reason) "." }
            p { a href=(url) { "Go back to " (redirects::destination(&self.uri)) } }
        } };
        page(StatusCode::BAD_REQUEST, "Not connected", content).into()
    }

    fn url(&self, site: &Site, parameters: &[(&str, &str)]) -> String {
        let (issuer, separator) = (site.url(""), if self.uri.contains('?') { '&' } else { '?' });
        let own = [("state", &*self.state), ("iss", &issuer)];
        let pairs = parameters.iter().chain(&own);
        let pairs = pairs.filter(|(_, value)| !value.is_empty());
        let query = serde_urlencoded::to_string(Vec::from_iter(pairs)).unwrap_or_default();
        format!("{}{separator}{query}", self.uri)
    }
}

/// Checks an authorization request against what its client has registered or published. Returns it
/// with the host of the client's metadata document, if there is one.
pub async fn validate(
    context: &PageContext<'_>,
    documents: &ClientDocuments,
) -> Result<(AuthorizationRequest, Option<String>), ErrorPage> {
    let query: AuthorizationQuery = context.request.query()?;
    let (client, publisher) = if documents::is_url(&query.client_id) {
        let is_signed_in = context.session.provider_user().await?.is_some();
        let described = documents.client(&query.client_id, is_signed_in).await;
        let unusable = |reason| format!("its metadata document cannot be used, since {reason}");
        let (client, host) = described.map_err(|reason| refuse(&unusable(reason)))?;
        (client, Some(host))
    } else {
        let reason = "its registration is not known or has expired. Clear the client's sign-in for this gateway, so that it registers again";
        let client = registration::open(&context.gateway.sealer, &query.client_id);
        (client.ok_or_else(|| refuse(reason))?, None)
    };
    let uri = redirect_uri(&client, &query.redirect_uri).map_err(refuse)?;
    if Url::parse(&uri).is_ok_and(|url| context.site.shares_session_with(&url)) {
        let reason = "its `redirect_uri` has the path of one of the gateway's own pages, and so would be sent your session";
        return Err(refuse(reason));
    } else if query.state.len() > MAX_STATE {
        return Err(refuse("its `state` is over 1,024 bytes"));
    }
    let state = query.state;
    let reply = ClientRedirect { uri, state };
    let fail = |code, reason| reply.failure(context.site, code, reason);
    if query.response_type != "code" {
        let reason = "`response_type` must be `code`";
        return Err(fail("unsupported_response_type", reason));
    }
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    let is_challenge = query.code_challenge.len() == CHALLENGE_LENGTH
        && query.code_challenge.bytes().all(is_base64);
    if query.code_challenge_method != "S256" || !is_challenge {
        let reason = "PKCE with the method `S256` is required";
        return Err(fail("invalid_request", reason));
    }
    let consent = Consent {
        client: ClientFingerprint::new(&query.client_id, client.secret.as_deref()),
        client_name: client.name,
        redirect_uri: reply.uri.clone(),
        challenge: query.code_challenge,
        resource: endpoint_path(context.site, &query.resource)
            .map_err(|reason| fail("invalid_target", reason))?,
    };
    Ok((AuthorizationRequest { consent, reply }, publisher))
}

/// The error page for a request whose redirect URI cannot be trusted with the response.
fn refuse(reason: &str) -> ErrorPage {
    let text = format!("The client was not let in: {reason}.");
    error_page(StatusCode::BAD_REQUEST, "Not connected", &text)
}

fn redirect_uri(client: &RegisteredClient, requested: &str) -> Result<String, &'static str> {
    let uri = match (requested, &client.redirect_uris[..]) {
        ("", [only]) => only,
        (requested, own) if own.iter().any(|own| redirects::matches(own, requested)) => requested,
        _ => return Err("its `redirect_uri` is not one that it has registered"),
    };
    redirects::parse(uri).map(|_| uri.to_owned())
}

/// The path of the endpoint that a resource indicator names, or `None` for the whole gateway.
pub fn endpoint_path(site: &Site, resource: &str) -> Result<Option<String>, &'static str> {
    const UNKNOWN_RESOURCE: &str =
        "the `resource` is not this gateway or one of its endpoints; see `publicUrl`";
    if resource.is_empty() {
        return Ok(None);
    }
    let [requested, own] = [resource, site.origin()].map(|url| Url::parse(url).ok());
    let (requested, own) = requested.zip(own).ok_or(UNKNOWN_RESOURCE)?;
    let is_alias = is_loopback(&requested)
        && is_loopback(&own)
        && (requested.scheme(), requested.port()) == (own.scheme(), own.port());
    let is_own = (requested.origin() == own.origin() || is_alias) && requested.fragment().is_none();
    let path = requested.path().trim_end_matches('/');
    let path = path.strip_prefix(&site.path(""));
    match path.filter(|path| is_own && path.len() <= MAX_RESOURCE) {
        Some("") => Ok(None),
        Some(path) if path == "/mcp" || path.starts_with("/mcp/") => Ok(Some(path.to_owned())),
        _ => Err(UNKNOWN_RESOURCE),
    }
}
