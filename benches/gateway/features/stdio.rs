//! `trunkline stdio`, with a legacy client on its pipes.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use super::calls::{settings, wordy_servers};
use super::commands::servers;
use super::scene::{Job, Scene, one_at_a_time};
use crate::Result;
use crate::check::{Checker, Expected, Template};
use crate::era::Era;
use crate::load::{self, INITIALIZED};
use crate::process::Process;
use crate::trunkline::{self, CONFIGURATION};
use crate::work::Work;

struct Pipes {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
}

impl Pipes {
    /// Starts the command and shakes hands.
    async fn start(scene: &Scene, source: [&str; 2]) -> Result<(Process, Self)> {
        let (arguments, core) = (["stdio", source[0], source[1]], scene.cores.proxy);
        let mut process = Process::start_adapted(
            "stdio",
            core,
            &scene.program,
            &arguments,
            scene.folder(),
            |command| {
                command.stdin(Stdio::piped()).stdout(Stdio::piped());
            },
        )?;
        let (input, output) = process.take_pipes().ok_or("no pipes")?;
        let mut pipes = Self {
            input: ChildStdin::from_std(input)?,
            output: BufReader::with_capacity(64 << 10, ChildStdout::from_std(output)?),
            line: Vec::new(),
        };
        pipes.ask(load::initialize(json!({})).as_bytes()).await?;
        pipes.send(INITIALIZED.as_bytes()).await?;
        Ok((process, pipes))
    }

    async fn send(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.input.write_all(&[message, b"\n"].concat()).await?)
    }

    /// The next line that is no notification.
    async fn ask(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.send(request).await?;
        loop {
            self.line.clear();
            self.output.read_until(b'\n', &mut self.line).await?;
            if !self.line.starts_with(br#"{"jsonrpc":"2.0","method""#) {
                return Ok(&self.line);
            }
        }
    }
}

pub async fn calling(scene: &mut Scene) -> Result<Job> {
    let servers = wordy_servers(scene);
    trunkline::configure(settings(scene, &servers, json!({})), scene.folder())?;
    calls(scene, ["-c", CONFIGURATION], &servers[0]).await
}

pub async fn bridging(scene: &mut Scene) -> Result<Job> {
    let servers = wordy_servers(scene);
    let address = scene.serve(settings(scene, &servers, json!({}))).await?;
    scene.others.append(&mut scene.metered);
    calls(
        scene,
        ["--url", &format!("http://{address}/mcp")],
        &servers[0],
    )
    .await
}

async fn calls(scene: &mut Scene, source: [&str; 2], server: &str) -> Result<Job> {
    let (process, mut pipes) = Pipes::start(scene, source).await?;
    scene.metered.push(process);
    let (work, mut id) = (Work::SmallCall, load::first_id(0)?);
    let request = load::request(work, Era::Legacy, &format!("{server}__small"), id);
    let mut request = Template::new(request.into_bytes(), id);
    let mut checker = Checker::new(Expected::Result(work), Era::Legacy, server.to_owned());
    one_at_a_time(async move |_| {
        id += 1;
        checker.check(id, false, pipes.ask(request.with_id(id)).await?)
    })
}

/// Every start but the first finds the listings of the one before in its data folder.
pub async fn starting(scene: &mut Scene) -> Result<Job> {
    let (count, id) = (20 * scene.times, load::first_id(0)?);
    trunkline::configure(servers(scene, count), scene.folder())?;
    let request = load::request(Work::ListTools, Era::Legacy, "", id);
    let mut checker = Checker::new(Expected::MergedTools(count), Era::Legacy, String::new());
    one_at_a_time(async move |scene| {
        let (mut process, mut pipes) = Pipes::start(scene, ["-c", CONFIGURATION]).await?;
        checker.check(id, false, pipes.ask(request.as_bytes()).await?)?;
        drop(pipes.input);
        process.wait_for_success().await
    })
}
