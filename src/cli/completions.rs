//! `trunkline completions`: prints a shell's completion script.

use std::io::{Write, stdout};

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, CliError};

/// Print the script that completes commands and options in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  trunkline completions bash > ~/.local/share/bash-completion/completions/trunkline
  trunkline completions zsh > ~/.zfunc/_trunkline
  trunkline completions fish > ~/.config/fish/completions/trunkline.fish")]
pub struct CompletionsCommand {
    shell: Shell,
}

impl CompletionsCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        // The generator panics if it cannot write, as to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "trunkline", &mut script);
        Ok(stdout().write_all(&script)?)
    }
}
