//! Calls at two gateways that take turns, and differ in their number of tools or of cores.

use serde_json::{Value, json};

use super::{Findings, MANY_SERVERS, Stage, Target, scratch};
use crate::check::{Checker, Expected};
use crate::era::Era;
use crate::load::{Connection, Proxy};
use crate::measure::{Contender, Plan, Usage, alternate};
use crate::rows::{Row, SMALL_CALL, conditions};
use crate::{Result, trunkline};

/// Enough that the gateway works some twenty times as long on a call as its client and its server.
const CONDITIONS: usize = 500;

pub(super) async fn run(plan: &Plan, findings: &mut Findings) -> Result<()> {
    let (few, one, both) = (SMALL_CALL.servers, plan.cores, plan.cores.both());
    let gateways = [(few, one), (MANY_SERVERS, one), (few, both)];
    let [usual, with_many_tools, on_both] = take_turns(plan, json!({}), gateways).await?;
    let cost = |of: &Usage| of.costs.median / usual.costs.median;
    let what = "CPU of a small call with 10,000 tools, against 100";
    findings.add(what, cost(&with_many_tools), "×", Target::AtMost(1.1));
    let what = "CPU of a small call on two cores, against one";
    findings.add(what, cost(&on_both), "×", Target::None);

    let [on_one, on_both] =
        take_turns(plan, conditions(CONDITIONS), [(few, one), (few, both)]).await?;
    let what = "calls a second under 500 conditions on two cores, against one";
    findings.add(what, on_both.rate / on_one.rate, "×", Target::AtLeast(1.5));
    Ok(())
}

/// Each gateway has its number of servers and its cores. The calls go to the first two servers.
async fn take_turns<const N: usize>(
    plan: &Plan,
    settings: Value,
    gateways: [(usize, crate::process::Cores); N],
) -> Result<[Usage; N]> {
    let stage = Stage::new(plan).await?;
    let (mut contenders, mut folders) = (Vec::new(), Vec::new());
    for (servers, cores) in gateways {
        let (row, folder) = (
            Row {
                servers,
                ..SMALL_CALL
            },
            scratch()?,
        );
        let (program, settings) = (&plan.gateway, settings.clone());
        let started =
            trunkline::start(program, &row, settings, stage.backend, cores, folder.path());
        let (started, proxy) = (started.await?, Proxy::Gateway { bearer_token: None });
        let tools = Connection::open(started.1, "/mcp")
            .await?
            .list_tools()
            .await?;
        Checker::new(Expected::MergedTools(servers), Era::Modern, String::new())
            .check(1, false, &tools)?;
        contenders.push(Contender::warm(started, &SMALL_CALL, proxy).await?);
        folders.push(folder);
    }
    alternate(contenders.iter_mut().collect(), plan).await?;
    let usages = contenders.into_iter().map(Contender::usage);
    let usages: Vec<_> = usages.collect::<Result<_>>()?;
    usages.try_into().map_err(|_| "a gateway is missing".into())
}
