//! `trunkline key`: creates API keys.

use serde_json::json;

use super::CliError;
use super::terminal::print_line;
use crate::auth::{generate_key, hash};

/// Manage API keys
#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Create an API key, and print it with its entry for the configuration
    #[command(after_help = "Examples:
  trunkline key new ci
  trunkline key new ci --json | jq -r .key")]
    New {
        /// The user that the key belongs to
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        user: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl KeyCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let KeyCommand::New { user, json } = self;
        let key = generate_key();
        let sha256 = hex::encode(hash(key.as_bytes()));
        if json {
            return print_line(json!({"user": user, "key": key, "sha256": sha256}));
        }
        // A JSON string is a YAML string, whatever is in the name.
        let user = json!(user.replace("${", "$${"));
        print_line(format!(
            "The key, which is shown only now:\n\n  {key}\n\nIts entry for the configuration:\n\n\
             auth:\n  keys:\n    - {{ user: {user}, sha256: \"{sha256}\" }}"
        ))
    }
}
