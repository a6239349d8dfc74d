//! The layout that all pages share, and the headers that forbid scripts, framing and caching.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{HeaderValue, Response, StatusCode};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use crate::protocol::headers::JSON;
use crate::state::{StoreError, now};

const STYLE: &str = include_str!("style.css");

/// All of the content security policy but `form-action`.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let style = BASE64_STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; base-uri 'none'; frame-ancestors 'none'"
    )
});

pub type PageResponse = Response<Bytes>;

/// A response that ends a handler early, through `?`.
#[derive(derive_more::From)]
#[from(PageResponse)]
pub struct ErrorPage(pub Box<PageResponse>);

pub type PageResult = Result<PageResponse, ErrorPage>;

impl From<StoreError> for ErrorPage {
    fn from(error: StoreError) -> ErrorPage {
        tracing::error!(cause = error.to_string(), "a page could not use the store");
        let reason = "The gateway's store has failed. Try again in a moment.";
        error_page(StatusCode::SERVICE_UNAVAILABLE, "Not available", reason)
    }
}

/// A page whose forms may post only to this site. Chromium applies that to the redirects that
/// follow a form too, so see [`refresh_redirect`] and [`allow_external_form_action`].
pub fn page(status: StatusCode, title: &str, content: Markup) -> PageResponse {
    render(status, title, html! {}, content)
}

/// Lets a page's forms be redirected to other sites.
pub fn allow_external_form_action(mut page: PageResponse) -> PageResponse {
    set_header(&mut page, header::CONTENT_SECURITY_POLICY, &POLICY);
    page
}

/// An error page with one paragraph.
pub fn error_page(status: StatusCode, title: &str, text: &str) -> ErrorPage {
    page(status, title, html! { section { p { (text) } } }).into()
}

pub fn not_found() -> ErrorPage {
    error_page(StatusCode::NOT_FOUND, "Not found", "There is no such page.")
}

/// The page for a failure of the provider, an issuer or the store while signing in.
pub fn unavailable(reason: impl std::fmt::Display) -> ErrorPage {
    let text = format!("Signing in does not work just now: {reason}. Try again in a moment.");
    error_page(StatusCode::SERVICE_UNAVAILABLE, "Not available", &text)
}

/// Sends the browser to `url` by a meta refresh, which `form-action` does not restrict.
pub fn refresh_redirect(title: &str, url: &str) -> PageResponse {
    let refresh = html! { meta http-equiv="refresh" content={ "0; url=" (url) }; };
    let content =
        html! { section { p { "If nothing happens, " a href=(url) { "continue" } "." } } };
    render(StatusCode::OK, title, refresh, content)
}

pub fn redirect(to: &str) -> PageResponse {
    let mut page = private_response(StatusCode::SEE_OTHER, Bytes::new());
    set_header(&mut page, header::LOCATION, to);
    page
}

fn render(status: StatusCode, title: &str, head: Markup, content: Markup) -> PageResponse {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                (head)
                title { (title) " · Trunkline" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header { "Trunkline" }
                main { h1 { (title) } (content) }
            }
        }
    };
    let mut page = private_response(status, document.into_string().into());
    set_header(&mut page, header::CONTENT_TYPE, "text/html; charset=utf-8");
    let policy = format!("{}; form-action 'self'", *POLICY);
    set_header(&mut page, header::CONTENT_SECURITY_POLICY, &policy);
    set_header(&mut page, header::X_FRAME_OPTIONS, "DENY");
    page
}

/// A response that is neither cached nor sniffed.
fn private_response(status: StatusCode, body: Bytes) -> PageResponse {
    let mut page = Response::new(body);
    *page.status_mut() = status;
    set_header(&mut page, header::CACHE_CONTROL, "no-store");
    set_header(&mut page, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    // With `no-referrer`, a browser would send our own forms with `Origin: null`.
    set_header(&mut page, header::REFERRER_POLICY, "same-origin");
    page
}

pub fn json(status: StatusCode, body: &Value) -> PageResponse {
    let mut page = private_response(status, body.to_string().into());
    set_header(&mut page, header::CONTENT_TYPE, JSON);
    page
}

pub fn set_header(page: &mut PageResponse, name: HeaderName, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        page.headers_mut().insert(name, value);
    }
}

/// A Unix time as "3 hours ago", since a page without scripts does not know the time zone.
pub fn time_ago(time: u64) -> String {
    let seconds = now().saturating_sub(time);
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    match units.into_iter().find(|(length, _)| seconds >= *length) {
        None => "just now".into(),
        Some((length, unit)) if seconds < 2 * length => format!("1 {unit} ago"),
        Some((length, unit)) => format!("{} {unit}s ago", seconds / length),
    }
}
