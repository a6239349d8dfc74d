//! The end-to-end benchmark: the gateway's CPU time for each right answer, beside nginx's.

mod backend;
mod check;
mod era;
mod load;
mod measure;
mod memory;
mod meter;
mod nginx;
mod payload;
mod process;
mod report;
mod rows;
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

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

// The system allocator maps and unmaps every large body, which would slow the load's core.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the gateway's CPU time for each right answer, beside nginx. Needs Linux, two cores,
/// taskset and nginx.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench gateway --")]
struct Options {
    /// Run only the rows whose name contains one of these; `memory` is the table of memory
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
    let runs_all = options.filters.is_empty();
    let (memory, filters): (Vec<_>, Vec<_>) =
        (options.filters.iter().cloned()).partition(|filter| filter == "memory");
    let rows = rows::matching(&filters)?;
    let gateway = options.gateway.canonicalize();
    let gateway = gateway.map_err(|error| format!("{}: {error}", options.gateway.display()))?;
    let cores = Cores::claim()?;
    if runs_all || !filters.is_empty() {
        let plan = Plan {
            gateway: gateway.clone(),
            nginx: nginx::find()?,
            cores,
            rounds: options.rounds,
            round_time: options.seconds,
        };
        run_rows(rows, &plan).await?;
    }
    if runs_all || !memory.is_empty() {
        memory::run(&gateway, cores).await?;
    }
    Ok(())
}

async fn run_rows(rows: Vec<&rows::Row>, plan: &Plan) -> Result<()> {
    report::print_heading(plan);
    let mut peak_memory = None;
    for row in rows {
        let figures = measure::row(row, plan).await;
        let figures = figures.map_err(|error| format!("row {}: {error}", row.name))?;
        report::print_row(row, &figures);
        if let Some(target) = row.memory_target {
            peak_memory = Some((figures.peak_memory, target));
        }
    }
    report::print_footing(peak_memory);
    Ok(())
}
