//! The memory of legacy sessions that have made one call and then stay idle.

use std::net::SocketAddr;

use futures_util::future::try_join_all;
use serde_json::json;

use super::{Findings, Stage, Target};
use crate::load::{Load, Proxy};
use crate::measure::Plan;
use crate::rows::SMALL_CALL;
use crate::{Result, meter, trunkline};

const SESSIONS: usize = 100_000;
/// One more comes first, so that the connections' buffers are not counted.
const BATCH: usize = 5_000;

pub(super) async fn run(plan: &Plan, findings: &mut Findings) -> Result<()> {
    let stage = Stage::new(plan).await?;
    let (cores, folder) = (plan.cores.both(), stage.folder.path());
    let (process, address) = trunkline::start(
        &plan.gateway,
        &SMALL_CALL,
        json!({}),
        stage.backend,
        cores,
        folder,
    )
    .await?;
    let mut oldest = load(address).connect().await?;
    open(address, BATCH).await?;
    // From the lowest reading, so that memory which is given back after the start hides nothing.
    let mut lowest = f64::MAX;
    for _ in 0..SESSIONS / BATCH {
        lowest = lowest.min(meter::resident_memory(process.id())?);
        open(address, BATCH).await?;
    }
    let growth = meter::resident_memory(process.id())? - lowest;
    // Forgetting sessions would be cheap too.
    oldest.run_until(std::time::Instant::now()).await?;
    let what = "memory added by 100,000 idle legacy sessions";
    findings.add(what, growth, "MB", Target::AtMost(5.0));
    Ok(())
}

fn load(address: SocketAddr) -> Load<'static> {
    Load {
        row: &SMALL_CALL,
        proxy: Proxy::Gateway { bearer_token: None },
        address,
    }
}

async fn open(address: SocketAddr, sessions: usize) -> Result<()> {
    let mut clients = load(address).connect().await?;
    let each = sessions.div_ceil(SMALL_CALL.connections);
    let runs = clients.0.iter_mut().map(async |client| {
        for _ in 0..each {
            client.ask_in_new_session().await?;
        }
        Result::Ok(())
    });
    try_join_all(runs).await.map(drop)
}
