//! Authentication and authorization for the admin API, and the start of dashboard sessions.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use futures_util::FutureExt;
use http::StatusCode;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::sessions::{AdminCredential, CODE_LIFETIME, token_lease};
use super::{Admin, JsonResponse, error, viewer};
use crate::account::DashboardLink;
use crate::approvals::Approver;
use crate::auth::{AuthError, SignInError};
use crate::config::Config;
use crate::gateway::Gateway;
use crate::identity::Identity;
use crate::state::{StoreError, digest};

/// An authenticated caller of the admin API: the operator, an admin or an approver.
pub struct AdminUser {
    /// The identity that rules, instances and the audit see.
    pub identity: Arc<Identity>,
    pub is_admin: bool,
    credential: AdminCredential,
    is_in_session: bool,
}

impl AdminUser {
    pub fn approver(&self) -> Approver<'_> {
        match self.credential {
            AdminCredential::Operator(_) | AdminCredential::AdminToken => Approver::Operator,
            _ => Approver::User {
                identity: &self.identity,
                is_admin: self.is_admin,
            },
        }
    }

    /// The credential for a new session or link. A session is refused: if it could begin others, it
    /// would never have to end.
    fn primary_credential(&self) -> Result<AdminCredential, JsonResponse> {
        let why = "this takes the admin token, a key or an access token, and not a session";
        let credential = (!self.is_in_session).then(|| self.credential.clone());
        credential.ok_or_else(|| error(StatusCode::FORBIDDEN, why))
    }
}

impl Admin {
    pub(super) async fn authenticate(
        &self,
        gateway: &Gateway,
        bearer: Option<&[u8]>,
    ) -> Result<AdminUser, JsonResponse> {
        let why = "send the admin token, or your own key or token, as `Authorization: Bearer`";
        let bearer = bearer.ok_or_else(|| self.unauthorized(why))?;
        // If the store is unreachable, go on: the bearer may be a key that only looks like a
        // session token.
        let store_error = match self.sessions.get(bearer).await {
            Ok(Some(credential)) => return self.admit(gateway, credential, true).await,
            other => other.err(),
        };
        let token = self.token.expose_secret().as_bytes();
        let credential = match verify_slices_are_equal(bearer, token) {
            Ok(()) => AdminCredential::Operator(self.token_digest()),
            Err(_) => AdminCredential::Bearer(String::from_utf8_lossy(bearer).as_ref().into()),
        };
        let admitted = self.admit(gateway, credential, false).await;
        admitted.map_err(|rejection| store_error.map_or(rejection, store_failed))
    }

    /// Uses up the code from a sign-in link.
    pub(super) async fn redeem_code(
        &self,
        gateway: &Gateway,
        code: &str,
    ) -> Result<AdminUser, JsonResponse> {
        let why = "this link has been used or has expired; `trunkline dashboard` prints another";
        let taken = self.codes.take(code.as_bytes()).await;
        match taken.map_err(store_failed)? {
            Some(credential) => self.admit(gateway, credential, false).await,
            None => Err(self.unauthorized(why)),
        }
    }

    /// Verifies a credential, and checks that its user is an admin or an approver.
    async fn admit(
        &self,
        gateway: &Gateway,
        credential: AdminCredential,
        is_in_session: bool,
    ) -> Result<AdminUser, JsonResponse> {
        let config = &gateway.config;
        // A session or a link may have been begun with an admin token that no replica has now.
        if let AdminCredential::Operator(digest) = &credential
            && *digest != self.token_digest()
            && !token_lease::is_held(&self.vault, digest)
                .await
                .map_err(store_failed)?
        {
            let why = "this sign-in was made with an admin token that is no longer in use";
            return Err(self.unauthorized(why));
        }
        let identity = match (&credential, &gateway.authenticator) {
            (AdminCredential::Operator(_) | AdminCredential::AdminToken, _) => {
                viewer::operator(config)
            }
            (_, None) => return Err(self.unauthorized("that is not the admin token")),
            (AdminCredential::Provider(sign_in), Some(authenticator)) => {
                let gone = || self.unauthorized("`auth.login` is gone");
                let provider = authenticator.provider().ok_or_else(gone)?;
                let identified = provider.browser_identity(sign_in).await;
                Arc::new(identified.map_err(|failure| match failure {
                    SignInError::Unavailable(why) => error(StatusCode::SERVICE_UNAVAILABLE, why),
                    SignInError::Refused(why) => self.unauthorized(&why),
                })?)
            }
            (AdminCredential::Bearer(bearer), Some(authenticator)) => {
                let identified = authenticator.identify(bearer.expose_secret().as_bytes());
                identified.await.map_err(|rejection| match rejection {
                    AuthError::Unavailable => error(StatusCode::SERVICE_UNAVAILABLE, rejection),
                    AuthError::Invalid(why) => self.unauthorized(why),
                })?
            }
        };
        let is_admin = credential.is_operator() || is_in(&identity, &config.admin_groups);
        if !is_admin && !may_start(config, &identity) {
            return Err(not_an_admin());
        }
        Ok(AdminUser {
            identity,
            is_admin,
            credential,
            is_in_session,
        })
    }

    fn unauthorized(&self, why: &str) -> JsonResponse {
        self.metrics.auth_failures.inc();
        error(StatusCode::UNAUTHORIZED, why)
    }

    pub(super) fn token_digest(&self) -> [u8; 32] {
        digest([self.token.expose_secret()])
    }

    pub(super) async fn begin_session(&self, user: &AdminUser) -> Result<Value, JsonResponse> {
        Ok(json!({"token": self.sessions.issue(user.primary_credential()?).await}))
    }

    pub(super) async fn new_link(&self, user: &AdminUser) -> Result<Value, JsonResponse> {
        let code = self.codes.issue(user.primary_credential()?).await;
        let (url, seconds) = (self.link(&code), CODE_LIFETIME.as_secs());
        Ok(json!({"url": url, "code": code, "expiresInSeconds": seconds}))
    }

    /// A link that signs the operator in, once, on this replica.
    pub fn operator_link(&self) -> String {
        let credential = AdminCredential::Operator(self.token_digest());
        self.link(&self.codes.issue_locally(credential))
    }

    /// Returns the function that makes dashboard links for people who sign in at the OpenID
    /// provider.
    pub fn dashboard_link(self: Arc<Self>) -> DashboardLink {
        Box::new(move |sign_in, identity| {
            let may_enter = may_start(&self.gateway.load().config, identity);
            let (admin, credential) = (self.clone(), AdminCredential::Provider(sign_in));
            let link = async move { admin.link(&admin.codes.issue(credential).await) };
            may_enter.then(|| link.boxed())
        })
    }

    /// The sign-in link for a code. The code is in the fragment, which reaches no server, proxy or
    /// log.
    fn link(&self, code: &str) -> String {
        let config = &self.gateway.load().config;
        format!("{}/#code={code}", self.settings.public_url(config))
    }
}

fn may_start(config: &Config, user: &Identity) -> bool {
    let mut approvers = config.policy.rules.iter().flat_map(|rule| &rule.approvers);
    is_in(user, &config.admin_groups) || approvers.any(|groups| is_in(user, groups))
}

fn is_in(user: &Identity, groups: &[String]) -> bool {
    user.groups.iter().any(|group| groups.contains(group))
}

pub fn store_failed(cause: StoreError) -> JsonResponse {
    cause.log("the dashboard's sessions cannot be read");
    let why = "the gateway's store has failed; the admin token or a key still signs you in";
    error(StatusCode::SERVICE_UNAVAILABLE, why)
}

pub fn not_an_admin() -> JsonResponse {
    error(StatusCode::FORBIDDEN, "you are in none of `admin.groups`")
}
