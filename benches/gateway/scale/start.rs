//! The time from exec until the gateway answers, until it is ready, and until it has listed every tool.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Findings, MANY_SERVERS, Stage, Target, milliseconds, scratch};
use crate::backend::http::tls;
use crate::check::{Checker, Expected};
use crate::era::Era;
use crate::load::Connection;
use crate::measure::{Costs, Plan};
use crate::meter::CpuTime;
use crate::process::{Process, free_address};
use crate::{Result, backend, trunkline, work};

const READY: Target = Target::AtMost(100.0);
const PAUSE: Duration = Duration::from_millis(1);
/// For the gateway to store what it has learned.
const REST: Duration = Duration::from_millis(500);

/// In milliseconds since exec.
struct Times {
    answers: f64,
    is_ready: f64,
    has_listed: f64,
    /// Spent until it is ready.
    cpu: f64,
}

pub(super) async fn run(plan: &Plan, findings: &mut Findings) -> Result<()> {
    let stage = Stage::new(plan).await?;
    let plain = servers(|era, name| backend::http::entry(stage.backend, era, name));
    tls::certify(stage.folder.path())?;
    let (_secure_backend, address) = tls::start(plan.cores, stage.folder.path()).await?;
    let secure = servers(|era, name| {
        let mut entry = tls::entry(address, era, name);
        entry["caFile"] = json!(stage.folder.path().join(tls::CERTIFICATE));
        entry
    });
    let (mut first, mut again, mut over_tls) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..plan.rounds {
        let folder = scratch()?;
        first.push(start(plan, plain.clone(), folder.path()).await?);
        again.push(start(plan, plain.clone(), folder.path()).await?);
        over_tls.push(start(plan, secure.clone(), scratch()?.path()).await?);
    }
    let mut add = |what, rounds: &[Times], time: fn(&Times) -> f64, target| {
        let median = Costs::of(rounds.iter().map(time).collect()).median;
        findings.add(what, median, "ms", target);
    };
    add(
        "first start with 200 HTTP servers: listening",
        &first,
        |of| of.answers,
        Target::None,
    );
    add("the same: ready", &first, |of| of.is_ready, READY);
    add(
        "the same: CPU until then",
        &first,
        |of| of.cpu,
        Target::None,
    );
    add(
        "the same: a client has all 10,000 tools",
        &first,
        |of| of.has_listed,
        Target::None,
    );
    add(
        "a later start: listening",
        &again,
        |of| of.answers,
        Target::None,
    );
    add("the same: ready", &again, |of| of.is_ready, READY);
    add(
        "first start with 200 HTTPS servers: ready",
        &over_tls,
        |of| of.is_ready,
        Target::None,
    );
    Ok(())
}

/// Half of them are of each era.
fn servers(entry: impl Fn(Era, &str) -> Value) -> Value {
    let eras = [Era::Legacy, Era::Modern].into_iter().cycle();
    let named = (0..MANY_SERVERS).map(work::server_name).zip(eras);
    let entries = named.map(|(name, era)| (name.clone(), entry(era, &name)));
    json!({ "mcpServers": Value::from_iter(entries) })
}

async fn start(plan: &Plan, mut settings: Value, folder: &Path) -> Result<Times> {
    let (main, admin) = (free_address()?, free_address()?);
    settings["listen"] = json!(main);
    settings["admin"]["listen"] = json!(admin);
    trunkline::configure(settings, folder)?;
    let started = Instant::now();
    let mut process = trunkline::launch(&plan.gateway, plan.cores.both(), folder)?;
    let times = follow(&mut process, started, main, admin).await;
    sleep(REST).await;
    times.map_err(|error| process.blame(&error.to_string()).into())
}

async fn follow(
    process: &mut Process,
    started: Instant,
    main: SocketAddr,
    admin: SocketAddr,
) -> Result<Times> {
    let mut probe = loop {
        match Connection::open(admin, "/readyz").await {
            Ok(connection) => break connection,
            Err(error) if !process.is_running() => return Err(error),
            Err(_) => sleep(PAUSE).await,
        }
    };
    let mut is_up = is_ready(&mut probe).await?;
    let answers = milliseconds(started.elapsed());
    while !is_up {
        sleep(PAUSE).await;
        is_up = is_ready(&mut probe).await?;
    }
    let is_ready = milliseconds(started.elapsed());
    let cpu = milliseconds(CpuTime::of(process.id())?.since(&CpuTime::default()));

    let tools = Connection::open(main, "/mcp").await?.list_tools().await?;
    let has_listed = milliseconds(started.elapsed());
    let expected = Expected::MergedTools(MANY_SERVERS);
    Checker::new(expected, Era::Modern, String::new()).check(1, false, &tools)?;
    Ok(Times {
        answers,
        is_ready,
        has_listed,
        cpu,
    })
}

/// After some seconds the gateway calls itself ready with servers still pending, which does not count.
async fn is_ready(probe: &mut Connection) -> Result<bool> {
    let (head, body) = probe.send(Method::GET, "".into()).await?.into_parts();
    let readiness: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let servers = &readiness["servers"];
    if servers["pending"] == 0 && servers["connected"] != MANY_SERVERS {
        return Err(format!("not every server is connected: {readiness}").into());
    }
    Ok(head.status == StatusCode::OK && servers["pending"] == 0)
}
