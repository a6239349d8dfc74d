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

#[derive(Deserialize)]
#[serde(tag = "answer", rename_all = "lowercase")]
enum ConsentForm {
    Allow,
    Deny,
}

/// Shows the consent page for an authorization request.
pub async fn show(context: &PageContext<'_>, documents: &ClientDocuments) -> PageResult {
    let (AuthorizationRequest { consent, .. }, publisher) = validate(context, documents).await?;
    let person = context.session.provider_user().await?;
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
        form.actions method="post" action=(context.site.path(context.request.path_and_query())) {
            button name="answer" value="deny" { "Deny" }
            button.primary name="answer" value="allow" { @if person.is_some() { "Allow" } @else { "Allow and sign in" } }
        }
    } };
    let response = page(StatusCode::OK, "Connect a client?", content);
    Ok(allow_external_form_action(response))
}

/// Handles the consent form, whose URL repeats the authorization request.
pub async fn submit(context: &PageContext<'_>, documents: &ClientDocuments) -> PageResult {
    let choice = context.request.form()?;
    let (asked, _) = validate(context, documents).await?;
    if let ConsentForm::Deny = choice {
        let denied = [("error", "access_denied")];
        return Ok(asked.reply.with(context.site, &denied));
    }
    match context.session.provider_user().await? {
        Some((sign_in, identity)) => asked.issue_code(context, sign_in, &identity).await,
        None => provider_sign_in::start(context, AfterSignIn::Client(Box::new(asked))).await,
    }
}
