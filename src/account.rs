//! The pages that people use in a browser (signing in, consent and `/account`), and the OAuth
//! endpoints that their clients call.

mod approvals;
mod authorization;
mod clients;
mod connections;
mod consent;
mod context;
mod key_sign_in;
mod page;
mod provider_sign_in;
mod request;
mod session;
mod site;

pub use authorization::metadata;
pub use provider_sign_in::DashboardLink;
pub use site::Site;

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use hyper::body::Incoming;
use maud::html;

use crate::auth::Authenticator;
use crate::gateway::Gateway;
use crate::protocol::canonical::visible;
use authorization::{ClientDocuments, endpoints};
use context::PageContext;
use page::{PageResponse, PageResult, not_found, page, redirect};
use provider_sign_in::AfterSignIn;
use request::PageRequest;
use session::BrowserSession;

/// Routes the requests under `/account` and `/oauth` to their handlers.
pub struct Account {
    gateway: Arc<Gateway>,
    authenticator: Option<Arc<Authenticator>>,
    site: Site,
    /// `None` without `auth.login`.
    documents: Option<ClientDocuments>,
    is_for_links_only: bool,
    /// `None` when there is no admin listener.
    pub dashboard: Option<DashboardLink>,
}

impl Account {
    pub fn new(
        gateway: Arc<Gateway>,
        authenticator: Option<Arc<Authenticator>>,
        site: Site,
    ) -> Account {
        let provider = authenticator.as_ref().and_then(|auth| auth.provider());
        Account {
            documents: provider.map(|provider| ClientDocuments::new(&provider.config)),
            gateway,
            authenticator,
            site,
            is_for_links_only: false,
            dashboard: None,
        }
    }

    /// Serves only the pages that connect links lead to, for a gateway on stdio.
    pub fn for_links_only(gateway: Arc<Gateway>, site: Site) -> Account {
        let mut account = Account::new(gateway, None, site);
        account.is_for_links_only = true;
        account
    }

    /// Whether a request for `path` is for [`Account::serve`].
    pub fn serves(path: &str) -> bool {
        site::is_page_path(path)
    }

    pub async fn serve(&self, head: &Parts, body: Incoming) -> PageResponse {
        let (gateway, site) = (&self.gateway, &self.site);
        let request = &PageRequest::read(head.clone(), body, site.origin().to_owned()).await;
        let (vault, authenticator) = (&gateway.shared.vault, self.authenticator.as_deref());
        let context = PageContext {
            request,
            site,
            gateway,
            session: BrowserSession::new(request, site, vault, authenticator),
            is_for_links_only: self.is_for_links_only,
        };
        self.route(&context).await.unwrap_or_else(|error| *error.0)
    }

    async fn route(&self, context: &PageContext<'_>) -> PageResult {
        let (request, dashboard) = (context.request, self.dashboard.as_ref());
        let path: Vec<_> = request.head.uri.path().split('/').skip(1).collect();
        let sign_in = |next| provider_sign_in::start(context, next);
        match (request.head.method.as_str(), &path[..]) {
            ("GET" | "POST", ["account", "connect", name]) => {
                connections::connect(context, name).await
            }
            // On loopback the session cookie is not sent to this path, so continue under
            // `/account`, where it is.
            ("GET", ["oauth", "connected", _]) if context.session.user().await?.is_none() => {
                let target = request.path_and_query().replacen("/oauth/", "/account/", 1);
                Ok(redirect(&context.site.path(&target)))
            }
            ("GET", ["oauth" | "account", "connected", name]) => {
                connections::callback(context, name).await
            }
            _ if context.is_for_links_only => Err(not_found()),
            ("POST", ["account", "disconnect", name]) => {
                connections::disconnect(context, name).await
            }
            ("GET", ["oauth", "client", name]) => connections::client_document(context, name),
            ("GET", ["account"] | ["account", ""]) => overview(context).await,
            ("GET", ["account", "key"]) => key_sign_in::show(context),
            ("POST", ["account", "key"]) => key_sign_in::submit(context).await,
            ("POST", ["account", "sign-out"]) => context.session.sign_out().await,
            ("POST", ["account", "approvals"]) => approvals::answer(context).await,
            // The rest need the team's OpenID provider.
            _ if context.session.provider().is_none() => Err(not_found()),
            ("GET", ["account", "sign-in"]) => {
                sign_in(AfterSignIn::Page(request.return_path()?)).await
            }
            // Always by way of the provider, since our own cookie goes to every port of this host.
            ("GET", ["account", "dashboard"]) if dashboard.is_some() => {
                sign_in(AfterSignIn::Dashboard).await
            }
            ("GET", ["oauth", "callback"]) => provider_sign_in::callback(context, dashboard).await,
            ("POST", ["account", "clients", "revoke"]) => clients::revoke(context).await,
            ("GET", ["oauth", "authorize"]) if let Some(documents) = &self.documents => {
                consent::show(context, documents).await
            }
            ("POST", ["oauth", "authorize"]) if let Some(documents) = &self.documents => {
                consent::submit(context, documents).await
            }
            (_, ["oauth", endpoint @ ("register" | "token" | "revoke")]) => {
                Ok(endpoints::serve(context, context.grants()?, endpoint).await)
            }
            _ => Err(not_found()),
        }
    }
}

/// The `/account` page, which is made of one section for each kind of thing that a user has.
async fn overview(context: &PageContext<'_>) -> PageResult {
    let identity = context.session.require_user().await?;
    let content = html! {
        .row {
            div {
                "Signed in as " strong #user { (identity.label()) }
                @if !identity.groups.is_empty() { .faint { "Groups: " (visible(&identity.groups.join(", "))) } }
            }
            @if context.session.authenticator.is_some() {
                form method="post" action=(context.site.path("/account/sign-out")) { button { "Sign out" } }
            }
        }
        (connections::section(context, &identity).await?)
        (approvals::section(context, &identity).await?)
        @if context.session.provider().is_some() { (clients::section(context, &identity).await?) }
    };
    Ok(page(StatusCode::OK, "Your account", content))
}
