//! Measures one row: fresh processes, a warm-up, then rounds in which the proxies take turns.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::load::{Load, Proxy};
use crate::meter::{self, CpuTime};
use crate::process::{Cores, Process};
use crate::rows::{Row, SMALL_CALL, Yardstick};
use crate::{Result, backend, nginx, trunkline};

const WARM_UP: Duration = Duration::from_millis(500);

/// How much longer than planned a turn may take before its proxy counts as hung.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Plan {
    pub gateway: PathBuf,
    pub nginx: PathBuf,
    pub cores: Cores,
    pub rounds: u16,
    pub round_time: Duration,
}

pub struct Figures {
    pub gateway: Costs,
    pub nginx: Costs,
    /// The gateway's, in MB.
    pub peak_memory: f64,
}

/// Microseconds of CPU time for each answer, over a row's rounds.
pub struct Costs {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Costs {
    fn of(mut rounds: Vec<f64>) -> Self {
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
    let folder = scratch.path();
    let (_backend, backend) = backend::http::start(plan.cores, folder).await?;

    let (process, address) = nginx::start(&plan.nginx, backend, plan.cores, folder).await?;
    let nginx_row = match row.yardstick {
        Yardstick::SameWork => row,
        Yardstick::SmallCall => &SMALL_CALL,
    };
    let nginx = Contender {
        process,
        load: Load {
            row: nginx_row,
            proxy: Proxy::Nginx,
            address,
        },
    };

    let setup = (row.setup)(folder)?;
    let (process, address) = trunkline::start(
        &plan.gateway,
        row,
        setup.settings,
        backend,
        plan.cores,
        folder,
    )
    .await?;
    let proxy = Proxy::Gateway {
        bearer_token: setup.bearer_token,
    };
    let gateway = Contender {
        process,
        load: Load {
            row,
            proxy,
            address,
        },
    };

    nginx.turn(WARM_UP).await?;
    gateway.turn(WARM_UP).await?;
    let (mut nginx_costs, mut gateway_costs) = (Vec::new(), Vec::new());
    for _ in 0..plan.rounds {
        nginx_costs.push(nginx.turn(plan.round_time).await?);
        gateway_costs.push(gateway.turn(plan.round_time).await?);
    }
    Ok(Figures {
        gateway: Costs::of(gateway_costs),
        nginx: Costs::of(nginx_costs),
        peak_memory: meter::peak_memory(gateway.process.id())?,
    })
}

struct Contender<'a> {
    process: Process,
    load: Load<'a>,
}

impl Contender<'_> {
    /// Returns microseconds of CPU time for each answer.
    async fn turn(&self, time: Duration) -> Result<f64> {
        let outcome = tokio::time::timeout(time + PATIENCE, self.cost(time)).await;
        let outcome = outcome.unwrap_or_else(|_| Err("a request got no answer".into()));
        outcome.map_err(|error| self.process.blame(&error.to_string()).into())
    }

    async fn cost(&self, time: Duration) -> Result<f64> {
        let mut clients = self.load.connect().await?;
        let before = CpuTime::of(self.process.id())?;
        let answers = clients.run_until(Instant::now() + time).await?;
        let spent = CpuTime::of(self.process.id())?.since(&before);
        Ok(spent.as_secs_f64() * 1e6 / answers as f64)
    }
}
