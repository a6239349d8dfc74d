//! The command line: parses arguments, runs a command, and turns its error into an exit status.

mod admin_api;
mod allocator;
mod approve;
mod call;
mod check;
mod completions;
mod connect;
mod copy_state;
mod dashboard;
mod doctor;
mod import;
mod key;
mod reconnect;
mod schema;
mod serve;
mod status;
mod stdio;
mod terminal;
mod tools;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::app::StartError;
use crate::config::{ConfigError, Sources};
use crate::telemetry::{logs, traces};

const DEFAULT_FILE: &str = "trunkline.yaml";

/// One MCP endpoint in front of many MCP servers.
#[derive(Parser)]
#[command(
    name = "trunkline",
    version,
    after_help = "Examples:
  trunkline serve -c trunkline.yaml
  trunkline status
  trunkline why github__create_issue

See `trunkline COMMAND --help` for more. The exit status is 0 on success, 1 if a check or a call failed, and 2 for bad usage or configuration."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::ServeCommand),
    Stdio(stdio::StdioCommand),
    Check(check::CheckCommand),
    Doctor(doctor::DoctorCommand),
    Why(why::WhyCommand),
    Status(status::StatusCommand),
    Tools(tools::ToolsCommand),
    Call(call::CallCommand),
    Reconnect(reconnect::ReconnectCommand),
    Dashboard(dashboard::DashboardCommand),
    Approve(approve::ApproveCommand),
    #[command(subcommand)]
    Key(key::KeyCommand),
    Import(import::ImportCommand),
    Connect(connect::ConnectCommand),
    CopyState(copy_state::CopyStateCommand),
    Schema(schema::SchemaCommand),
    Completions(completions::CompletionsCommand),
}

#[derive(Args, Clone, Default)]
struct ConfigArgs {
    /// A configuration file in YAML, JSON or TOML; repeat to merge several, in order
    #[arg(short = 'c', long = "config", value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl ConfigArgs {
    /// The files given with `-c`, or else `trunkline.yaml` in the working folder if it exists.
    fn or_default(self) -> Sources {
        let default =
            Some(PathBuf::from(DEFAULT_FILE)).filter(|file| self.files.is_empty() && file.exists());
        Sources {
            files: self.files.into_iter().chain(default).collect(),
            ..Sources::default()
        }
    }
}

/// Why a command failed. `Config` and `Usage` exit with status 2, and the others with 1.
#[derive(Debug, thiserror::Error)]
enum CliError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("trunkline: {0}")]
    Start(#[from] StartError),
    #[error("trunkline: {0}")]
    Io(#[from] std::io::Error),
    #[error("trunkline: {0}")]
    Usage(String),
    #[error("trunkline: {0}")]
    Failed(String),
}

/// Refuses the arguments or the configuration. `message` may have untrusted text.
fn usage_error<T>(message: impl AsRef<str>) -> Result<T, CliError> {
    Err(CliError::Usage(terminal::safe(message.as_ref())))
}

/// Fails the command. `message` may have untrusted text.
fn failure<T>(message: impl AsRef<str>) -> Result<T, CliError> {
    Err(CliError::Failed(terminal::safe(message.as_ref())))
}

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if (std::env::args_os().next()).is_some_and(|name| name == crate::sandbox::SUPERVISOR_NAME) {
        return crate::sandbox::supervisor::main();
    }
    let _flush = scopeguard::guard((), |()| logs::flush());
    let result = match Cli::parse().command {
        Command::Serve(command) => command.run(),
        Command::Stdio(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Why(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Tools(command) => command.run(),
        Command::Call(command) => command.run(),
        Command::Reconnect(command) => command.run(),
        Command::Dashboard(command) => command.run(),
        Command::Approve(command) => command.run(),
        Command::Key(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::Connect(command) => command.run(),
        Command::CopyState(command) => command.run(),
        Command::Schema(command) => command.run(),
        Command::Completions(command) => command.run(),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` has closed the pipe, which is not an error.
    if matches!(&error, CliError::Io(error) if error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    logs::print(format!("{error}\n").as_bytes());
    match error {
        CliError::Config(_) | CliError::Usage(_) => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}

fn key_from_environment() -> Option<String> {
    let key = std::env::var("TRUNKLINE_KEY").ok();
    key.filter(|key| !key.is_empty())
}

fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    run_on(Builder::new_current_thread(), work)
}

fn run_on<T>(mut builder: Builder, work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = builder.enable_all().build()?;
    let output = runtime.block_on(work);
    // A look-up of a host name or a read of standard input cannot be cancelled, and would hold up
    // the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(100));
    Ok(output)
}

fn run_gateway(gateway: impl Future<Output = Result<(), StartError>>) -> Result<(), CliError> {
    let tracing = traces::TraceSettings::from_environment();
    logs::start();
    // On one core, work stealing is pure overhead.
    let mut builder = match std::thread::available_parallelism().map(usize::from) {
        Ok(1) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.thread_keep_alive(allocator::THREAD_KEEP_ALIVE);
    run_on(builder, traced(tracing, gateway))?
}

async fn traced(
    settings: Option<traces::TraceSettings>,
    gateway: impl Future<Output = Result<(), StartError>>,
) -> Result<(), CliError> {
    let exporter = settings.map(traces::start).transpose();
    let exporter =
        exporter.map_err(|cause| CliError::Failed(format!("cannot set up tracing: {cause}")))?;
    let result = tokio::select! {
        biased;
        result = gateway => result,
        never = logs::report_dropped() => match never {},
        never = allocator::trim_when_idle() => match never {},
    };
    if let Some(exporter) = exporter {
        exporter.finish().await;
    }
    Ok(result?)
}
