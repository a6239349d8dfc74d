//! `trunkline approve`: lists and decides pending approvals.

use serde_json::{Value, json};

use super::admin_api::{AUTH_HELP, AdminArgs};
use super::terminal::{Screen, Tone, block, print_json, print_line};
use super::{CliError, failure};
use crate::admin::AdminRequest;
use crate::app;
use crate::approvals::{Approval, ApprovalKind, Approvals, Approver};
use crate::config::{self, Config};

/// List pending approvals, or approve a call, server or tool
#[derive(clap::Args)]
#[command(after_help = format!("{AUTH_HELP}

Examples:
  trunkline approve                  # list pending approvals
  trunkline approve 3f9c0a7b21de
  TRUNKLINE_KEY=tl_... trunkline approve 3f9c0a7b21de --decline"))]
pub struct ApproveCommand {
    /// The id of the pending approval [default: list them all]
    id: Option<String>,
    /// Decline the call instead
    #[arg(long, requires = "id")]
    decline: bool,
    #[command(flatten)]
    gateway: AdminArgs,
}

impl ApproveCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let verb = if self.decline { "decline" } else { "approve" };
        let request = match &self.id {
            Some(id) => AdminRequest::post(&["approvals", id, verb], ""),
            None => AdminRequest::get(&["approvals"]),
        };
        let response = match self.gateway.request_if_running(request)? {
            Some(response) => response,
            None => super::block_on(self.run_on_store(&config::load(&self.gateway.sources())?))?
                .or_else(|error| failure(error.to_string()))?,
        };
        if self.gateway.json {
            return print_json(&response);
        }
        let unreadable = |_| CliError::Failed("the gateway's response is not an approval".into());
        if self.id.is_some() {
            let decided = serde_json::from_value(response).map_err(unreadable)?;
            let outcome = if self.decline { "Declined" } else { "Approved" };
            return print_line(format!("{outcome} {}", describe(&decided)));
        }
        let waiting: Vec<Approval> =
            serde_json::from_value(response["approvals"].clone()).map_err(unreadable)?;
        for approval in &waiting {
            print_line(describe(approval))?;
        }
        if waiting.is_empty() {
            return print_line("Nothing is waiting.");
        }
        print_line("Approve one with `trunkline approve ID`.")
    }

    /// Works on the store directly. A gateway on stdio has no admin listener, and a server can be
    /// approved before any gateway runs.
    async fn run_on_store(&self, config: &Config) -> Result<Value, Box<dyn std::error::Error>> {
        let approvals = Approvals(app::open_store(config).await?);
        if let Some(id) = &self.id {
            let decided = approvals.settle(id, Approver::Operator, !self.decline);
            return Ok(json!(decided.await?));
        }
        for (key, request) in config.servers.iter().filter_map(Approval::of_server) {
            approvals.file(&key, &request).await?;
        }
        Ok(json!({"approvals": approvals.waiting(Approver::Operator).await?}))
    }
}

fn describe(approval: &Approval) -> String {
    let (id, server) = (&approval.id, &approval.server);
    let name = approval.name.as_deref().unwrap_or_default();
    let user = approval.user.as_deref().unwrap_or_default();
    let mut heading = match approval.kind {
        ApprovalKind::Call => format!("{id}  a call of `{name}` on `{server}` by {user}"),
        ApprovalKind::Server => format!("{id}  the server `{server}`"),
        ApprovalKind::Tool => format!("{id}  the tool `{name}` of `{server}`"),
    };
    for groups in approval.approvers.iter() {
        heading += &format!(", needs an approver from {}", groups.join(" or "));
    }
    let heading = Screen::stdout().paint(Tone::Strong, &heading);
    format!("{heading}\n{}\n", block("    ", &approval.detail))
}
