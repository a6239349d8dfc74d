//! `trunkline dashboard`: prints a sign-in link for the dashboard.

use super::CliError;
use super::admin_api::{AUTH_HELP, AdminArgs, text};
use super::terminal::{print_json, print_line, safe};
use crate::admin::AdminRequest;

/// Print a sign-in link for the dashboard, valid once and for ten minutes
#[derive(clap::Args)]
#[command(after_help = format!("{AUTH_HELP}

Examples:
  xdg-open \"$(trunkline dashboard)\"
  TRUNKLINE_KEY=tl_... trunkline dashboard --admin https://mcp.example.com:9787"))]
pub struct DashboardCommand {
    #[command(flatten)]
    gateway: AdminArgs,
}

impl DashboardCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let mut link = self.gateway.request(AdminRequest::post(&["links"], ""))?;
        // Behind a tunnel, the gateway does not know the address at which it is reached.
        if let Some(admin) = &self.gateway.admin {
            let base = admin.as_str().trim_end_matches('/');
            link["url"] = format!("{base}/#code={}", text(&link["code"])).into();
        }
        if self.gateway.json {
            return print_json(&link);
        }
        print_line(safe(&text(&link["url"])))
    }
}
