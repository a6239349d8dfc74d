//! The authorization endpoint and its consent page.
//!
//! Consent comes before the provider's sign-in, because the provider knows only the gateway and
//! would let any client through. It is asked every time, because any program can claim a client's
//! name.

use http::StatusCode;
use maud::html;
use serde::Deserialize;
use url::Url;

use super::authorization::{AuthorizationRequest, ClientDocuments, destination, validate};
use super::context::PageContext;
use super::page::{PageResult, allow_external_form_action, page};
use super::provider_sign_in::{self, AfterSignIn};
use super::request::PageRequest;
use crate::auth::Grants;

#[derive(Deserialize)]
#[serde(tag = "answer", rename_all = "lowercase")]
enum ConsentForm {
    Allow,
    Deny,
}

/// Shows the consent page for an authorization request.
pub async fn show(
    context: &PageContext,
    documents: &ClientDocuments,
    request: &PageRequest,
) -> PageResult {
    let (AuthorizationRequest { consent, .. }, publisher) =
        validate(context, documents, request).await?;
    let person = context.sessions.provider_user(request).await?;
    let is_remote = Url::parse(&consent.redirect_uri).is_ok_and(|url| url.scheme() == "https");
    let content = html! { section {
        p { strong { (consent.client_name) } " asks to use your tools and servers on this gateway, with your rights." }
        dl {
            dt { "Access goes to" }
            dd { strong { (destination(&consent.redirect_uri)) } }
            dt { "Its name is" }
            dd { @match &publisher {
                Some(host) => { "published by " strong { (host) } },
                None => "its own claim, which nobody has checked",
            } }
            dt { "Endpoint" }
            dd { @match &consent.resource {
                Some(path) => code { (context.site.url(path)) },
                None => { "all of " code { (context.site.url("")) } },
            } }
            @if let Some((_, identity)) = &person { dt { "Signed in as" } dd { (identity.label()) } }
        }
        p.caution {
            @if is_remote { "Allow this only if you have just asked that site to connect, and trust it." }
            @else { "Any program on this computer can give this name. Allow this only if you have just asked it to connect." }
        }
        form.actions method="post" action=(context.site.path(request.path_and_query())) {
            button name="answer" value="deny" { "Deny" }
            button.primary name="answer" value="allow" { @if person.is_some() { "Allow" } @else { "Allow and sign in" } }
        }
    } };
    let response = page(StatusCode::OK, "Connect a client?", content);
    Ok(allow_external_form_action(response))
}

/// Handles the consent form, whose URL repeats the authorization request.
pub async fn submit(
    context: &PageContext,
    grants: &Grants,
    documents: &ClientDocuments,
    request: &PageRequest,
) -> PageResult {
    let choice = request.form()?;
    let (asked, _) = validate(context, documents, request).await?;
    if let ConsentForm::Deny = choice {
        let denied = [("error", "access_denied")];
        return Ok(asked.reply.with(&context.site, &denied));
    }
    match context.sessions.provider_user(request).await? {
        Some((sign_in, identity)) => asked.issue_code(context, grants, sign_in, &identity).await,
        None => {
            let next = AfterSignIn::Client(Box::new(asked));
            provider_sign_in::start(context, &grants.provider, request, next).await
        }
    }
}
