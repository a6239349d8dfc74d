//! Keeping the gateway in step with what people have approved, and telling them what needs it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::servers::Servers;
use crate::approvals::{Approval, ApprovalKind, ApprovalStatus, Approvals, Approver, SettleError};
use crate::catalog::{ServerId, ToolChange};
use crate::notifications::{Audience, Hub, Notification};
use crate::outbound::ProcessServices;
use crate::protocol::{Method, Object, canonical};
use crate::state::{StoreError, digest};
use crate::telemetry::Audit;

/// How soon an approval that was made directly in the store takes effect.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_HELD_TOOLS: usize = 1000;

/// Files requests for approval of servers and held tools, and applies those that are granted.
pub struct ApprovalSync {
    hub: Arc<Hub>,
    servers: Arc<Servers>,
    approvals: Approvals,
    audit: Option<Arc<Audit>>,
    /// The keys of the requests for held tools that this process has filed.
    filed: Arc<Mutex<HashSet<String>>>,
    stopped: CancellationToken,
}

impl ApprovalSync {
    pub fn new(
        shared: &ProcessServices,
        servers: Arc<Servers>,
        audit: Option<Arc<Audit>>,
        earlier: Option<&ApprovalSync>,
    ) -> ApprovalSync {
        ApprovalSync {
            approvals: Approvals(shared.store.clone()),
            hub: shared.hub.clone(),
            servers,
            audit,
            filed: earlier.map_or_else(Arc::default, |last| last.filed.clone()),
            stopped: CancellationToken::new(),
        }
    }

    /// Leaves the work to the next configuration's `ApprovalSync`.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// Reconciles whenever the catalog changes, and polls while anything waits, until it is
    /// stopped.
    pub async fn run(&self) {
        let (mut changes, mut reported) = (self.servers.catalog().changes(), HashSet::new());
        while !self.stopped.is_cancelled() {
            let is_waiting = self.reconcile().await.unwrap_or_else(|error| {
                error.log("approvals cannot be read");
                true
            });
            tokio::select! {
                () = self.stopped.cancelled() => {}
                _ = changes.changed() => {
                    reported = self.report_unmatched_rules(reported).await;
                    // Servers that start together are looked at together.
                    tokio::time::sleep(POLL_INTERVAL / 10).await;
                }
                () = tokio::time::sleep(POLL_INTERVAL), if is_waiting => {}
            }
        }
    }

    /// Warns of each rule that matches no tool and is not among `reported`, and returns that set
    /// with them added.
    async fn report_unmatched_rules(&self, mut reported: HashSet<Arc<str>>) -> HashSet<Arc<str>> {
        if self.servers.layout().policy().rules.is_empty() {
            return reported;
        }
        let servers = self.servers.clone();
        let reporting = tokio::task::spawn_blocking(move || {
            for (rule, hint) in servers.catalog().unmatched_rules(&reported) {
                if reported.insert(rule.clone()) {
                    tracing::warn!(rule = &*rule, hint, "a rule matches no tool");
                }
            }
            reported
        });
        reporting.await.unwrap_or_default()
    }

    /// Files what needs approval and applies what has it. Returns whether anything still waits.
    pub async fn reconcile(&self) -> Result<bool, StoreError> {
        let mut filed = self.filed.lock().await;
        if self.stopped.is_cancelled() {
            return Ok(false);
        }
        let mut is_waiting = false;
        for server in self.servers.iter().filter(|one| one.awaits_approval()) {
            let Some((key, request)) = Approval::of_server(server.config()) else {
                continue;
            };
            let approval = self.approvals.file(&key, &request).await?;
            if approval.status == ApprovalStatus::Waiting {
                server.block(&format!(
                    "it comes from another client's file, and waits for `trunkline approve {}`",
                    approval.id
                ));
                is_waiting = true;
            } else {
                self.audit_approval("applied", &approval);
                server.allow_and_start().await;
            }
        }

        let held = self.held_tools();
        if held.is_empty() && filed.is_empty() {
            return Ok(is_waiting);
        }
        let stored = self.approvals.all(ApprovalKind::Tool).await?;
        let stored: HashMap<_, _> = stored.into_iter().collect();
        let mut still_held = HashSet::new();
        for (key, (server, change)) in held {
            match stored.get(&key) {
                Some(approval) if approval.status != ApprovalStatus::Waiting => {
                    self.release(server, &change).await;
                    self.audit_approval("applied", approval);
                    continue;
                }
                Some(_) => {}
                None => {
                    let request = self.request_for(server, &change, &change.diff());
                    self.approvals.file(&key, &request).await?;
                }
            }
            still_held.insert(key);
        }
        // A definition that has been replaced meanwhile is nothing to approve.
        for key in filed.difference(&still_held) {
            if let Some(approval) = stored.get(key)
                && approval.status == ApprovalStatus::Waiting
            {
                self.approvals.withdraw(key, approval).await?;
            }
        }
        *filed = still_held;
        Ok(is_waiting || !filed.is_empty())
    }

    /// Takes a person's decision, audits it or its refusal, and applies it.
    pub async fn settle(
        &self,
        id: &str,
        approver: Approver<'_>,
        is_approved: bool,
    ) -> Result<Approval, SettleError> {
        let settled = self.approvals.settle(id, approver, is_approved).await;
        if let (Err(SettleError::Forbidden(why)), Some(audit)) = (&settled, &self.audit) {
            let line =
                json!({"approval": id, "decision": "refused", "by": approver.name(), "why": why});
            audit.write("approval", line);
        }
        let settled = settled?;
        self.audit_approval("approval", &settled);
        // The decision is stored, and `run` tries again for as long as anything waits.
        if let Err(error) = self.reconcile().await {
            error.log("an approval has yet to take effect");
        }
        Ok(settled)
    }

    fn held_tools(&self) -> HashMap<String, (ServerId, ToolChange)> {
        let (catalog, mut held) = (self.servers.catalog(), HashMap::new());
        for server in self.servers.iter().filter(|server| server.config().pin) {
            let (id, listings) = (server.id(), catalog.listings_of(server.id()));
            let changes = (listings.iter()).flat_map(|listing| catalog.pins.changes(id, listing));
            for change in changes.take(MAX_HELD_TOOLS) {
                let request = self.request_for(id, &change, "");
                let key = request.key(digest([request.server.as_bytes(), &change.fingerprint]));
                held.insert(key, (id, change));
            }
        }
        held
    }

    fn request_for(&self, server: ServerId, change: &ToolChange, difference: &str) -> Approval {
        let server = self.servers.layout().server_name(server);
        let name = canonical::visible(change.label());
        let difference = self.servers.mask().apply_configured(difference);
        Approval::new(ApprovalKind::Tool, server, Some(&name), difference)
    }

    /// Accepts the new definition of a held tool, and tells the clients.
    async fn release(&self, server: ServerId, change: &ToolChange) {
        self.servers.catalog().pins.approve(server, change);
        self.servers.catalog().rebuild_views();
        let notification = Notification {
            server,
            method: Method::ToolsChanged,
            params: Object::new(),
        };
        self.hub.broadcast(Audience::Everyone, &notification);
        self.servers[server].sync_pins().await;
    }

    /// Audits a person's decision, or its taking effect.
    fn audit_approval(&self, event: &str, approval: &Approval) {
        let (decision, by) = match &approval.status {
            ApprovalStatus::Approved(by) => ("approved", by),
            ApprovalStatus::Declined(by) => ("declined", by),
            ApprovalStatus::Waiting => return,
        };
        let tool = approval.name.as_ref().filter(|name| !name.contains("://"));
        let line = json!({
            "approval": approval.id, "kind": approval.kind, "server": approval.server,
            "tool": tool, "user": approval.user, "decision": decision, "by": by,
        });
        if let Some(audit) = &self.audit {
            audit.write(event, line);
        }
    }
}
