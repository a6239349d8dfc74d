//! The memory of many users' open streams, and how soon a server's new tool is announced on all.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Findings, Stage, Target, milliseconds};
use crate::backend::growing;
use crate::era::Era;
use crate::load::{Connection, envelope};
use crate::measure::{Costs, Plan};
use crate::{Result, backend, meter, trunkline};

const USERS: usize = 10_000;
const OPENED_AT_ONCE: usize = 64;
/// Longer than the gateway waits between two readings of a server's lists.
const BETWEEN_CHANGES: Duration = Duration::from_millis(200);
const CHANGED: &str = "notifications/tools/list_changed";

pub(super) async fn run(plan: &Plan, findings: &mut Findings) -> Result<()> {
    let stage = Stage::new(plan).await?;
    let mut server = backend::http::entry(stage.backend, Era::Legacy, growing::SERVER);
    server["isolation"] = json!("shared");
    let keys = (0..USERS).map(|user| json!({ "user": format!("u{user}"), "key": key(user) }));
    let settings = json!({
        "mcpServers": { growing::SERVER: server },
        "auth": { "keys": Value::from_iter(keys) },
    });
    let (cores, folder) = (plan.cores.both(), stage.folder.path());
    let (process, address) = trunkline::start_with(&plan.gateway, settings, cores, folder).await?;
    let mut changer = connect(address, 0).await?;
    // It waits for the server, whose first listing would be a change too.
    changer.list_tools().await?;
    let before = meter::resident_memory(process.id())?;

    let opening = stream::iter(0..USERS).map(|user| Listener::open(address, user));
    let mut listeners: Vec<_> = opening
        .buffer_unordered(OPENED_AT_ONCE)
        .try_collect()
        .await?;
    let mut times = Vec::new();
    for change in 1..=usize::from(plan.rounds) {
        sleep(BETWEEN_CHANGES).await;
        let hearing: JoinSet<_> = listeners.drain(..).map(Listener::hear_change).collect();
        sleep(BETWEEN_CHANGES).await;
        let started = Instant::now();
        let tool = format!("{}__small", growing::SERVER);
        changer.call(&tool, json!({ "tag": "1" })).await?;
        for heard in hearing.join_all().await {
            let (listener, time) = heard?;
            time.checked_duration_since(started)
                .ok_or("a change was announced before it was made")?;
            listeners.push(listener);
        }
        times.push(milliseconds(started.elapsed()));
        let added = format!("{}__{}", growing::SERVER, growing::tool_name(change));
        if !str::from_utf8(&changer.list_tools().await?)?.contains(&added) {
            return Err(format!("{added} was announced, but is not listed").into());
        }
    }

    let peak = meter::peak_memory(process.id())?;
    let each = (meter::resident_memory(process.id())? - before) * 1e3 / USERS as f64;
    findings.add(
        "peak memory with 10,000 open streams",
        peak,
        "MB",
        Target::AtMost(300.0),
    );
    findings.add("the same: added by each", each, "KB", Target::None);
    let slowest = Costs::of(times).most;
    findings.add(
        "the same: a list change reaches all",
        slowest,
        "ms",
        Target::AtMost(1000.0),
    );
    Ok(())
}

fn key(user: usize) -> String {
    format!("{user:016}")
}

async fn connect(address: SocketAddr, user: usize) -> Result<Connection> {
    let mut connection = Connection::open(address, "/mcp").await?;
    connection.bear(&key(user))?;
    Ok(connection)
}

/// One user's long stream, on a connection of its own.
struct Listener {
    _connection: Connection,
    body: Incoming,
    unread: String,
}

impl Listener {
    /// Users take turns between the eras.
    async fn open(address: SocketAddr, user: usize) -> Result<Self> {
        let mut connection = connect(address, user).await?;
        let is_legacy = user.is_multiple_of(2);
        let response = if is_legacy {
            connection.initialize().await?;
            connection.send(Method::GET, "".into()).await?
        } else {
            let (method, filter) = (
                "subscriptions/listen",
                r#""notifications":{"toolsListChanged":true}"#,
            );
            connection.announce(method, None)?;
            let request = envelope(method, filter.into(), Era::Modern, 1);
            connection.send(Method::POST, request.into()).await?
        };
        if response.status() != StatusCode::OK {
            return Err(format!("a stream was refused with HTTP {}", response.status()).into());
        }
        let mut listener = Self {
            _connection: connection,
            body: response.into_body(),
            unread: String::new(),
        };
        if !is_legacy {
            listener
                .expect("notifications/subscriptions/acknowledged")
                .await?;
        }
        Ok(listener)
    }

    async fn hear_change(mut self) -> std::result::Result<(Self, Instant), String> {
        self.expect(CHANGED)
            .await
            .map_err(|error| error.to_string())?;
        Ok((self, Instant::now()))
    }

    /// The next message must be this notification.
    async fn expect(&mut self, method: &str) -> Result<()> {
        loop {
            while let Some(end) = self.unread.find('\n') {
                let line: String = self.unread.drain(..=end).collect();
                let Some(data) = line.strip_prefix("data:") else {
                    continue;
                };
                return match serde_json::from_str::<Value>(data)?["method"] == method {
                    true => Ok(()),
                    false => Err(format!("expected {method}, and got {data}").into()),
                };
            }
            let frame = self.body.frame().await.ok_or("a stream has ended")??;
            self.unread += str::from_utf8(&frame.into_data().unwrap_or_default())?;
        }
    }
}
