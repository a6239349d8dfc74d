//! The processes behind one figure, and the work that is done against them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::era::Era;
use crate::measure::Plan;
use crate::meter::{self, CpuTime};
use crate::process::{Cores, Process};
use crate::{Result, backend, trunkline};

const IDLE: Duration = Duration::from_millis(50);

pub struct Scene {
    /// 1 for the usual size, or 10.
    pub times: usize,
    /// False for the same work without the feature.
    pub is_on: bool,
    /// How many turns there may be.
    pub turns: usize,
    pub program: PathBuf,
    pub cores: Cores,
    pub backend: SocketAddr,
    /// Those whose CPU time is the figure, with that of any process which ends during a turn.
    pub metered: Vec<Process>,
    pub others: Vec<Process>,
    folder: TempDir,
}

impl Scene {
    pub async fn new(plan: &Plan, times: usize, is_on: bool, turns: usize) -> Result<Self> {
        // The usual folder for temporary files is often memory.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let (process, backend) = backend::http::start(plan.cores, folder.path()).await?;
        Ok(Self {
            times,
            is_on,
            turns,
            program: plan.gateway.clone(),
            cores: plan.cores,
            backend,
            metered: Vec::new(),
            others: vec![process],
            folder,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn add_servers(&self, settings: &mut Value, era: Era, names: &[String]) {
        for name in names {
            settings["mcpServers"][name] = backend::http::entry(self.backend, era, name);
        }
    }

    /// Starts a metered gateway.
    pub async fn serve(&mut self, settings: Value) -> Result<SocketAddr> {
        let folder = self.folder().to_owned();
        self.serve_in(&folder, settings, |_| {}).await
    }

    pub async fn serve_in(
        &mut self,
        folder: &Path,
        settings: Value,
        adapt: impl FnOnce(&mut Command),
    ) -> Result<SocketAddr> {
        let started = trunkline::start_adapted(&self.program, settings, self.cores, folder, adapt);
        let (process, address) = started.await?;
        self.metered.push(process);
        Ok(address)
    }

    /// The first metered process.
    pub fn gateway(&mut self) -> Result<&mut Process> {
        Ok(self.metered.first_mut().ok_or("no gateway runs")?)
    }

    pub fn cpu_time(&self) -> Result<Reading> {
        let running = self.metered.iter().map(|process| CpuTime::of(process.id()));
        Ok(Reading {
            running: running.collect::<Result<_>>()?,
            ended: meter::time_of_ended_children()?,
        })
    }

    /// Waits for what the set-up has left running in the background, such as storing listings.
    pub async fn until_idle(&self) -> Result<()> {
        loop {
            let before = self.cpu_time()?;
            tokio::time::sleep(IDLE).await;
            if self.cpu_time()?.since(&before) < IDLE / 50 {
                return Ok(());
            }
        }
    }

    pub fn blame(&self, error: &dyn std::error::Error) -> String {
        let blame = |process: &Process| process.blame(&error.to_string());
        self.metered.last().map_or_else(|| error.to_string(), blame)
    }
}

/// Asked to stop, a replica would go on serving for seconds. None of these has children.
impl Drop for Scene {
    fn drop(&mut self) {
        for process in &self.metered {
            let _ = process.signal(Signal::KILL);
        }
    }
}

pub struct Reading {
    running: Vec<CpuTime>,
    ended: Duration,
}

impl Reading {
    pub fn since(&self, earlier: &Self) -> Duration {
        let both = self.running.iter().zip(&earlier.running);
        let running: Duration = both.map(|(now, then)| now.since(then)).sum();
        running + self.ended.saturating_sub(earlier.ended)
    }
}

pub type Job = Box<dyn Run>;

pub trait Run {
    /// Returns how many pieces of work were done, all of them checked.
    fn run_until<'a>(
        &'a mut self,
        scene: &'a mut Scene,
        end: Instant,
    ) -> LocalBoxFuture<'a, Result<u64>>;
}

impl<F: AsyncFnMut(&mut Scene, Instant) -> Result<u64>> Run for F {
    fn run_until<'a>(
        &'a mut self,
        scene: &'a mut Scene,
        end: Instant,
    ) -> LocalBoxFuture<'a, Result<u64>> {
        self(scene, end).boxed_local()
    }
}

pub fn job(turn: impl AsyncFnMut(&mut Scene, Instant) -> Result<u64> + 'static) -> Result<Job> {
    Ok(Box::new(turn))
}

/// A job that does one piece of work after another.
pub fn one_at_a_time(
    mut piece: impl AsyncFnMut(&mut Scene) -> Result<()> + 'static,
) -> Result<Job> {
    job(async move |scene, end| repeat(end, async || piece(scene).await).await)
}

/// At least once.
pub async fn repeat(end: Instant, mut piece: impl AsyncFnMut() -> Result<()>) -> Result<u64> {
    let mut done = 0;
    while done == 0 || Instant::now() < end {
        piece().await?;
        done += 1;
    }
    Ok(done)
}
