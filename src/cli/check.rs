//! `trunkline check`: validates the configuration.

use serde_json::json;

use super::terminal::{Screen, Tone, counted, print_json, print_line};
use super::{CliError, ConfigArgs, DEFAULT_FILE};
use crate::config;
use crate::telemetry::traces;

/// Validate the configuration, without starting anything
#[derive(clap::Args)]
#[command(after_help = "Examples:
  trunkline check
  trunkline check -c base.yaml -c production.yaml")]
pub struct CheckCommand {
    #[command(flatten)]
    files: ConfigArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl CheckCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let sources = self.files.or_default();
        let loaded = config::load(&sources).map_err(CliError::from);
        // Reading the `OTEL_*` variables logs a warning for each one that would be ignored.
        traces::TraceSettings::from_environment();
        if self.json {
            print_json(&match &loaded {
                Ok(config) => {
                    json!({"valid": true, "servers": config.servers.len(), "profiles": config.profiles.len(), "rules": config.policy.rules.len(), "warnings": config.warnings()})
                }
                Err(error) => json!({"valid": false, "error": error.to_string()}),
            })?;
            return loaded.map(drop);
        }
        let config = loaded?;
        if sources.files.is_empty() {
            return print_line(format!(
                "No file was given with -c and there is no {DEFAULT_FILE} here, so the defaults apply: no servers."
            ));
        }
        let screen = Screen::stdout();
        for warning in config.warnings() {
            print_line(screen.paint(Tone::Warning, &format!("warning: {warning}")))?;
        }
        let servers = counted(config.servers.len(), "server");
        let profiles = counted(config.profiles.len(), "profile");
        let rules = counted(config.policy.entry_count, "rule");
        print_line(format!(
            "The configuration is valid: {servers}, {profiles}, {rules}."
        ))
    }
}
