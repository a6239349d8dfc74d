//! `trunkline reconnect`: restarts a server of the running gateway, or reconnects to it.

use super::admin_api::{AUTH_HELP, AdminArgs};
use super::terminal::{Screen, print_json, print_line};
use super::{CliError, failure, status};
use crate::admin::AdminRequest;

/// Restart a server of the running gateway, or reconnect to it
#[derive(clap::Args)]
#[command(after_help = format!("Running calls finish first. Every user's instance loses what it kept in memory.
If a new version of the server is pending after a reload, the old one is stopped and the new one takes over.
{AUTH_HELP}

Example:
  trunkline reconnect github"))]
pub struct ReconnectCommand {
    /// The server's name in the configuration
    server: String,
    #[command(flatten)]
    gateway: AdminArgs,
}

impl ReconnectCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let request =
            AdminRequest::post(&["servers", &self.server, "reconnect"], "").without_timeout();
        let server = self.gateway.request(request)?;
        if self.gateway.json {
            print_json(&server)?;
        } else {
            print_line(status::table(
                Screen::stdout(),
                std::slice::from_ref(&server),
            ))?;
        }
        // A server that each user signs in to has no shared connection to make.
        let is_up = server["state"] == "connected"
            || server["state"] == "needs-auth" && server["personal"] == true;
        if is_up {
            return Ok(());
        }
        failure(format!(
            "the server did not connect; run `trunkline doctor {}` to find out why",
            self.server
        ))
    }
}
