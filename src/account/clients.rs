//! The clients section of `/account`: the clients that a user has authorized.

use maud::{Markup, html};
use serde::Deserialize;

use super::authorization::destination;
use super::context::PageContext;
use super::page::{ErrorPage, PageResult, redirect, time_ago, unavailable};
use crate::identity::Identity;

pub async fn section(context: &PageContext<'_>, identity: &Identity) -> Result<Markup, ErrorPage> {
    let listed = context.grants()?.list_for_user(&identity.user).await;
    let grants = listed.map_err(unavailable)?;
    Ok(html! { section #clients {
        h2 { "Clients" }
        @if grants.is_empty() { p.faint { "You have not let in any client." } }
        ul { @for grant in &grants { li.row {
            div {
                strong { (grant.consent.client_name) }
                @if let Some(path) = &grant.consent.resource { " at " code { (path) } }
                .faint { "Access goes to " (destination(&grant.consent.redirect_uri)) }
                .faint { "Allowed " (time_ago(grant.since)) ", last renewed " (time_ago(grant.last_used())) }
            }
            form method="post" action=(context.site.path("/account/clients/revoke")) {
                button name="grant" value=(grant.key) { "Revoke" }
            }
        } } }
    } })
}

pub async fn revoke(context: &PageContext<'_>) -> PageResult {
    #[derive(Deserialize)]
    struct RevokeForm {
        grant: String,
    }
    let form: RevokeForm = context.request.form()?;
    let identity = context.session.require_user().await?;
    let listed = context.grants()?.list_for_user(&identity.user).await;
    let own = listed.map_err(unavailable)?;
    if let Some(grant) = own.iter().find(|grant| grant.key == form.grant) {
        context.grants()?.end(&grant.key).await?;
        context.audit_client("revocation", &identity, &grant.consent);
    }
    Ok(redirect(&context.site.path("/account")))
}
