//! The chaos run: a seeded storm of calls and faults, and a checker that accounts for every call.
//!
//! `docs/survival.md` says how to run it. It is written on threads and plain sockets, since its
//! faults are made of raw bytes, and so that even a debug build makes a million calls in minutes.
//! The same executable is each of the servers.

mod burst;
mod cast;
mod checker;
mod client;
mod gateway;
mod journal;
mod reloads;
mod report;
mod script;
mod server;
mod storm;
mod vitals;
mod wire;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use libtest_mimic::{Failed, Trial};

use crate::report::Flaw;
use crate::script::Plan;

#[derive(Parser)]
struct Options {
    /// Decides what each call, server and client does.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many calls to make. With fewer than the default, some faults may never happen.
    #[arg(long, default_value_t = 4000)]
    calls: u32,
    /// The gateway to test.
    #[arg(long, default_value = env!("CARGO_BIN_EXE_trunkline"))]
    binary: PathBuf,
    #[command(flatten)]
    harness: libtest_mimic::Arguments,
}

fn main() -> std::io::Result<()> {
    if let Some(role) = server::Role::from_arguments() {
        return server::run(role);
    }
    let options = Options::parse();
    let plan = Plan {
        seed: options.seed,
        calls: options.calls,
        binary: std::path::absolute(options.binary)?,
        patience: Duration::from_secs(120),
        is_sabotaged: false,
    };
    let sabotaged = Plan {
        calls: 60,
        patience: Duration::from_secs(8),
        is_sabotaged: true,
        ..plan.clone()
    };
    let calm = plan.clone();
    let trials = vec![
        Trial::test("the_gateway_survives", move || survives(&plan)),
        Trial::test("the_checker_finds_each_kind_of_flaw", move || {
            finds_each_flaw(&sabotaged)
        }),
        Trial::test("memory_is_given_back_after_a_burst", move || {
            let findings = burst::run(&calm)?;
            findings.is_empty().then_some(()).ok_or(findings.into())
        }),
    ];
    libtest_mimic::run(&options.harness, trials).exit()
}

fn survives(plan: &Plan) -> Result<(), Failed> {
    let failed = |why: String| {
        let (seed, calls) = (plan.seed, plan.calls);
        Failed::from(format!("with --seed {seed} --calls {calls}:\n{why}"))
    };
    let folder = tempfile::tempdir()?;
    let why = match storm::run(plan, folder.path()) {
        Ok(report) => {
            println!("\n{report}");
            if report.findings.is_empty() {
                return Ok(());
            }
            report.findings.to_string()
        }
        Err(error) => format!("the run broke off: {error}\n"),
    };
    let kept = folder.keep();
    Err(failed(format!("{why}The log is in {}", kept.display())))
}

/// Servers that lie are, to the checker, a gateway that is broken.
fn finds_each_flaw(plan: &Plan) -> Result<(), Failed> {
    let findings = storm::run(plan, tempfile::tempdir()?.path())?.findings;
    let missed: Vec<_> = Flaw::ALL
        .iter()
        .filter(|flaw| !findings.has(**flaw))
        .collect();
    if missed.is_empty() {
        return Ok(());
    }
    Err(format!("it missed {missed:?}, and found:\n{findings}").into())
}
