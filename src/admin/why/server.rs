//! The gates before a tool's server has listed anything: configuration, policy, approval, state and sign-in.

use super::{ExplanationBuilder, StopKind, WhyContext};
use crate::approvals::{Approval, ApprovalStatus, Approvals};
use crate::catalog::ServerId;
use crate::config::ServerConfig;
use crate::outbound::ServerState;
use crate::state::StoreResult;

impl WhyContext<'_> {
    /// A server's entry, or `None` for the built-in tools.
    pub(super) fn settings_of(&self, server: ServerId) -> Option<&ServerConfig> {
        let name = self.catalog.layout().server_name(server);
        self.config.servers.iter().find(|one| one.name == name)
    }

    /// Returns whether the later gates have anything to check.
    pub(super) async fn server_gates(
        &self,
        id: ServerId,
        builder: &mut ExplanationBuilder,
    ) -> StoreResult<bool> {
        let Some(server) = self.settings_of(id) else {
            builder.pass("config", "it is one of the gateway's own tools");
            return Ok(true);
        };
        let name = &server.name;
        if server.disabled {
            let how = if server.is_left_out {
                "left out by --only"
            } else {
                "disabled"
            };
            let says = format!("`{name}` is {how}");
            builder.unlisted("config", says, format!("its server is {how}"));
            return Ok(false);
        }
        builder.pass("config", format!("`{name}` is configured"));
        if let Some(cause) = &server.blocked {
            let verdict = "its server is blocked by `serverPolicy`";
            builder.unlisted("admission", cause, verdict);
            return Ok(false);
        }
        if let Some((key, _)) = Approval::of_server(server) {
            let approval = Approvals(self.store.clone()).get(&key).await?;
            if let Some(ApprovalStatus::Approved(by)) = approval.as_ref().map(|one| &one.status) {
                let says = format!("it comes from another client's file, and {by} approved it");
                builder.pass("approval", says);
            } else {
                let id = approval.map_or(String::new(), |found| format!(" {}", found.id));
                let says = format!(
                    "it comes from another client's file, and waits for `trunkline approve{id}`"
                );
                builder.unlisted("approval", says, "its server waits for approval");
                return Ok(false);
            }
        }
        Ok(self.state_gate(id, server, builder).await)
    }

    async fn state_gate(
        &self,
        id: ServerId,
        settings: &ServerConfig,
        builder: &mut ExplanationBuilder,
    ) -> bool {
        let Some(server) = self.gateway.and_then(|gateway| gateway.servers().get(id)) else {
            let says = "it may start; no running gateway was reached for its state";
            builder.pass("server", says);
            if settings.auth.is_per_user() {
                let says = "each user needs one, and this user is taken to have it";
                builder.pass("sign-in", says);
            }
            return true;
        };
        let (state, cause) = server.state_for(&self.user_view.principal).await;
        let listing = self.user_view.view.listing(id);
        let has_listed = listing.is_some_and(|listing| !listing.is_sign_in);
        let how = if has_listed {
            StopKind::Temporary
        } else {
            StopKind::Unlisted
        };
        let says = format!("{}: {cause}", state.as_str());
        match state {
            ServerState::Connected => builder.pass("server", says),
            ServerState::NeedsAuth if server.credentials().is_required() => {
                let says = format!("{says}; they can do that at /account");
                let verdict = "this user needs a sign-in at its server";
                builder.stop("sign-in", says, how, verdict)
            }
            ServerState::NeedsAuth => {
                builder.stop("sign-in", says, how, "its server needs a sign-in")
            }
            ServerState::Pending => {
                builder.stop("server", says, how, "its server is still starting")
            }
            _ => builder.stop("server", says, how, "its server is not connected"),
        }
        if state == ServerState::Connected && !has_listed {
            let says = "the server is asked for this user's tools at their next request";
            builder.unlisted("listing", says, "this user's tools there are not known yet");
        }
        has_listed
    }

    /// Gives the verdict on a whole server.
    pub(super) fn summarize(&self, server: ServerId, builder: &mut ExplanationBuilder) {
        let (user, view) = (&self.user_view.user, &self.user_view.view);
        if view.listing(server).is_none() {
            let says = "none is stored yet; `trunkline doctor` tests the server";
            return builder.unlisted("listing", says, "its tools are not known yet");
        }
        let offers = view.tool_accesses(server, user);
        let (listed, unlisted): (Vec<_>, Vec<_>) = offers.partition(|offer| offer.is_listed);
        let total = listed.len() + unlisted.len();
        let counts = format!("{} of its {total} tools", listed.len());
        let says = match unlisted.first() {
            Some(first) => format!(
                "{counts} are listed; `{}` is the first that is not: {}",
                first.name,
                first.cause.as_deref().unwrap_or_default()
            ),
            None => format!("{counts} are listed"),
        };
        if listed.is_empty() {
            return builder.unlisted("listing", says, "the server has no tool for this user");
        }
        builder.pass("listing", says);
        builder.passes = format!(": {counts}");
    }
}
