//! `trunkline doctor`: tests the configured servers, or a URL.

mod print;

use std::io::{Write, stderr, stdout};
use std::iter::zip;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use serde_json::json;
use url::Url;

use super::terminal::{Screen, counted, print_json, print_line, safe};
use super::{CliError, ConfigArgs, DEFAULT_FILE, failure, usage_error};
use crate::app::{self, DoctorRun};
use crate::config::{self, Sources};
use crate::doctor::{ClientPath, Health, Report};
use crate::net::is_loopback;

const TICK: Duration = Duration::from_millis(100);

/// Test servers layer by layer: integration, transport, protocol, tools
#[derive(clap::Args)]
#[command(after_help = "\
The doctor needs no running gateway, does not affect one, and calls no tools.
Exit status: 0 if no server fails (warnings are allowed), 1 if one does, 2 for bad usage or configuration.

Examples:
  trunkline doctor                              test every configured server
  trunkline doctor github --frames              test one, and print its messages
  trunkline doctor --timeout 10s --json         for a script
  trunkline doctor https://mcp.example.com/mcp  test any endpoint, such as the gateway behind its ingress")]
pub struct DoctorCommand {
    /// A configured server, or the URL of any MCP endpoint [default: all configured servers]
    #[arg(value_name = "SERVER|URL")]
    target: Option<String>,
    #[command(flatten)]
    files: ConfigArgs,
    /// Print the messages sent and received, with secrets masked
    #[arg(long)]
    frames: bool,
    /// How long a server has to start and list its tools; overrides its `startupTimeout`
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Send TRUNKLINE_KEY to the URL, even if its host is neither loopback nor that of `publicUrl`
    #[arg(long, requires = "target")]
    send_key: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = humantime::parse_duration(text).ok();
    let timeout = timeout.filter(|timeout| !timeout.is_zero());
    timeout.ok_or("expected a duration such as 10s or 2m")
}

impl DoctorCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let sources = self.files.clone().or_default();
        let mut run = match &self.target {
            Some(url) if url.contains("://") => self.run_for_url(url, &sources)?,
            _ => self.run_for_config(&sources)?,
        };
        for server in &mut run.config.servers {
            server.startup_timeout = self.timeout.unwrap_or(server.startup_timeout);
        }
        let servers = run.config.servers.iter();
        let tested = servers.filter(|server| run.includes(server));
        let names: Vec<_> = tested.map(|server| server.name.clone()).collect();

        let (screen, progress) = (Screen::stdout(), progress_bar(names.len()));
        let mut reports: Vec<Option<Report>> = names.iter().map(|_| None).collect();
        let is_named = run.reach == ClientPath::ThroughGateway;
        let show_waiting = |reports: &[Option<Report>]| {
            let waiting = zip(&names, reports).filter(|(_, report)| is_named && report.is_none());
            progress.set_message(waiting.take(8).map(|(name, _)| safe(name)).join(", "));
        };
        show_waiting(&reports);
        let tested = super::block_on(app::doctor(run, |index, report| {
            if !self.json {
                // Ignore write errors: the exit status matters even if the reader has gone.
                let _ =
                    progress.suspend(|| write!(stdout(), "{}", print::details(screen, &report)));
            }
            reports[index] = Some(report);
            progress.inc(1);
            show_waiting(&reports);
        }));
        progress.finish_and_clear();
        for risk in tested?? {
            let _ = writeln!(stderr(), "Warning: Redis may lose what is stored: {risk}.");
        }

        let reports: Vec<_> = reports.into_iter().flatten().collect();
        let outcome = self.outcome(&reports, names.len());
        let printed = if self.json {
            print_json(&json!({"ok": outcome.is_ok(), "servers": reports}))
        } else {
            print_line(print::summary(screen, &reports))
        };
        outcome.and(printed)
    }

    fn run_for_config(&self, sources: &Sources) -> Result<DoctorRun, CliError> {
        if self.send_key {
            return usage_error(
                "--send-key is for a URL; a configured server has its own credentials",
            );
        } else if sources.files.is_empty() {
            return usage_error(format!(
                "there is no {DEFAULT_FILE} here; name a file with -c, or a URL that starts with https:// or http://"
            ));
        }
        let (config, missing) = config::load_leniently(sources)?;
        let names: Vec<_> = config.servers.iter().map(|server| &*server.name).collect();
        if names.is_empty() {
            return usage_error("the configuration has no server to test");
        } else if let Some(name) = &self.target
            && !names.contains(&name.as_str())
        {
            // It may be a URL that lacks its scheme and holds a secret, so it is not repeated.
            return usage_error(format!(
                "expected a URL that starts with https:// or http://, or one of the servers: {}",
                names.join(", ")
            ));
        }
        Ok(DoctorRun {
            config,
            missing_inputs: missing,
            only: self.target.clone(),
            reach: ClientPath::ThroughGateway,
            keeps_frames: self.frames,
        })
    }

    fn run_for_url(&self, url: &str, sources: &Sources) -> Result<DoctorRun, CliError> {
        let key = super::key_from_environment();
        if self.send_key && key.is_none() {
            return usage_error("--send-key needs TRUNKLINE_KEY to be set");
        }
        // The key is for the gateway, and the URL may belong to someone else.
        let is_key_withheld = key.is_some() && !self.send_key && !is_own_gateway(url, sources);
        let key = key.filter(|_| !is_key_withheld);
        Ok(DoctorRun {
            config: config::of_url(url, key.map(Into::into))?,
            missing_inputs: Default::default(),
            only: None,
            reach: ClientPath::Direct { is_key_withheld },
            keeps_frames: self.frames,
        })
    }

    fn outcome(&self, reports: &[Report], wanted: usize) -> Result<(), CliError> {
        let count = |health| reports.iter().filter(|one| one.verdict == health).count();
        let (untested, failed) = (wanted - reports.len(), count(Health::Failed));
        if untested > 0 {
            let untested = counted(untested, "server");
            failure(format!("interrupted, with {untested} untested"))
        } else if failed > 0 {
            failure(format!("{} failed", counted(failed, "server")))
        } else if self.target.is_some() && count(Health::Skipped) > 0 {
            failure("the server was not tested")
        } else {
            Ok(())
        }
    }
}

fn is_own_gateway(url: &str, sources: &Sources) -> bool {
    let public = || config::load_leniently(sources).ok()?.0.public_url;
    Url::parse(url).is_ok_and(|url| {
        is_loopback(&url) || public().is_some_and(|public| public.origin() == url.origin())
    })
}

/// A progress bar on stderr, which is only drawn if that is a terminal.
fn progress_bar(servers: usize) -> ProgressBar {
    let progress = ProgressBar::new(servers as u64);
    let template = "{spinner} {pos}/{len} tested, {elapsed}  {wide_msg}";
    if let Ok(style) = ProgressStyle::with_template(template) {
        progress.set_style(style);
    }
    progress.enable_steady_tick(TICK);
    progress
}
