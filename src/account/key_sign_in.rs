//! The page at `/account/key`, which exchanges an API key or a JWT for a browser session.

use http::StatusCode;
use maud::html;
use serde::Deserialize;

use super::context::PageContext;
use super::page::{
    PageResponse, PageResult, allow_external_form_action, page, redirect, unavailable,
};
use super::session::BrowserCredential;
use crate::auth::{AuthError, hash};

pub fn show(context: &PageContext) -> PageResult {
    Ok(key_form(context, &context.request.return_path()?, None))
}

pub async fn submit(context: &PageContext<'_>) -> PageResult {
    #[derive(Deserialize)]
    struct KeyForm {
        key: String,
    }
    let (request, session) = (context.request, &context.session);
    let (KeyForm { key }, next) = (request.form()?, request.return_path()?);
    let response = redirect(&context.site.path(&next));
    let Some(authenticator) = session.authenticator else {
        return Ok(response);
    };
    let key = key.trim();
    let identity = match authenticator.identify(key.as_bytes()).await {
        Ok(identity) => identity,
        Err(reason @ AuthError::Unavailable) => return Err(unavailable(reason)),
        Err(reason) => {
            context.gateway.shared.metrics.auth_failures.inc();
            return Ok(key_form(context, &next, Some(reason)));
        }
    };
    let credential = match identity.expires {
        None => BrowserCredential::Key(hash(key.as_bytes())),
        Some(_) => BrowserCredential::Token(key.to_owned()),
    };
    session.begin(&identity.user, &credential, response).await
}

fn key_form(context: &PageContext, next: &str, refused: Option<AuthError>) -> PageResponse {
    let content = html! { section {
        form method="post" action=(context.session.key_url(next)) {
            p { "Enter the API key or token that your client uses for this gateway." }
            label for="key" { "Key" }
            input #key name="key" type="password" autocomplete="current-password" required autofocus;
            @if let Some(reason) = refused { p.bad role="alert" { "Not signed in: " (reason) "." } }
            .actions {
                @if context.session.provider().is_some() { a.button href=(context.session.sign_in_url(next)) { "Use your team's sign-in" } }
                button.primary { "Sign in" }
            }
        }
    } };
    let status = refused.map_or(StatusCode::OK, |_| StatusCode::FORBIDDEN);
    // The page that the form returns to may redirect to another site.
    allow_external_form_action(page(status, "Sign in", content))
}
