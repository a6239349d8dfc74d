//! What the handlers of all pages work with.

use std::sync::Arc;

use serde_json::json;

use super::page::{ErrorPage, not_found};
use super::request::PageRequest;
use super::session::BrowserSession;
use super::site::Site;
use crate::auth::{Consent, Grants};
use crate::gateway::Gateway;
use crate::identity::Identity;

/// One request to the account pages, with its browser's session and the gateway that serves it.
pub struct PageContext<'a> {
    pub request: &'a PageRequest,
    pub site: &'a Site,
    pub gateway: &'a Arc<Gateway>,
    pub session: BrowserSession<'a>,
    /// Set on stdio, where only the pages of connect links are served. Anyone on the machine is
    /// `local` to these pages, but only the client is `local` to the gateway.
    pub is_for_links_only: bool,
}

impl PageContext<'_> {
    /// The clients' grants. The pages that need them do not exist without `auth.login`.
    pub fn grants(&self) -> Result<&Grants, ErrorPage> {
        let authenticator = self.session.authenticator;
        authenticator
            .and_then(|auth| auth.grants.as_ref())
            .ok_or_else(not_found)
    }

    /// Records in the audit that a user gave a client consent, or revoked it.
    pub fn audit_client(&self, event: &str, identity: &Identity, consent: &Consent) {
        if let Some(audit) = &self.gateway.audit {
            let to = consent.redirect_uri.split('?').next();
            audit.write(event, json!({"user": identity.name, "client": consent.client_name, "redirectUri": to, "endpoint": consent.resource}));
        }
    }

    /// Records in the audit that a user connected to a server, or disconnected from it.
    pub fn audit_credential(&self, decision: &str, server: &str, identity: &Identity) {
        if let Some(audit) = &self.gateway.audit {
            let members = json!({"user": identity.name, "server": server, "decision": decision});
            audit.write("credential", members);
        }
    }
}
