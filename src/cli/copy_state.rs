//! `trunkline copy-state`: copies a single gateway's state into Redis.

use std::path::PathBuf;

use serde_json::json;

use super::terminal::{Cell, Screen, counted, print_json, print_line, safe};
use super::{CliError, ConfigArgs, failure, usage_error};
use crate::state::CopiedSpace;
use crate::{app, config};

/// Copy a single gateway's state into the Redis that `state` names
#[derive(clap::Args)]
#[command(
    after_help = "Stop the gateway first, and start the replicas afterwards. Nothing in Redis is overwritten, except that the first copy replaces pins.

Examples:
  trunkline copy-state -c replicas.yaml
  trunkline copy-state -c replicas.yaml --from /var/lib/trunkline"
)]
pub struct CopyStateCommand {
    #[command(flatten)]
    files: ConfigArgs,
    /// The data folder that has state.db; by default, `dataDir`
    #[arg(long, value_name = "FOLDER")]
    from: Option<PathBuf>,
    /// Copy even if state was copied before. This restores whatever has been revoked or used up since
    #[arg(long)]
    again: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl CopyStateCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let config = config::load(&self.files.or_default())?;
        let from = self.from.as_ref().unwrap_or(&config.data_dir);
        let folder = safe(&from.to_string_lossy());
        if config.state.is_none() {
            return usage_error("the configuration has no `state` to copy into");
        } else if !from.join(app::DATABASE).is_file() {
            return usage_error(format!(
                "{folder} has no {}; name the data folder with --from",
                app::DATABASE
            ));
        }
        let Some(copy) = super::block_on(app::copy_state(&config, from, self.again))?? else {
            return failure(
                "state has been copied into this Redis before, and another copy would bring back \
                 what has been revoked or spent since; to copy anyway, add --again",
            );
        };
        if self.json {
            print_json(&json!({"state": copy.counts, "leavesSecret": copy.leaves_secret}))?;
        } else {
            let row = |space: &CopiedSpace| {
                let [copied, kept] =
                    [space.copied, space.already_there].map(|count| count.to_string());
                [space.kind, &copied, &kept].map(Cell::from)
            };
            let headings = ["KIND", "COPIED", "ALREADY THERE"];
            print_line(Screen::stdout().table(&headings, copy.counts.iter().map(row)))?;
            if copy.leaves_secret {
                print_line(format!(
                    "\nSign-ins and credentials are now sealed with `secret`. Clients still hold session ids and \
                     registrations that are sealed with the one in {folder}/secret: add it to the end of `secret` to keep those too."
                ))?;
            }
        }
        match copy.counts.iter().map(|of| of.unreadable).sum() {
            0 => Ok(()),
            unreadable => failure(format!(
                "no known secret opens {}; they are copied, and open once the gateway's earlier secret is added to `secret`",
                counted(unreadable, "sealed value")
            )),
        }
    }
}
