//! How the gateway bears many servers, tools, sessions and streams, and what it makes of a second core.

mod calls;
mod sessions;
mod start;
mod streams;

use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::measure::Plan;
use crate::process::Process;
use crate::report::{Table, verdict};
use crate::{Result, backend};

/// With 50 tools each.
const MANY_SERVERS: usize = 200;
const PATIENCE: Duration = Duration::from_secs(300);

pub async fn run(plan: &Plan) -> Result<Table> {
    let limit = getrlimit(Nofile);
    let current = limit.maximum;
    setrlimit(Nofile, Rlimit { current, ..limit })?;
    let mut findings = Findings(Table::new("scale", &["What", "Figure", "Target", ""]));
    part("start", start::run(plan, &mut findings)).await?;
    part("sessions", sessions::run(plan, &mut findings)).await?;
    part("streams", streams::run(plan, &mut findings)).await?;
    calls::run(plan, &mut findings).await?;
    Ok(findings.0)
}

async fn part(name: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
    let outcome = timeout(PATIENCE, work).await;
    let outcome = outcome.unwrap_or_else(|_| Err("an answer never came".into()));
    outcome.map_err(|error| format!("scale, {name}: {error}").into())
}

#[derive(Clone, Copy)]
enum Target {
    None,
    AtMost(f64),
    AtLeast(f64),
}

struct Findings(Table);

impl Findings {
    fn add(&mut self, what: &str, figure: f64, unit: &str, target: Target) {
        let (target, verdict) = match target {
            Target::None => (String::new(), ""),
            Target::AtMost(most) => (format!("≤ {most} {unit}"), verdict(figure, most)),
            Target::AtLeast(least) => (format!("≥ {least} {unit}"), verdict(least, figure)),
        };
        let decimals = if figure < 10.0 { 2 } else { 0 };
        let figure = format!("{figure:.decimals$} {unit}");
        self.0.row(&[what, &figure, &target, verdict]);
    }
}

/// A fresh folder, and a backend that runs in it.
struct Stage {
    _process: Process,
    backend: SocketAddr,
    folder: TempDir,
}

impl Stage {
    async fn new(plan: &Plan) -> Result<Self> {
        let folder = scratch()?;
        let (_process, backend) = backend::http::start(plan.cores, folder.path()).await?;
        Ok(Self {
            _process,
            backend,
            folder,
        })
    }
}

/// The usual folder for temporary files is often memory, where a start would wait for no disk.
fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
