//! `trunkline schema`: prints the JSON Schema of the configuration.

use super::CliError;
use super::terminal::print_line;
use crate::config;

/// Print the JSON Schema of the configuration
#[derive(clap::Args)]
#[command(after_help = "Examples:
  trunkline schema > trunkline.schema.json

For an editor to use it, start trunkline.yaml with
  # yaml-language-server: $schema=trunkline.schema.json
or give a JSON file the key \"$schema\". `trunkline check` finds more than a schema can.")]
pub struct SchemaCommand;

impl SchemaCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        print_line(format!("{:#}", config::schema()))
    }
}
