//! `trunkline why`: explains why a tool is or is not listed and callable.

use http::StatusCode;
use serde_json::{Map, Value, json};

use super::admin_api::{self, AdminArgs, ViewerArgs};
use super::terminal::{Cell, Screen, Tone, print_json, print_line};
use super::{CliError, usage_error};
use crate::admin::AdminClientError::Refused;
use crate::admin::{self, AdminRequest, Explanation, WhyArguments, WhyRequest, WhyStep};
use crate::{app, config};

/// Say why a tool is or is not listed and callable
#[derive(clap::Args)]
#[command(
    after_help = "Asks the running gateway, or else reads the configuration and the stored listings. It starts no server.

Examples:
  trunkline why github__create_issue
  trunkline why files__write_file --user ci --args '{\"path\": \"/srv/a\"}'
  trunkline why github --profile review     # a whole server"
)]
pub struct WhyCommand {
    /// A tool, as clients see it, as server__tool or by its bare name; or a server
    name: String,
    #[command(flatten)]
    viewer: ViewerArgs,
    /// The claims of the user's token
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    claims: Option<Map<String, Value>>,
    /// The call's arguments
    #[arg(long, value_name = "JSON", value_parser = |text: &str| WhyArguments::try_from(text.to_owned()))]
    args: Option<WhyArguments>,
    /// Use the configuration files, even if a gateway is running
    #[arg(long, conflicts_with = "admin")]
    offline: bool,
    #[command(flatten)]
    gateway: AdminArgs,
}

impl WhyCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let why_request = WhyRequest {
            name: self.name,
            arguments: self.args,
            viewer: admin::Viewer {
                user: self.viewer.user,
                groups: Some(admin::Groups::List(self.viewer.groups)),
                claims: self.claims,
                profile: self.viewer.profile,
            },
        };
        let request = AdminRequest::post(&["why"], json!(why_request).to_string());
        let response = (!self.offline).then(|| self.gateway.send(request));
        let explanation: Explanation = match response.transpose()? {
            Some(Ok(response)) => admin_api::json(&response)?,
            Some(Err(error @ Refused(StatusCode::BAD_REQUEST, _))) => return Err(error.into()),
            Some(Err(error)) if self.gateway.admin.is_some() => return Err(error.into()),
            // The files need no credential, so a key that is not an admin's only loses the live
            // state.
            _ => {
                let config = config::load(&self.gateway.sources())?;
                super::block_on(app::why(&config, &why_request))??.or_else(usage_error)?
            }
        };
        if self.gateway.json {
            return print_json(&explanation);
        }
        let screen = Screen::stdout();
        let tone = match (explanation.callable, explanation.listed) {
            (true, _) => Tone::Good,
            (false, true) => Tone::Warning,
            (false, false) => Tone::Bad,
        };
        let row = |WhyStep { gate, says, stops }: &WhyStep| {
            let mark = if *stops {
                Cell::toned(Tone::Bad, "STOP")
            } else {
                Cell::toned(Tone::Good, "ok")
            };
            [mark, Cell::toned(Tone::Strong, gate), says.into()]
        };
        let gates = screen.table(&[], explanation.findings.iter().map(row));
        let source = if explanation.live {
            "Source: the running gateway. Use --offline to check the configuration files instead."
        } else {
            "Source: the configuration files and the stored listings, not a running gateway."
        };
        let summary = screen.paint(tone, &explanation.verdict);
        let source = screen.paint(Tone::Faint, source);
        print_line(format!("{summary}\n\n{gates}\n\n{source}"))
    }
}
