//! `trunkline tools`: lists the tools that the running gateway offers.

use serde_json::Value;

use super::CliError;
use super::admin_api::{AUTH_HELP, AdminArgs, ViewerArgs, items, number, state_cell, text};
use super::terminal::{Cell, Screen, Tone, counted, print_json, print_line, safe};
use crate::admin::AdminRequest;

const MAX_DESCRIPTION: usize = 80;

/// List the tools that the running gateway offers
#[derive(clap::Args)]
#[command(after_help = format!("{AUTH_HELP}

Examples:
  trunkline tools
  trunkline tools pull request --server github
  trunkline tools --user ci --all     # include the tools that this user does not get, and why"))]
pub struct ToolsCommand {
    /// Only tools that have all of these words in their name or description
    words: Vec<String>,
    /// Only this server's tools
    #[arg(long)]
    server: Option<String>,
    /// Include the tools that are hidden, awaiting approval or invalid
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    viewer: ViewerArgs,
    #[command(flatten)]
    gateway: AdminArgs,
}

impl ToolsCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let query = [
            ("q", Some(self.words.join(" "))),
            ("server", self.server.clone()),
            ("listed", (!self.all).then(|| "true".into())),
            ("user", self.viewer.user),
            ("groups", Some(self.viewer.groups.join(","))),
            ("profile", self.viewer.profile),
        ];
        let mut request = AdminRequest::get(&["tools"]);
        request.query = serde_urlencoded::to_string(query).ok();
        let response = self.gateway.request(request)?;
        if self.gateway.json {
            return print_json(&response);
        }
        let (screen, tools) = (Screen::stdout(), items(&response["tools"]));
        if !tools.is_empty() {
            let table = screen.table(&["TOOL", "ACCESS", "DETAILS"], tools.iter().map(row));
            print_line(table + "\n")?;
        }
        let user = safe(&text(&response["user"]["name"]));
        print_line(format!("{} for {user}.", counted(tools.len(), "tool")))?;

        let servers = items(&response["servers"]).iter();
        let only = self.server.as_ref();
        let servers = servers.filter(|server| only.is_none_or(|name| server["name"] == *name));
        let unlisted = |one: &Value| number(&one["tools"]).saturating_sub(number(&one["listed"]));
        let unlisted: usize = servers.clone().map(unlisted).sum();
        if unlisted > 0 && !self.all {
            print_line(format!(
                "Not listed: {unlisted}. Use --all to see which, and why."
            ))?;
        }
        for server in servers.filter(|server| server["state"] != "connected") {
            let [name, state, cause] =
                ["name", "state", "cause"].map(|member| text(&server[member]));
            print_line(screen.paint(Tone::Warning, &format!("{name} ({state}): {cause}")))?;
        }
        Ok(())
    }
}

fn row(tool: &Value) -> [Cell; 3] {
    let mut description = text(&tool["description"]);
    if description.chars().count() > MAX_DESCRIPTION {
        description = format!("{description:.0$}…", MAX_DESCRIPTION - 1);
    }
    let cause = tool["cause"].as_str().map(Cell::from);
    let details = cause.unwrap_or_else(|| Cell::toned(Tone::Faint, description));
    let name = text(&tool["name"]).into();
    [name, state_cell(&tool["access"]), details]
}
