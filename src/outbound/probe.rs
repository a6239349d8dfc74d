//! A recorded connection to a server, made step by step for `doctor`. It connects as an instance
//! does, but publishes and stores nothing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humantime::format_duration;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::context::{InstanceContext, ServerContext};
use super::decode;
use super::error::{UpstreamError, UpstreamErrorKind};
use super::instance::startup_timed_out;
use super::listing::{FetchedList, fetch_list, fetch_pages};
use super::rpc::Dialer;
use super::session::{ServerLink, handshake};
use super::transport::{Recording, Tap, TapEvent, TransportHandle};
use crate::catalog::{ListKind, ServerDescription};
use crate::protocol::Revision;

/// How long the optional steps may take: the other lists after the tools, and opening a stream.
pub const OPTIONAL_STEP_TIMEOUT: Duration = Duration::from_secs(5);

/// One attempt to connect to a server, with a record of all traffic.
pub struct Probe {
    instance: Arc<InstanceContext>,
    dialer: Dialer,
    tap: Arc<Tap>,
    started: Instant,
}

/// A probe after its handshake. Dropping it ends the process or session.
pub struct ProbeSession {
    link: Arc<ServerLink>,
    /// What the handshake left of `startupTimeout`.
    time_limit: Duration,
}

impl Probe {
    pub fn new(mut server: ServerContext) -> Probe {
        let tap = Arc::new(Tap::start());
        server.tap = Some(tap.clone());
        Probe {
            instance: InstanceContext::new(Arc::new(server)),
            dialer: Dialer::default(),
            tap,
            started: Instant::now(),
        }
    }

    pub fn server(&self) -> &ServerContext {
        &self.instance.server
    }

    /// Connects and performs the handshake, within `startupTimeout`.
    pub async fn handshake(&self) -> Result<ProbeSession, UpstreamError> {
        let time_limit = self.server().config.startup_timeout;
        let timed_out = |_| startup_timed_out(time_limit).with_kind(UpstreamErrorKind::TimedOut);
        let established = timeout(time_limit, handshake(&self.dialer, &self.instance)).await;
        Ok(ProbeSession {
            link: ServerLink::new(established.map_err(timed_out)??),
            time_limit: time_limit.saturating_sub(self.started.elapsed()),
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn recording(&self) -> Recording {
        self.tap.so_far()
    }

    /// Splits an error into its cause without the stderr that it quotes, and the kept lines of
    /// stderr.
    pub fn split_stderr<'a>(&self, error: &'a UpstreamError) -> (&'a str, Vec<String>) {
        let cause = error.cause.strip_suffix(&self.instance.stderr_clause());
        let lines = self.instance.stderr.lock().lines(self.server().mask());
        (cause.unwrap_or(&error.cause), lines)
    }

    /// What the sandbox has denied the process.
    pub fn denials(&self) -> Vec<String> {
        self.instance.stderr.lock().denials(self.server().mask())
    }

    /// The lines on a process's stdout that are not messages, or have something in front of one.
    pub fn stray_output(&self) -> Vec<String> {
        let stray = |(_, event)| {
            let TapEvent::Received(line) = event else {
                return None;
            };
            let text = line.trim_ascii();
            let frame = decode::in_memory(&line).err()?;
            let is_json = text.starts_with(b"{") || text.starts_with(b"[{");
            let is_stray = !(text.is_empty() || is_json && frame.was_meant_as_answer(false));
            is_stray.then(|| self.server().masked_excerpt(&String::from_utf8_lossy(text)))
        };
        if !self.server().is_process() {
            return Vec::new();
        }
        let events = self.recording().events;
        events.into_iter().filter_map(stray).collect()
    }
}

impl ProbeSession {
    pub fn revision(&self) -> Revision {
        self.link.connection.revision()
    }

    pub fn description(&self) -> &ServerDescription {
        &self.link.description
    }

    /// The transport's name, as an entry's `type` spells it.
    pub fn transport(&self) -> &'static str {
        match &self.link.connection.transport {
            TransportHandle::Http(_) => "http",
            TransportHandle::Sse(_) => "sse",
            TransportHandle::Queue(_) if self.link.connection.server().is_process() => "stdio",
            TransportHandle::Queue(_) => "ws",
        }
    }

    /// All lists at once, as the gateway asks for them, each with the time that it took.
    pub async fn lists(&self) -> Vec<(ListKind, Duration, Result<FetchedList, UpstreamError>)> {
        let (asked, has_tools) = (Instant::now(), &CancellationToken::new());
        let one = |list| async move {
            let late = async {
                has_tools.cancelled().await;
                sleep(OPTIONAL_STEP_TIMEOUT).await;
            };
            let fetched = tokio::select! {
                fetched = timeout(self.time_limit, fetch_list(&self.link, list)) => fetched.ok(),
                () = late => None,
            };
            if list == ListKind::Tools {
                has_tools.cancel();
            }
            let took = asked.elapsed();
            let fetched = fetched.unwrap_or_else(|| Err(unfinished(list, took)));
            (list, took, fetched)
        };
        join_all(ListKind::ALL.map(one)).await
    }

    /// Asks for the tools of a server that has not declared any, which the gateway would not do.
    pub async fn undeclared_tools(&self) -> Option<FetchedList> {
        let fetching = fetch_pages(&self.link, ListKind::Tools);
        timeout(OPTIONAL_STEP_TIMEOUT, fetching).await.ok()?.ok()
    }

    /// Whether the HTTP stream for notifications was asked for, and neither opens nor is refused.
    pub async fn is_stream_stuck(&self) -> bool {
        let opening = timeout(OPTIONAL_STEP_TIMEOUT, self.link.is_listening.cancelled());
        self.link.connection.transport.http().is_some() && opening.await.is_err()
    }
}

fn unfinished(list: ListKind, waited: Duration) -> UpstreamError {
    let waited = format_duration(Duration::from_secs(waited.as_secs_f64().round() as u64));
    let method = list.method().as_str();
    UpstreamError::maybe_ran(format!("its `{method}` did not finish within {waited}"))
        .with_kind(UpstreamErrorKind::TimedOut)
}
