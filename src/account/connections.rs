//! The servers section of `/account`, and the pages on which users connect their own credentials to
//! a server.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use maud::{Markup, html};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::context::PageContext;
use super::page::{
    ErrorPage, PageResponse, PageResult, error_page, json, page, redirect, time_ago,
};
use crate::config::{ServerAuth, UserTokenConfig};
use crate::credentials::{CONNECT_PATH, server_path};
use crate::identity::Identity;
use crate::oauth::AuthorizationResponse;
use crate::outbound::{Server, UpstreamError};

const DISCONNECT_PATH: &str = "/account/disconnect/";
/// How long the last page waits to learn whether the new credential works.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(10);

/// The query of a connect link.
#[derive(Deserialize)]
struct ConnectQuery {
    #[serde(rename = "for", default)]
    ticket: String,
    /// Set when the browser returns from signing in again.
    again: Option<String>,
    /// Set for a user who has a key or a JWT, and may have no account at the provider.
    by: Option<String>,
}

#[derive(Deserialize)]
struct TokenForm {
    token: String,
}

/// Lists the servers that take a user's own credential.
pub async fn section(context: &PageContext<'_>, identity: &Identity) -> Result<Markup, ErrorPage> {
    let mut rows = Vec::new();
    let servers = context.gateway.servers().iter();
    for server in servers.filter(|server| is_offered(context, server, identity)) {
        let credentials = server.credentials();
        let connection = credentials.connection(&identity.user).await;
        let connection = connection.map_err(not_connected)?;
        if connection.is_none() && !credentials.is_required() && !credentials.has_challenged() {
            continue;
        }
        let is_automatic = matches!(server.config().auth, ServerAuth::TokenExchange(_));
        let link = credentials
            .link(&identity.user, &[])
            .map_err(not_connected)?;
        let link = &link[link.rfind(CONNECT_PATH).unwrap_or(0)..];
        let link = context.site.path(link);
        rows.push(html! { li.row data-server=(server.name()) {
            div {
                strong { (server.name()) }
                @match &connection {
                    _ if is_automatic => .faint { "Uses your sign-in here" },
                    None => .faint { "Not connected" },
                    Some(connection) => .faint {
                        span.good { "Connected" } " " (time_ago(connection.since))
                        @if !connection.scopes.is_empty() { " · " (connection.scopes.join(", ")) }
                    },
                }
            }
            @if connection.is_some() {
                form.actions method="post" action=(context.site.path(&server_path(DISCONNECT_PATH, server.name()))) {
                    a.button href=(link) { "Reconnect" }
                    button { "Disconnect" }
                }
            } @else if !is_automatic {
                a.button.primary href=(link) { "Connect" }
            }
        } });
    }
    Ok(html! { section #servers {
        h2 { "Servers" }
        @if rows.is_empty() { p.faint { "No server needs an account of yours." } }
        ul { @for row in rows { (row) } }
    } })
}

/// Handles a connect link, in the way that the server's `auth` calls for.
pub async fn connect(context: &PageContext<'_>, name: &str) -> PageResult {
    let (request, session) = (context.request, &context.session);
    let link = request.query::<ConnectQuery>()?;
    let key_form = session.key_url(request.path_and_query());
    if link.by.is_some() && request.head.method == "GET" && session.user().await?.is_none() {
        return Ok(redirect(&key_form));
    }
    let identity = session.require_user().await?;
    let server = server_named(context, name, &identity)?;
    let Some(scopes) = server
        .credentials()
        .open_ticket(&identity.user, &link.ticket)
    else {
        let content = html! { section {
            p { "This link is for another user, or has expired. Nothing was connected." }
            p.faint { "You are signed in as " (identity.label()) "." }
            @if link.by.is_some() { p { a href=(key_form) { "Sign in with a key" } } }
            (account_link(context))
        } };
        return Ok(page(StatusCode::FORBIDDEN, "Not your link", content));
    };
    match &server.config().auth {
        ServerAuth::UserToken(token) if request.head.method == "GET" => {
            Ok(token_form(server, token, None))
        }
        ServerAuth::UserToken(settings) => {
            let TokenForm { token } = request.form()?;
            match server
                .credentials()
                .store_token(&identity.user, &token)
                .await
            {
                Ok(()) => verify_connection(context, server, &identity).await,
                Err(reason) => Ok(token_form(server, settings, Some(&reason))),
            }
        }
        ServerAuth::TokenExchange(_) => {
            let started = server.ensure_connected_anywhere(&identity.user).await;
            if started.is_err_and(|error| error.sign_in.is_some()) && link.again.is_none() {
                let next = format!("{}&again=1", request.path_and_query());
                Ok(redirect(&session.sign_in_url(&next)))
            } else {
                verify_connection(context, server, &identity).await
            }
        }
        _ => {
            let begun = server.credentials().begin(&identity.user, scopes).await;
            let url = begun.map_err(|reason| failed(context, server, &reason))?;
            Ok(redirect(url.as_str()))
        }
    }
}

/// Handles the browser's return from the server's authorization server.
pub async fn callback(context: &PageContext<'_>, name: &str) -> PageResult {
    let identity = context.session.require_user().await?;
    let server = server_named(context, name, &identity)?;
    let callback = AuthorizationResponse::read(context.request.head.uri.query());
    let finished = server.credentials().finish(&identity.user, &callback).await;
    finished.map_err(|reason| failed(context, server, &reason))?;
    verify_connection(context, server, &identity).await
}

/// Starts the person's instance, so that the tools appear and a bad credential shows here.
async fn verify_connection(
    context: &PageContext<'_>,
    server: &Arc<Server>,
    identity: &Identity,
) -> PageResult {
    let name = server.name();
    context.audit_credential("connected", name, identity);
    let verification = async {
        if !server.ensure_connected_anywhere(&identity.user).await? {
            server.until_listed(&identity.user).await;
        }
        Ok::<_, UpstreamError>(())
    };
    let connected = |state| {
        let text = format!("The tools of {name} {state}. You can close this page.");
        ("Connected", text)
    };
    let (title, text) = match tokio::time::timeout(VERIFY_TIMEOUT, verification).await {
        Ok(Ok(())) => connected("are now yours to use"),
        Err(_) => connected("will appear once it has started"),
        Ok(Err(error)) => {
            let cause = context.gateway.inspect_cause(name, &error).await;
            let text = format!("{name} cannot be used yet: {cause}.");
            ("Not working", text)
        }
    };
    let content = html! { section { p { (text) } (account_link(context)) } };
    Ok(page(StatusCode::OK, title, content))
}

pub async fn disconnect(context: &PageContext<'_>, name: &str) -> PageResult {
    let _: IgnoredAny = context.request.form()?;
    let identity = context.session.require_user().await?;
    let server = server_named(context, name, &identity)?;
    let failed = |reason: String| {
        let text = format!("Try again: {reason}.");
        error_page(StatusCode::SERVICE_UNAVAILABLE, "Not disconnected", &text)
    };
    server.disconnect(&identity.user).await.map_err(failed)?;
    context.audit_credential("disconnected", server.name(), &identity);
    Ok(redirect(&context.site.path("/account")))
}

/// The gateway's client ID metadata document for a server.
pub fn client_document(context: &PageContext, name: &str) -> PageResult {
    let credentials = &context.gateway.shared.credentials;
    let document = credentials.client_document(&percent_decode_str(name).decode_utf8_lossy());
    Ok(json(StatusCode::OK, &document.map_err(not_connected)?))
}

/// The server with this percent-encoded name. One that is hidden from this user gives the same
/// page as one that does not exist.
fn server_named<'a>(
    context: &'a PageContext,
    name: &str,
    identity: &Identity,
) -> Result<&'a Arc<Server>, ErrorPage> {
    let name = percent_decode_str(name).decode_utf8_lossy();
    let server = context.gateway.servers().named(&name);
    let offered = server.filter(|server| is_offered(context, server, identity));
    let text = "There is no such server to connect.";
    offered.ok_or_else(|| error_page(StatusCode::NOT_FOUND, "Not found", text))
}

fn is_offered(context: &PageContext, server: &Server, identity: &Identity) -> bool {
    let policy = context.gateway.layout().policy();
    server.credentials().accepts_user_credentials()
        && server.may_start()
        && policy.may_see(Some(identity), server.name())
}

fn failed(context: &PageContext, server: &Server, reason: &str) -> ErrorPage {
    let cause = context.gateway.mask.excerpt(reason);
    tracing::warn!(server = &**server.name(), cause, "a user could not connect");
    not_connected(format!("{} was not connected: {cause}", server.name()))
}

fn account_link(context: &PageContext) -> Markup {
    html! { @if !context.is_for_links_only { .actions { a.button href=(context.site.path("/account")) { "Your account" } } } }
}

fn not_connected(reason: String) -> ErrorPage {
    error_page(StatusCode::BAD_GATEWAY, "Not connected", &(reason + "."))
}

/// The form in which a user enters a token. It posts to its own URL, which has the ticket.
fn token_form(server: &Server, settings: &UserTokenConfig, error: Option<&str>) -> PageResponse {
    let content = html! { section { form method="post" {
        p { "The gateway keeps your token sealed, and uses it only for your own calls to this server." }
        @if let Some(hint) = &settings.hint { p { (hint) } }
        @if let Some(error) = error { p.bad role="alert" { "Not saved: " (error) "." } }
        label for="token" { "Your token for " (server.name()) }
        input #token type="password" name="token" autocomplete="off" required autofocus;
        .actions { button.primary { "Connect" } }
    } } };
    let status = error.map_or(StatusCode::OK, |_| StatusCode::BAD_REQUEST);
    page(status, &format!("Connect {}", server.name()), content)
}
