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

use crate::auth::{Authenticator, Grants};
use crate::credentials::Credentials;
use crate::gateway::Gateway;
use crate::protocol::canonical::visible;
use authorization::{ClientDocuments, endpoints};
use context::PageContext;
use page::{PageResponse, PageResult, not_found, page, redirect};
use provider_sign_in::AfterSignIn;
use request::PageRequest;
use session::BrowserSessions;

/// Routes the requests under `/account` and `/oauth` to their handlers.
pub struct Account {
    context: PageContext,
    credentials: Arc<Credentials>,
    /// The state of the authorization server. `None` without `auth.login`.
    login: Option<(Arc<Grants>, ClientDocuments)>,
    /// `None` when there is no admin listener.
    pub dashboard: Option<DashboardLink>,
}

impl Account {
    pub fn new(
        gateway: Arc<Gateway>,
        authenticator: Option<Arc<Authenticator>>,
        site: Site,
    ) -> Account {
        let shared = &gateway.shared;
        let grants = authenticator.as_ref().and_then(|auth| auth.grants.clone());
        let documents = grants
            .as_ref()
            .map(|grants| ClientDocuments::new(&grants.provider.config));
        Account {
            login: grants.zip(documents),
            credentials: shared.credentials.clone(),
            dashboard: None,
            context: PageContext {
                sessions: BrowserSessions::new(site.clone(), shared.vault.clone(), authenticator),
                auth_failures: shared.metrics.auth_failures.clone(),
                is_for_links_only: false,
                gateway,
                site,
            },
        }
    }

    /// Serves only the pages that connect links lead to, for a gateway on stdio.
    pub fn for_links_only(gateway: Arc<Gateway>, site: Site) -> Account {
        let mut account = Account::new(gateway, None, site);
        account.context.is_for_links_only = true;
        account
    }

    /// Whether a request for `path` is for [`Account::serve`].
    pub fn serves(path: &str) -> bool {
        site::is_page_path(path)
    }

    pub async fn serve(&self, head: &Parts, body: Incoming) -> PageResponse {
        let origin = self.context.site.origin().to_owned();
        let request = PageRequest::read(head.clone(), body, origin).await;
        let result = self.route(&request).await;
        result.unwrap_or_else(PageResponse::from)
    }

    async fn route(&self, request: &PageRequest) -> PageResult {
        let context = &self.context;
        let path: Vec<_> = request.head.uri.path().split('/').skip(1).collect();
        match (request.head.method.as_str(), &path[..]) {
            ("GET" | "POST", ["account", "connect", name]) => {
                connections::connect(context, request, name).await
            }
            // On loopback the session cookie is not sent to this path, so continue under
            // `/account`, where it is.
            ("GET", ["oauth", "connected", _])
                if context.sessions.user(request).await?.is_none() =>
            {
                let target = request.path_and_query().replacen("/oauth/", "/account/", 1);
                Ok(redirect(&context.site.path(&target)))
            }
            ("GET", ["oauth" | "account", "connected", name]) => {
                connections::callback(context, request, name).await
            }
            _ if context.is_for_links_only => Err(not_found()),
            ("POST", ["account", "disconnect", name]) => {
                connections::disconnect(context, request, name).await
            }
            ("GET", ["oauth", "client", name]) => {
                connections::client_document(&self.credentials, name)
            }
            ("GET", ["account"] | ["account", ""]) => self.overview(request).await,
            ("GET", ["account", "key"]) => key_sign_in::show(context, request),
            ("POST", ["account", "key"]) => key_sign_in::submit(context, request).await,
            ("POST", ["account", "sign-out"]) => context.sessions.sign_out(request).await,
            ("POST", ["account", "approvals"]) => approvals::answer(context, request).await,
            (_, path) => self.route_login(path, request).await,
        }
    }

    /// Routes the requests that need the team's OpenID provider.
    async fn route_login(&self, path: &[&str], request: &PageRequest) -> PageResult {
        let (context, dashboard) = (&self.context, self.dashboard.as_ref());
        let (grants, documents) = self.login.as_ref().ok_or_else(not_found)?;
        let sign_in = |next| provider_sign_in::start(context, &grants.provider, request, next);
        match (request.head.method.as_str(), path) {
            ("GET", ["account", "sign-in"]) => {
                sign_in(AfterSignIn::Page(request.return_path()?)).await
            }
            // Always by way of the provider, since our own cookie goes to every port of this host.
            ("GET", ["account", "dashboard"]) if dashboard.is_some() => {
                sign_in(AfterSignIn::Dashboard).await
            }
            ("GET", ["oauth", "callback"]) => {
                provider_sign_in::callback(context, grants, request, dashboard).await
            }
            ("POST", ["account", "clients", "revoke"]) => {
                clients::revoke(context, grants, request).await
            }
            ("GET", ["oauth", "authorize"]) => consent::show(context, documents, request).await,
            ("POST", ["oauth", "authorize"]) => {
                consent::submit(context, grants, documents, request).await
            }
            (_, ["oauth", endpoint @ ("register" | "token" | "revoke")]) => {
                Ok(endpoints::serve(context, grants, endpoint, request).await)
            }
            _ => Err(not_found()),
        }
    }

    /// The `/account` page, which is made of one section for each kind of thing that a user has.
    async fn overview(&self, request: &PageRequest) -> PageResult {
        let context = &self.context;
        let identity = context.sessions.require_user(request).await?;
        let sections = [
            connections::section(context, &identity).await?,
            approvals::section(context, &identity).await?,
            match &self.login {
                Some((grants, _)) => clients::section(context, grants, &identity).await?,
                None => html! {},
            },
        ];
        let content = html! {
            .row {
                div {
                    "Signed in as " strong #user { (identity.label()) }
                    @if !identity.groups.is_empty() { .faint { "Groups: " (visible(&identity.groups.join(", "))) } }
                }
                @if context.sessions.authenticator.is_some() {
                    form method="post" action=(context.site.path("/account/sign-out")) { button { "Sign out" } }
                }
            }
            @for section in sections { (section) }
        };
        Ok(page(StatusCode::OK, "Your account", content))
    }
}
