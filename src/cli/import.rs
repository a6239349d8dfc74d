//! `trunkline import`: writes the imported configuration and prints the report.

use std::fs::File;
use std::io::{self, ErrorKind, Write, stderr, stdout};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::terminal::{Cell, Screen, Tone, counted, print_json, print_line, safe};
use super::{CliError, ConfigArgs, DEFAULT_FILE, failure, usage_error};
use crate::config::{self, ClientApp, ClientEndpoint, Imported};

/// Bring the servers of MCP clients into a new configuration
#[derive(clap::Args)]
#[command(after_help = "Examples:
  trunkline import                          every client's servers, into trunkline.yaml
  trunkline import --dry-run                print the configuration, and write nothing
  trunkline import --from cursor -o cursor.yaml
  trunkline import --from gemini backup.json

Secrets become variables, and are neither written nor printed. No file is overwritten.")]
pub struct ImportCommand {
    /// Clients' files; by default those of this user and of the working folder
    #[arg(value_name = "FILE")]
    sources: Vec<PathBuf>,
    /// Look only for this client's files, or read the named files as its
    #[arg(long, value_name = "CLIENT")]
    from: Option<ClientApp>,
    /// Also take the servers that Claude Code keeps for other projects
    #[arg(long)]
    all_projects: bool,
    /// The YAML file to write, which must not exist
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Print the configuration instead, with the report on standard error
    #[arg(long)]
    dry_run: bool,
    /// Print the report, with the configuration, as JSON
    #[arg(long)]
    json: bool,
    // The gateway's files give its address, by which its own entry is recognised.
    #[command(flatten)]
    files: ConfigArgs,
}

impl ImportCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let shown = safe(&self.output.to_string_lossy());
        let extension = self.output.extension().unwrap_or_default();
        if extension != "yaml" && extension != "yml" {
            return usage_error(format!("{shown} must end in .yaml or .yml"));
        }
        let output = std::path::absolute(&self.output)?;
        let imported = config::Import {
            files: &self.sources,
            client: self.from,
            project: &std::env::current_dir()?,
            all_projects: self.all_projects,
            base: output.parent().unwrap_or(&output),
            gateway: &ClientEndpoint::of(&self.files.or_default())?,
        }
        .run()?;
        let is_empty = imported.servers.is_empty();
        if !self.dry_run && !is_empty {
            write_new(&output, &imported.configuration).map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => CliError::Usage(format!(
                    "{shown} exists, and is left as it is; name a new file with -o, and give the gateway both with -c"
                )),
                _ => CliError::Failed(format!("{shown} cannot be written: {error}")),
            })?;
        }
        if self.json {
            print_json(&imported)?;
        } else if self.dry_run {
            write!(stderr(), "{}", report(&imported, Screen::default()))?;
            if !is_empty {
                write!(stdout(), "{}", imported.configuration)?;
            }
        } else {
            write!(stdout(), "{}", report(&imported, Screen::stdout()))?;
            if !is_empty {
                print_line(next_steps(&imported, &shown))?;
            }
        }
        match (is_empty, imported.files.is_empty()) {
            (false, _) => Ok(()),
            (true, true) => failure("no client's file is in its usual place; name one"),
            (true, false) => failure("there is no server to import"),
        }
    }
}

fn write_new(path: &Path, text: &str) -> io::Result<()> {
    let written = File::create_new(path)?.write_all(text.as_bytes());
    if written.is_err() {
        // Half a file would stand in the way of the next try.
        let _ = std::fs::remove_file(path);
    }
    written
}

fn report(imported: &Imported, screen: Screen) -> String {
    let mut parts = Vec::new();
    if !imported.files.is_empty() {
        let files = imported.files.iter();
        parts.push(files.map(|file| format!("Read {}", safe(file))).join("\n"));
    }
    if !imported.servers.is_empty() {
        let rows = imported.servers.iter().map(|server| {
            let name = if server.disabled {
                Cell::toned(Tone::Faint, format!("{} (disabled)", server.name))
            } else {
                Cell::toned(Tone::Strong, &server.name)
            };
            let clients = server.clients.join(", ");
            [name, clients.into(), (&server.runs).into()]
        });
        parts.push(screen.table(&["SERVER", "FROM", "RUNS"], rows));
    }
    if !imported.variables.is_empty() {
        let rows = imported.variables.iter().map(|variable| {
            let name = Cell::toned(Tone::Warning, &variable.name);
            [name, (&variable.source).into()]
        });
        parts.push(screen.table(&["SET THIS VARIABLE", "TO WHAT IS NOW IN"], rows));
    }
    if !imported.notes.is_empty() {
        let mut lines = imported.notes.iter().map(|note| {
            let server = note.server.as_ref().map(|name| format!(" `{name}`:"));
            let server = server.unwrap_or_default();
            safe(&format!("  {}:{server} {}", note.location, note.text))
        });
        let heading = screen.paint(Tone::Warning, "Left out or changed:");
        parts.push(format!("{heading}\n{}", lines.join("\n")));
    }
    parts.into_iter().map(|part| part + "\n\n").collect()
}

fn next_steps(imported: &Imported, file: &str) -> String {
    let first = match imported.variables.len() {
        0 => "Next:".to_owned(),
        count => format!("Next, set {} and run:", counted(count, "variable")),
    };
    let config = if file == DEFAULT_FILE {
        String::new()
    } else {
        format!(" -c {}", super::connect::shell_word(file))
    };
    format!(
        "Wrote {} to {file}. {first}\n\n  trunkline doctor{config}\n  trunkline serve{config}\n  trunkline connect CLIENT{config}\n\n\
         The clients' own entries are untouched. Remove them once the gateway serves them.",
        counted(imported.servers.len(), "server"),
    )
}
