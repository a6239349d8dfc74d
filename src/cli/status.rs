//! `trunkline status`: shows the state of the running gateway and its servers.

use std::time::Duration;

use serde_json::Value;

use super::CliError;
use super::admin_api::{AUTH_HELP, AdminArgs, items, number, state_cell, text};
use super::terminal::{Screen, Tone, block, counted, print_json, print_line, safe};
use crate::admin::AdminRequest;

/// Show the state of the running gateway and its servers
#[derive(clap::Args)]
#[command(after_help = format!("{AUTH_HELP}

Examples:
  trunkline status
  trunkline status files          # one server, with its instances and their stderr
  trunkline status --json | jq -r '.servers[] | select(.state == \"failed\") | .name'"))]
pub struct StatusCommand {
    /// Show this server in detail
    server: Option<String>,
    #[command(flatten)]
    gateway: AdminArgs,
}

impl StatusCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let response = self.gateway.request(match &self.server {
            Some(server) => AdminRequest::get(&["servers", server]),
            None => AdminRequest::get(&["status"]),
        })?;
        if self.gateway.json {
            return print_json(&response);
        }
        let paragraphs = match self.server {
            Some(_) => server_details(Screen::stdout(), &response),
            None => overview(Screen::stdout(), &response),
        };
        print_line(paragraphs.join("\n\n"))
    }
}

fn overview(screen: Screen, status: &Value) -> Vec<String> {
    let uptime = Duration::from_secs(status["uptimeSeconds"].as_u64().unwrap_or(0));
    let count = |member: &str, what| counted(number(&status[member]), what);
    let mut paragraphs = vec![safe(&format!(
        "Trunkline {} at {}, up for {}: {} running, {} waiting.",
        text(&status["version"]),
        text(&status["url"]),
        humantime::format_duration(uptime),
        count("running", "request"),
        count("waiting", "approval"),
    ))];
    if let Some(address) = status["replica"]["address"].as_str() {
        let replica = &status["replica"];
        paragraphs.push(safe(&format!(
            "This is the replica at {address}, home to {}, with {}. The requests, states and instances shown are this replica's only.",
            counted(number(&replica["users"]), "user"),
            counted(items(&replica["others"]).len(), "other replica"),
        )));
    }
    if status["store"] == "away" {
        let outage =
            "Redis is unavailable, so calls that need it are refused. See the log for the cause.";
        paragraphs.push(screen.paint(Tone::Bad, outage));
    }
    let (reload, time) = (&status["reload"], text(&status["reload"]["time"]));
    let error = reload["error"].as_str();
    if let Some(error) = error.filter(|_| reload["applied"] != true) {
        let heading = format!(
            "The reload at {time} failed, and the previous configuration is still serving:"
        );
        paragraphs.push(screen.section(Tone::Bad, &heading, error));
    } else if !time.is_empty() {
        paragraphs.push(safe(&format!("The configuration was reloaded at {time}.")));
    }
    let servers = items(&status["servers"]);
    paragraphs.extend(servers.iter().filter_map(|one| new_version(screen, one)));
    for warning in items(&status["warnings"]) {
        paragraphs.push(screen.paint(Tone::Warning, &format!("Warning: {}", text(warning))));
    }
    paragraphs.push(match servers {
        [] => "No server is configured.".into(),
        servers => table(screen, servers),
    });
    paragraphs
}

/// A paragraph about a server's pending or failed new version, if it has one.
fn new_version(screen: Screen, server: &Value) -> Option<String> {
    let (name, new) = (text(&server["name"]), &server["newVersion"]);
    if new["state"].as_str()? != "failed" {
        return Some(safe(&format!(
            "The new version of {name} is starting, and the old one serves meanwhile."
        )));
    }
    let failure = format!("The new version of {name} failed, and the old one is still serving:");
    let failure = screen.section(Tone::Bad, &failure, &text(&new["cause"]));
    let advice = safe(&format!(
        "Fix its configuration. If the two versions just cannot run at the same time, `trunkline reconnect {name}` stops the old one first."
    ));
    Some(format!("{failure}\n{advice}"))
}

pub(super) fn table(screen: Screen, servers: &[Value]) -> String {
    let has_packages = servers.iter().any(|server| server["package"].is_string());
    let row = |server: &Value| {
        let tools = match (server["tools"].as_u64(), server["withheld"].as_u64()) {
            (None, _) => "-".into(),
            (Some(tools), Some(withheld @ 1..)) => format!("{tools} (+{withheld} withheld)"),
            (Some(tools), _) => tools.to_string(),
        };
        let [name, instances] = ["name", "instances"].map(|member| text(&server[member]).into());
        // For a connected server, the API's `cause` only gives its MCP revision.
        let cause = (server["state"] != "connected").then(|| text(&server["cause"]));
        let (state, cause) = (state_cell(&server["state"]), cause.unwrap_or_default());
        let package = has_packages.then(|| text(&server["package"]).into());
        let cells = [name, state, tools.into(), instances].into_iter();
        cells.chain(package).chain([cause.into()])
    };
    let mut headings = vec!["SERVER", "STATE", "TOOLS", "INSTANCES", "PACKAGE", "CAUSE"];
    headings.retain(|heading| has_packages || *heading != "PACKAGE");
    screen.table(&headings, servers.iter().map(row))
}

fn server_details(screen: Screen, server: &Value) -> Vec<String> {
    let mut paragraphs = vec![table(screen, std::slice::from_ref(server))];
    paragraphs.extend(new_version(screen, server));
    if let withheld @ [_, ..] = items(&server["withheldItems"]) {
        let row = |item: &Value| ["name", "list", "cause"].map(|member| text(&item[member]).into());
        paragraphs.push(screen.table(&["WITHHELD", "LIST", "CAUSE"], withheld.iter().map(row)));
    }
    for instance in items(&server["running"]) {
        let owner = match instance["user"].as_str() {
            Some(user) => format!("The instance of {user}"),
            None => "The shared instance".into(),
        };
        let (state, cause) = (text(&instance["state"]), text(&instance["cause"]));
        let title = screen.paint(Tone::Strong, &format!("{owner}: {state} ({cause})"));
        let stderr = items(&instance["stderr"]).iter();
        paragraphs.push(stderr.fold(title, |all, line| all + &block("\n  ", &text(line))));
    }
    paragraphs
}
