//! Measures one row: fresh processes, a warm-up, then rounds in which the proxies take turns.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::load::{Clients, Load, Proxy};
use crate::meter::{self, CpuTime};
use crate::process::{Cores, Process};
use crate::rows::{Row, SMALL_CALL, Setup, Yardstick};
use crate::{Result, backend, nginx, peer, trunkline};

const TURNS_PER_ROUND: u32 = 5;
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
    /// Answers a second, in the median turn.
    pub rate: f64,
    /// In MB.
    pub peak_memory: f64,
}

/// Microseconds of CPU time for each answer, over a row's turns.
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

    let all = [&mut nginx, &mut gateway].into_iter().chain(&mut peer);
    alternate(Vec::from_iter(all), plan).await?;
    Ok(Figures {
        gateway: gateway.usage()?,
        nginx: nginx.usage()?,
        peer: peer.map(Contender::usage).transpose()?,
    })
}

/// In short turns, so that a machine whose speed drifts is as slow for one as for the others.
pub async fn alternate(mut contenders: Vec<&mut Contender>, plan: &Plan) -> Result<()> {
    for _ in 0..u32::from(plan.rounds) * TURNS_PER_ROUND {
        for contender in &mut contenders {
            contender
                .take_turn(plan.round_time / TURNS_PER_ROUND)
                .await?;
        }
    }
    Ok(())
}

pub struct Contender {
    process: Process,
    clients: Clients,
    /// Each turn's cost and rate.
    turns: Vec<(f64, f64)>,
}

impl Contender {
    pub async fn warm(
        (process, address): (Process, SocketAddr),
        row: &Row,
        proxy: Proxy,
    ) -> Result<Self> {
        let load = Load {
            row,
            proxy,
            address,
        };
        let connected = tokio::time::timeout(PATIENCE, load.connect()).await;
        let clients = connected.unwrap_or_else(|_| Err("a handshake got no answer".into()));
        let mut contender = Self {
            clients: clients.map_err(|error| process.blame(&error.to_string()))?,
            process,
            turns: Vec::new(),
        };
        contender.take_turn(WARM_UP).await?;
        contender.turns.clear();
        Ok(contender)
    }

    async fn take_turn(&mut self, time: Duration) -> Result<()> {
        let outcome = tokio::time::timeout(time + PATIENCE, self.cost(time)).await;
        let outcome = outcome.unwrap_or_else(|_| Err("a request got no answer".into()));
        let cost = outcome.map_err(|error| self.process.blame(&error.to_string()))?;
        self.turns.push(cost);
        Ok(())
    }

    /// Microseconds of CPU time for each answer, and answers a second.
    async fn cost(&mut self, time: Duration) -> Result<(f64, f64)> {
        let before = CpuTime::of(self.process.id())?;
        let started = Instant::now();
        let answers = self.clients.run_until(started + time).await? as f64;
        let rate = answers / started.elapsed().as_secs_f64();
        let spent = CpuTime::of(self.process.id())?.since(&before);
        Ok((spent.as_secs_f64() * 1e6 / answers, rate))
    }

    pub fn usage(self) -> Result<Usage> {
        let (costs, rates) = self.turns.into_iter().unzip();
        Ok(Usage {
            peak_memory: meter::peak_memory(self.process.id())?,
            costs: Costs::of(costs),
            rate: Costs::of(rates).median,
        })
    }
}
