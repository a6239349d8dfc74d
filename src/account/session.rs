//! Browser sessions. A cookie names an entry in the store, which says how the user signed in.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use maud::html;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use url::form_urlencoded::byte_serialize;

use super::page::{ErrorPage, PageResponse, PageResult, page, redirect, unavailable};
use super::request::PageRequest;
use super::site::{SESSION_COOKIE, Site};
use crate::auth::{AuthError, Authenticator, Provider, SignInError, SignInId};
use crate::http_server::mark_authenticated;
use crate::identity::{Identity, LOCAL, owner};
use crate::state::{Space, Vault, digest, random};

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MAX_PER_USER: usize = 32;

/// The credential that began a session. Each page checks it again, so the session ends with it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BrowserCredential {
    /// The hash of an API key.
    Key([u8; 32]),
    /// A JWT.
    Token(String),
    Provider(SignInId),
}

/// The session of the browser that made a request: tells who is signed in, and begins and ends it.
#[derive(derive_more::Constructor)]
pub struct BrowserSession<'a> {
    request: &'a PageRequest,
    site: &'a Site,
    vault: &'a Vault,
    /// `None` without `auth`, where every browser is the user `local`.
    pub authenticator: Option<&'a Authenticator>,
}

impl BrowserSession<'_> {
    /// The signed-in user. The error sends the browser to sign in, and then back to this URL.
    pub async fn require_user(&self) -> Result<Arc<Identity>, ErrorPage> {
        if let Some(identity) = self.user().await? {
            mark_authenticated(&self.request.head);
            return Ok(identity);
        } else if self.request.head.method == Method::GET {
            return Err(redirect(&self.sign_in_url(self.request.path_and_query())).into());
        }
        let text = "Your session has ended, so nothing was done.";
        Err(self.signed_out_page(StatusCode::FORBIDDEN, text).into())
    }

    /// The signed-in user, if there is one.
    pub async fn user(&self) -> Result<Option<Arc<Identity>>, ErrorPage> {
        let Some(authenticator) = self.authenticator else {
            return Ok(Some(Identity::named(LOCAL, Vec::new())));
        };
        match self.credential().await? {
            None => Ok(None),
            Some(BrowserCredential::Provider(sign_in)) => {
                Ok(self.provider_identity(&sign_in).await?.map(Arc::new))
            }
            Some(BrowserCredential::Key(hash)) => Ok(authenticator.identity_for_key(&hash)),
            Some(BrowserCredential::Token(token)) => {
                match authenticator.identify(token.as_bytes()).await {
                    Err(reason @ AuthError::Unavailable) => Err(unavailable(reason)),
                    identified => Ok(identified.ok()),
                }
            }
        }
    }

    /// The signed-in user and their sign-in, if they signed in at the provider.
    pub async fn provider_user(&self) -> Result<Option<(SignInId, Identity)>, ErrorPage> {
        let Some(BrowserCredential::Provider(sign_in)) = self.credential().await? else {
            return Ok(None);
        };
        let identity = self.provider_identity(&sign_in).await?;
        Ok(identity.map(|identity| (sign_in, identity)))
    }

    async fn provider_identity(&self, sign_in: &SignInId) -> Result<Option<Identity>, ErrorPage> {
        let Some(provider) = self.provider() else {
            return Ok(None);
        };
        match provider.browser_identity(sign_in).await {
            Err(SignInError::Unavailable(cause)) => Err(unavailable(cause)),
            found => Ok(found.ok()),
        }
    }

    async fn credential(&self) -> Result<Option<BrowserCredential>, ErrorPage> {
        let Some(key) = self.session_key() else {
            return Ok(None);
        };
        let entry = self.vault.get(Space::Browsers, &key).await?;
        Ok(entry.map(|entry| entry.value))
    }

    /// Begins a session, whose cookie it adds to `page`, and ends the user's oldest beyond the
    /// limit. The cookie is always new, which prevents session fixation.
    pub async fn begin(
        &self,
        user: &str,
        credential: &BrowserCredential,
        mut page: PageResponse,
    ) -> PageResult {
        let (site, vault, owner) = (self.site, self.vault, owner(user));
        let known = vault.store.keys(Space::Browsers, format!("{owner}/"));
        let oldest = known.await?.into_iter().skip(MAX_PER_USER - 1);
        let ended = oldest.chain(self.session_key()).collect();

        let secret = hex::encode(random::<32>());
        let (key, cookie) = (key(&owner, &secret), format!("{owner}.{secret}"));
        vault
            .put(Space::Browsers, &key, credential, LIFETIME)
            .await?;
        // Remove the others last, so that a session which cannot be stored ends none.
        vault.store.remove(Space::Browsers, ended).await?;
        site.set_cookie(&mut page, SESSION_COOKIE, &cookie, LIFETIME);
        Ok(page)
    }

    pub async fn sign_out(&self) -> PageResult {
        let _: IgnoredAny = self.request.form()?;
        let text = "This browser is signed out. Your clients and servers stay connected.";
        let mut page = self.signed_out_page(StatusCode::OK, text);
        let keys = Vec::from_iter(self.session_key());
        self.vault.store.remove(Space::Browsers, keys).await?;
        self.site
            .set_cookie(&mut page, SESSION_COOKIE, "", Duration::ZERO);
        Ok(page)
    }

    fn signed_out_page(&self, status: StatusCode, text: &str) -> PageResponse {
        let sign_in = html! { a.button.primary href=(self.site.path("/account")) { "Sign in" } };
        let content = html! { section { p { (text) } .actions { (sign_in) } } };
        page(status, "Signed out", content)
    }

    /// The URL of the usual way to sign in, which then returns to `next`.
    pub fn sign_in_url(&self, next: &str) -> String {
        match self.provider() {
            // An absolute URL, since the cookie must be set on the host to which the provider
            // sends people back.
            Some(_) => self.site.url(&with_next("/account/sign-in", next)),
            None => self.key_url(next),
        }
    }

    /// The URL of the form for a key, which then returns to `next`.
    pub fn key_url(&self, next: &str) -> String {
        self.site.path(&with_next("/account/key", next))
    }

    /// The team's OpenID provider, if `auth.login` is set.
    pub fn provider(&self) -> Option<&Arc<Provider>> {
        self.authenticator?.provider()
    }

    fn session_key(&self) -> Option<String> {
        let cookie = self
            .request
            .cookie(&self.site.cookie_name(SESSION_COOKIE))?;
        let (owner, secret) = cookie.split_once('.')?;
        Some(key(owner, secret))
    }
}

fn key(owner: &str, secret: &str) -> String {
    format!("{owner}/{}", hex::encode(digest([secret])))
}

fn with_next(path: &str, next: &str) -> String {
    let next = String::from_iter(byte_serialize(next.as_bytes()));
    format!("{path}?next={next}")
}
