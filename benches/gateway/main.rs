//! The end-to-end benchmark: the gateway's CPU time for each right answer, beside nginx's and mcp-proxy's.

mod backend;
mod chart;
mod check;
mod cpu;
mod era;
mod features;
mod load;
mod measure;
mod memory;
mod meter;
mod nginx;
mod payload;
mod peer;
mod process;
mod report;
mod rows;
mod scale;
mod shape;
mod token;
mod trunkline;
mod work;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use measure::Plan;
use process::Cores;
use report::Table;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SECTIONS: &[&str] = &["cpu", "memory", "features", "scale"];

// The system allocator maps and unmaps every large body, which would slow the load's core.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the gateway's CPU time for each right answer, beside nginx. Needs Linux, two cores,
/// taskset and nginx.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench gateway --")]
struct Options {
    /// Run only these sections, or the rows of `cpu` whose name contains one of these, or as
    /// `features:WORD` those of `features`
    filters: Vec<String>,
    /// Rounds for each row
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Seconds of load on each proxy in a round
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// The binary to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_trunkline"))]
    gateway: PathBuf,
    /// Leave out mcp-proxy, which is otherwise installed into the target folder
    #[arg(long)]
    no_peer: bool,
    /// Put the tables and the chart into docs/
    #[arg(long, conflicts_with = "no_peer")]
    write: bool,
    /// Passed by `cargo bench`
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn parse_seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.01..=3600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected a number from 0.01 to 3600"),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let asks_to_measure = |word: &String| word == "--bench" || word.starts_with("--gateway");
    let outcome = match arguments.split_first() {
        Some((first, rest)) if first == backend::ARGUMENT => backend::serve(rest).await,
        _ if arguments.iter().any(asks_to_measure) => run_until_signal(Options::parse()).await,
        // `cargo test --all-targets` starts this program too.
        _ => {
            eprintln!("Nothing measured: use `cargo bench`, or pass --gateway PATH.");
            Ok(())
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// A signal drops the run, which ends its processes and removes its files.
async fn run_until_signal(options: Options) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        biased;
        _ = interrupt.recv() => Err("interrupted".into()),
        _ = terminate.recv() => Err("terminated".into()),
        outcome = run(options) => outcome,
    }
}

async fn run(options: Options) -> Result<()> {
    let (sections, filters): (Vec<_>, Vec<_>) =
        (options.filters.iter().cloned()).partition(|filter| SECTIONS.contains(&filter.as_str()));
    let (of_features, filters): (Vec<_>, Vec<_>) =
        (filters.into_iter()).partition(|filter| filter.starts_with(features::ROW_PREFIX));
    let wants =
        |section: &str| options.filters.is_empty() || sections.iter().any(|name| name == section);
    let rows = rows::matching(&filters)?;
    let runs_rows = wants("cpu") || !filters.is_empty();
    if options.write && sections.len() < options.filters.len() {
        return Err("--write takes whole sections, not rows".into());
    } else if cfg!(debug_assertions) {
        eprintln!("warning: this load generator is unoptimised, so the proxies wait and cost more");
    }
    let gateway = options.gateway.canonicalize();
    let plan = Plan {
        gateway: gateway.map_err(|error| format!("{}: {error}", options.gateway.display()))?,
        nginx: nginx::find()?,
        peer: (runs_rows && !options.no_peer)
            .then(peer::install)
            .transpose()?,
        cores: Cores::claim()?,
        rounds: options.rounds,
        round_time: options.seconds,
    };
    let publish = |table: Table| {
        if options.write {
            table.publish()
        } else {
            Ok(())
        }
    };
    if runs_rows {
        let (table, chart) = cpu::run(&rows, &plan).await?;
        publish(table)?;
        if options.write {
            std::fs::write(report::in_docs("performance.svg"), chart)?;
        }
    }
    if wants("memory") {
        publish(memory::run(&plan.gateway, plan.cores).await?)?;
    }
    if wants("features") || !of_features.is_empty() {
        publish(features::run(&of_features, &plan).await?)?;
    }
    if wants("scale") {
        publish(scale::run(&plan).await?)?;
    }
    Ok(())
}
