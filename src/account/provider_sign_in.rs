//! Signing a browser in at the provider.
//!
//! The state of a sign-in travels in a sealed cookie. So only the browser that began it can finish
//! it, and strangers leave nothing in the store.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::StatusCode;
use maud::html;
use serde::{Deserialize, Serialize};

use super::authorization::AuthorizationRequest;
use super::context::PageContext;
use super::page::{ErrorPage, PageResult, error_page, page, redirect, unavailable};
use super::session::BrowserCredential;
use super::site::Site;
use crate::auth::{SignInError, SignInId};
use crate::identity::Identity;
use crate::oauth::AuthorizationResponse;
use crate::state::{Binding, Purpose};

const COOKIE_PREFIX: &str = "trip-";
const LIFETIME: Duration = Duration::from_secs(15 * 60);
/// Browsers drop a cookie of more than 4,096 bytes with its name.
const MAX_COOKIE_BYTES: usize = 4000;
/// The limit on the cookies of all of a browser's unfinished sign-ins, since proxies refuse long
/// headers.
const MAX_TOTAL_COOKIE_BYTES: usize = 6000;

/// What to do once the person has signed in.
#[derive(Serialize, Deserialize)]
pub enum AfterSignIn {
    /// Return to this path of ours.
    Page(String),
    /// Issue the code for a request that the person has allowed.
    Client(Box<AuthorizationRequest>),
    Dashboard,
}

/// Makes the link that takes a person who has just signed in to the dashboard, if they may use it.
pub type DashboardLink =
    Box<dyn Fn(SignInId, &Identity) -> Option<BoxFuture<'static, String>> + Send + Sync>;

/// Redirects the browser to the provider.
pub async fn start(context: &PageContext<'_>, next: AfterSignIn) -> PageResult {
    let (site, sealer) = (context.site, &context.gateway.sealer);
    let provider = &context.grants()?.provider;
    let started = provider.begin(site.url("/oauth/callback")).await;
    let (url, attempt) = started.map_err(unavailable)?;
    let payload = serde_json::to_vec(&(&attempt, next)).unwrap_or_default();
    let sealed = sealer.seal(binding(&attempt.state), &payload, LIFETIME);
    if sealed.len() > MAX_COOKIE_BYTES {
        let reason = "The client's request is too long. Sign in on your account page first, and then try again.";
        return Err(error_page(StatusCode::BAD_REQUEST, "Not signed in", reason));
    }
    let mut page = redirect(url.as_str());
    // Remove the oldest cookies that are over the limit. Browsers send the oldest first.
    let (prefix, mut total) = (site.cookie_name(COOKIE_PREFIX), sealed.len());
    for previous in Vec::from_iter(context.request.cookies()).iter().rev() {
        let Some(state) = previous.name().strip_prefix(&prefix) else {
            continue;
        };
        total += previous.name().len() + previous.value().len();
        if total > MAX_TOTAL_COOKIE_BYTES {
            site.set_cookie(&mut page, &cookie_kind(state), "", Duration::ZERO);
        }
    }
    site.set_cookie(&mut page, &cookie_kind(&attempt.state), &sealed, LIFETIME);
    Ok(page)
}

/// Handles the browser's return from the provider.
pub async fn callback(context: &PageContext<'_>, dashboard: Option<&DashboardLink>) -> PageResult {
    let (site, sealer) = (context.site, &context.gateway.sealer);
    let callback = AuthorizationResponse::read(context.request.head.uri.query());
    let kind = cookie_kind(&callback.state);
    let cookie = context.request.cookie(&site.cookie_name(&kind));
    let opened = cookie.and_then(|sealed| {
        let payload = sealer.open(binding(&callback.state), sealed.as_bytes())?;
        serde_json::from_slice(&payload).ok()
    });
    let Some((attempt, next)) = opened else {
        let reason =
            "it was begun in another browser, is finished already, or took more than 15 minutes";
        return Err(not_signed_in(site, StatusCode::BAD_REQUEST, reason));
    };
    let complete = async {
        let finished = context.grants()?.provider.finish(&attempt, &callback).await;
        let (sign_in, identity) = finished.map_err(|error| failed(context, &next, &error))?;
        tracing::info!(user = identity.name, "signed in");
        let page = match next {
            AfterSignIn::Page(path) => redirect(&site.path(&path)),
            AfterSignIn::Dashboard => {
                let link = dashboard.and_then(|link| link(sign_in.clone(), &identity));
                let reason = "The dashboard is for approvers and for the users of `admin.groups`, and you are neither.";
                let refused = || error_page(StatusCode::FORBIDDEN, "Not for you", reason);
                redirect(&link.ok_or_else(refused)?.await)
            }
            AfterSignIn::Client(approved) => {
                approved
                    .issue_code(context, sign_in.clone(), &identity)
                    .await?
            }
        };
        let credential = BrowserCredential::Provider(sign_in);
        context
            .session
            .begin(&identity.user, &credential, page)
            .await
    };
    let mut page = complete.await.unwrap_or_else(|error| *error.0);
    site.set_cookie(&mut page, &kind, "", Duration::ZERO);
    Ok(page)
}

fn failed(context: &PageContext, next: &AfterSignIn, error: &SignInError) -> ErrorPage {
    let (status, code, cause) = match error {
        SignInError::Refused(cause) => (StatusCode::FORBIDDEN, "access_denied", cause),
        SignInError::Unavailable(cause) => {
            (StatusCode::BAD_GATEWAY, "temporarily_unavailable", cause)
        }
    };
    context.gateway.shared.metrics.auth_failures.inc();
    // The cause may quote the callback's query, which anyone can write.
    let excerpt = context.gateway.mask.excerpt(cause);
    tracing::warn!(cause = excerpt, "a sign-in failed");
    match next {
        AfterSignIn::Page(_) | AfterSignIn::Dashboard => not_signed_in(context.site, status, cause),
        AfterSignIn::Client(approved) => approved.reply.failure(context.site, code, cause),
    }
}

fn not_signed_in(site: &Site, status: StatusCode, reason: &str) -> ErrorPage {
    let content = html! { section {
        p { "The sign-in did not go through: " (reason) "." }
        .actions { a.button href=(site.path("/account")) { "Go to your account" } }
    } };
    page(status, "Not signed in", content).into()
}

/// The last part of a sign-in's cookie name. Each has its own, since a browser may have several
/// under way.
fn cookie_kind(state: &str) -> String {
    format!("{COOKIE_PREFIX}{state:.8}")
}

fn binding(state: &str) -> Binding<'_> {
    Binding {
        purpose: Purpose::SignIn,
        user: "",
        subject: state.as_bytes(),
    }
}
