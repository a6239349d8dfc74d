//! What the handlers of all pages work with.

use std::sync::Arc;

use prometheus::IntCounter;
use serde_json::json;

use super::session::BrowserSessions;
use super::site::Site;
use crate::auth::Consent;
use crate::gateway::Gateway;
use crate::identity::Identity;
use crate::telemetry::Mask;

/// The state of the account pages under one configuration.
pub struct PageContext {
    pub site: Site,
    pub gateway: Arc<Gateway>,
    pub sessions: BrowserSessions,
    pub auth_failures: IntCounter,
    /// Set on stdio, where only the pages of connect links are served. Anyone on the machine is
    /// `local` to these pages, but only the client is `local` to the gateway.
    pub is_for_links_only: bool,
}

impl PageContext {
    pub fn mask(&self) -> &Mask {
        &self.gateway.mask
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
