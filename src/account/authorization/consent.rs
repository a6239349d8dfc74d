//! The authorization endpoint and its consent page.
//!
//! Consent comes before the provider's sign-in, because the provider knows only the gateway and
//! would let any client through. It is asked every time, because any program can claim a client's
//! name.

use http::StatusCode;
use maud::html;
use serde::Deserialize;
use url::Url;

use super::documents::ClientDocuments;
use super::redirects;
use super::request::{AuthorizationRequest, validate};
use crate::account::context::PageContext;
use crate::account::page::{ErrorPage, PageResponse, PageResult, allow_external_form_action, page};
use crate::account::request::PageRequest;
use crate::auth::{Grants, SignInId};
use crate::identity::Identity;

#[derive(Deserialize)]
#[serde(tag = "answer", rename_all = "lowercase")]
enum ConsentForm {
    Allow,
    Deny,
}

/// What follows from a person's answer on the consent page.
pub enum ConsentOutcome {
    /// The browser goes back to the client, with a code or with `access_denied`.
    Answered(PageResponse),
    /// The person allowed the request, but must sign in before a code can be issued.
    NeedsSignIn(Box<AuthorizationRequest>),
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
            dd { strong { (redirects::destination(&consent.redirect_uri)) } }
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
) -> Result<ConsentOutcome, ErrorPage> {
    let choice = request.form()?;
    let (approved, _) = validate(context, documents, request).await?;
    if let ConsentForm::Deny = choice {
        let denied = [("error", "access_denied")];
        return Ok(ConsentOutcome::Answered(
            approved.reply.with(&context.site, &denied),
        ));
    }
    let Some((sign_in, identity)) = context.sessions.provider_user(request).await? else {
        return Ok(ConsentOutcome::NeedsSignIn(Box::new(approved)));
    };
    let issued = issue_code(context, grants, approved, sign_in, &identity).await;
    issued.map(ConsentOutcome::Answered)
}

/// Records the grant, and redirects the browser to the client with its authorization code.
pub async fn issue_code(
    context: &PageContext,
    grants: &Grants,
    approved: AuthorizationRequest,
    sign_in: SignInId,
    identity: &Identity,
) -> PageResult {
    let AuthorizationRequest { consent, reply } = approved;
    context.audit_client("consent", identity, &consent);
    let code = grants.grant(sign_in, consent).await?;
    Ok(reply.with(&context.site, &[("code", &code)]))
}
