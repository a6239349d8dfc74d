//! Measures one row: fresh processes, a warm-up, then rounds in which the proxies take turns.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::load::{Load, Proxy};
use crate::meter::{self, CpuTime};
use crate::process::{Cores, Process};
use crate::rows::{Row, SMALL_CALL, Setup, Yardstick};
use crate::{Result, backend, nginx, peer, trunkline};

const WARM_UP: Duration = Duration::from_millis(500);

/// How much longer than planned a turn may take before its proxy counts as hung.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Plan {
    pub gateway: PathBuf,
    pub nginx: PathBuf,
    pub peer: Option<PathBuf>,
    pub cores: Cores,
    pub rounds: u16,
    pub round_time: Duration,
}

pub struct Figures {
    pub gateway: Usage,
    pub nginx: Usage,
    /// `None` if the peer is left out, or cannot do the work.
    pub peer: Option<Usage>,
}

impl Figures {
    pub fn share_of_peer(&self) -> Option<f64> {
        Some(self.gateway.costs.median / self.peer.as_ref()?.costs.median)
    }
}

pub struct Usage {
    pub costs: Costs,
    /// Answers a second, in the median round.
    pub rate: f64,
    /// In MB.
    pub peak_memory: f64,
}

/// Microseconds of CPU time for each answer, over a row's rounds.
pub struct Costs {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Costs {
    pub fn of(mut rounds: Vec<f64>) -> Self {
        rounds.sort_by(f64::total_cmp);
        let last = rounds.len() - 1;
        Self {
            least: rounds[0],
            median: rounds[last / 2].midpoint(rounds[last.div_ceil(2)]),
            most: rounds[last],
        }
    }
}

pub async fn row(row: &Row, plan: &Plan) -> Result<Figures> {
    let scratch = tempfile::Builder::new()
        .prefix("trunkline-bench-")
        .tempdir()?;
    let (folder, cores) = (scratch.path(), plan.cores);
    let (_backend, backend) = backend::http::start(cores, folder).await?;
    let setup = (row.setup)(folder)?;

    let nginx_row = match row.yardstick {
        Yardstick::SameWork => row,
        Yardstick::SmallCall => &SMALL_CALL,
    };
    let started = nginx::start(&plan.nginx, backend, cores, folder).await?;
    let mut nginx = Contender::warm(started, nginx_row, Proxy::Nginx).await?;

    let mut peer = None;
    if let Some(program) = plan.peer.as_ref().filter(|_| peer::can_do(row)) {
        let started = peer::start(program, row, &setup.settings, backend, cores, folder).await?;
        let bearer_token = setup.bearer_token.clone();
        peer = Some(Contender::warm(started, row, Proxy::Peer { bearer_token }).await?);
    }

    let Setup {
        settings,
        bearer_token,
    } = setup;
    let started = trunkline::start(&plan.gateway, row, settings, backend, cores, folder).await?;
    let mut gateway = Contender::warm(started, row, Proxy::Gateway { bearer_token }).await?;

    for _ in 0..plan.rounds {
        for contender in [&mut nginx, &mut gateway].into_iter().chain(&mut peer) {
            contender.take_turn(plan.round_time).await?;
        }
    }
    Ok(Figures {
        gateway: gateway.usage()?,
        nginx: nginx.usage()?,
        peer: peer.map(Contender::usage).transpose()?,
    })
}

pub struct Contender<'a> {
    process: Process,
    load: Load<'a>,
    /// Each round's cost and rate.
    rounds: Vec<(f64, f64)>,
}

impl<'a> Contender<'a> {
    pub async fn warm(
        (process, address): (Process, SocketAddr),
        row: &'a Row,
        proxy: Proxy,
    ) -> Result<Self> {
        let mut contender = Self {
            process,
            load: Load {
                row,
                proxy,
                address,
            },
            rounds: Vec::new(),
        };
        contender.take_turn(WARM_UP).await?;
        contender.rounds.clear();
        Ok(contender)
    }

    pub async fn take_turn(&mut self, time: Duration) -> Result<()> {
        let outcome = tokio::time::timeout(time + PATIENCE, self.cost(time)).await;
        let outcome = outcome.unwrap_or_else(|_| Err("a request got no answer".into()));
        let cost = outcome.map_err(|error| self.process.blame(&error.to_string()))?;
        self.rounds.push(cost);
        Ok(())
    }

    /// Microseconds of CPU time for each answer, and answers a second.
    async fn cost(&self, time: Duration) -> Result<(f64, f64)> {
        let mut clients = self.load.connect().await?;
        let before = CpuTime::of(self.process.id())?;
        let started = Instant::now();
        let answers = clients.run_until(started + time).await? as f64;
        let rate = answers / started.elapsed().as_secs_f64();
        let spent = CpuTime::of(self.process.id())?.since(&before);
        Ok((spent.as_secs_f64() * 1e6 / answers, rate))
    }

    pub fn usage(self) -> Result<Usage> {
        let (costs, rates) = self.rounds.into_iter().unzip();
        Ok(Usage {
            peak_memory: meter::peak_memory(self.process.id())?,
            costs: Costs::of(costs),
            rate: Costs::of(rates).median,
        })
    }
}
