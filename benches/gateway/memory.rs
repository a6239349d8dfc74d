//! The gateway's peak memory while it spills results of 100 MB, and how small calls fare meanwhile.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::era::Era;
use crate::load::Connection;
use crate::payload::HUGE_TEXT;
use crate::process::Cores;
use crate::report::{Table, verdict};
use crate::rows::Transport;
use crate::work::{GIANT, GIANT_REPEATS, server_name};
use crate::{Result, backend, meter, trunkline};

const SOURCES: [(&str, Transport, Era); 3] = [
    ("stdio", Transport::Stdio, Era::Legacy),
    ("JSON", Transport::Http, Era::Modern),
    ("SSE", Transport::Http, Era::Legacy),
];
/// How many results come at once, and the target in MB.
const CROWDS: [(usize, f64); 2] = [(1, 64.0), (10, 128.0)];
const BYSTANDER: &str = "bystander";
const TAG: &str = "1";
const PAUSE: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(300);

pub async fn run(gateway: &Path, cores: Cores) -> Result<Table> {
    let columns = [
        "From",
        "At once",
        "Peak RSS, MB",
        "Seconds",
        "Small calls",
        "Their p99, ms",
        "Target",
    ];
    let mut table = Table::new("memory", &columns);
    for (name, transport, era) in SOURCES {
        for (count, target) in CROWDS {
            let figures = timeout(PATIENCE, measure(gateway, cores, transport, era, count)).await?;
            let Figures {
                peak,
                took,
                mut latencies,
            } = figures.map_err(|error| format!("memory, {count} from {name}: {error}"))?;
            latencies.sort();
            let p99 = latencies.get(latencies.len() * 99 / 100);
            let p99 = p99.ok_or("no small call was answered")?;
            table.row(&[
                name.to_owned(),
                count.to_string(),
                format!("{peak:.1}"),
                format!("{:.2}", took.as_secs_f64()),
                latencies.len().to_string(),
                format!("{:.1}", p99.as_secs_f64() * 1e3),
                format!("{target} MB, {}", verdict(peak, target)),
            ]);
        }
    }
    Ok(table)
}

struct Figures {
    peak: f64,
    took: Duration,
    latencies: Vec<Duration>,
}

async fn measure(
    gateway: &Path,
    cores: Cores,
    transport: Transport,
    era: Era,
    count: usize,
) -> Result<Figures> {
    // The usual folder for temporary files is often memory.
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (_backend, backend) = backend::http::start(cores, scratch.path()).await?;
    let servers: Vec<_> = (0..count).map(server_name).collect();
    let mut settings = json!({ "output": { "quotaPerUser": "2GiB" } });
    settings["mcpServers"][BYSTANDER] = backend::stdio::entry(cores, Era::Modern, BYSTANDER)?;
    for server in &servers {
        settings["mcpServers"][server] = transport.entry(backend, cores, era, server)?;
    }
    let (process, address) =
        trunkline::start_with(gateway, settings, cores, scratch.path()).await?;
    let mut bystander = Connection::open(address, "/mcp").await?;
    for server in servers.iter().map(String::as_str).chain([BYSTANDER]) {
        small_call(&mut bystander, server).await?;
    }

    let (started, mut latencies) = (Instant::now(), Vec::new());
    let notices = tokio::select! {
        notices = try_join_all(servers.iter().map(|server| giant_call(address, server))) => notices?,
        Err(error) = keep_calling(bystander, &mut latencies) => return Err(error),
    };
    let (took, peak) = (started.elapsed(), meter::peak_memory(process.id())?);
    for (server, notice) in servers.iter().zip(&notices) {
        check_spill(address, server, notice).await?;
    }
    Ok(Figures {
        peak,
        took,
        latencies,
    })
}

async fn giant_call(address: SocketAddr, server: &str) -> Result<Value> {
    let mut connection = Connection::open(address, "/mcp").await?;
    connection
        .call(&format!("{server}__{GIANT}"), json!({ "tag": TAG }))
        .await
}

async fn keep_calling(mut connection: Connection, latencies: &mut Vec<Duration>) -> Result<()> {
    loop {
        let started = Instant::now();
        small_call(&mut connection, BYSTANDER).await?;
        latencies.push(started.elapsed());
        sleep(PAUSE).await;
    }
}

async fn small_call(connection: &mut Connection, server: &str) -> Result<()> {
    let result = connection
        .call(&format!("{server}__small"), json!({ "tag": TAG }))
        .await?;
    if result["content"][0]["text"] != format!("{server} {TAG} done") {
        return Err(format!("wrong answer: {result}").into());
    }
    Ok(())
}

/// The stored text must end where the server's did, and with the same words.
async fn check_spill(address: SocketAddr, server: &str, notice: &Value) -> Result<()> {
    let text: String = serde_json::from_str(&format!("\"{}\"", *HUGE_TEXT))?;
    let size = format!("{server} {TAG} ").len() + GIANT_REPEATS * text.len();
    let ending = &text[text.floor_char_boundary(text.len() - 200)..];
    let arguments = json!({ "uri": notice["content"][2]["uri"], "offset": size - ending.len() });
    let mut connection = Connection::open(address, "/mcp").await?;
    let page = connection.call("trunkline__read_output", arguments).await?;
    if page["content"] != json!([{ "type": "text", "text": ending }]) {
        return Err(format!("the spill does not end at byte {size}: {page}").into());
    }
    Ok(())
}
