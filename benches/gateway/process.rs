//! Child processes: pinned to a core, logged to a file, and ended when dropped.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Result, meter};

const TIME_TO_START: Duration = Duration::from_secs(20);
const TIME_TO_STOP: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Cores {
    /// For the proxies, which take turns.
    pub proxy: u32,
    /// For the load generator and the backends.
    pub load: u32,
    /// Whether the gateway may use the load's core as well.
    has_both: bool,
}

impl Cores {
    /// Takes the first and the last core allowed, and moves this process to the load's.
    pub fn claim() -> Result<Self> {
        let pid = std::process::id();
        let [load, .., proxy] = meter::allowed_cores(pid)?[..] else {
            return Err("the benchmark needs two cores".into());
        };
        let output = Command::new("taskset")
            .args(["-a", "-p", "-c", &load.to_string(), &pid.to_string()])
            .output()
            .map_err(|error| format!("cannot run taskset (Debian: util-linux): {error}"))?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        Ok(Self {
            proxy,
            load,
            has_both: false,
        })
    }

    pub fn both(self) -> Self {
        Self {
            has_both: true,
            ..self
        }
    }

    /// As taskset reads them.
    pub fn of_gateway(self) -> String {
        match self.has_both {
            true => format!("{},{}", self.load, self.proxy),
            false => self.proxy.to_string(),
        }
    }
}

/// For a program whose address must be known before it starts.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

pub struct Process {
    name: &'static str,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs `program` in `folder`, with an environment that cannot change how it behaves.
    pub fn start(
        name: &'static str,
        cores: impl ToString,
        program: &Path,
        arguments: &[&str],
        folder: &Path,
    ) -> Result<Self> {
        Self::start_adapted(name, cores, program, arguments, folder, |_| {})
    }

    /// `adapt` has the last word on the command.
    pub fn start_adapted(
        name: &'static str,
        cores: impl ToString,
        program: &Path,
        arguments: &[&str],
        folder: &Path,
        adapt: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        // taskset becomes the program, so the child's id is the one to meter.
        let mut command = Command::new("taskset");
        command
            .args(["-c", &cores.to_string()])
            .arg(program)
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?);
        adapt(&mut command);
        let child = command.spawn()?;
        Ok(Self { name, child, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits until `ready`, which is given the log so far, finds what it looks for.
    pub async fn wait_until<T>(&mut self, ready: impl Fn(&str) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + TIME_TO_START;
        while Instant::now() < deadline {
            if let Some(status) = self.child.try_wait()? {
                return Err(self.blame(&format!("ended at start-up ({status})")).into());
            }
            if let Some(found) = ready(&self.read_log()) {
                return Ok(found);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Err(self
            .blame(&format!("not listening after {TIME_TO_START:?}"))
            .into())
    }

    pub async fn wait_until_listening(&mut self, address: SocketAddr) -> Result<()> {
        self.wait_until(|_| TcpStream::connect(address).ok().map(drop))
            .await
    }

    pub async fn wait_for_success(&mut self) -> Result<()> {
        loop {
            match self.child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(self.blame(&format!("ended ({status})")).into()),
                None => tokio::time::sleep(POLL_INTERVAL / 10).await,
            }
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn take_pipes(&mut self) -> Option<(ChildStdin, ChildStdout)> {
        self.child.stdin.take().zip(self.child.stdout.take())
    }

    /// An error message with the end of the log, which is about to be removed.
    pub fn blame(&self, fault: &str) -> String {
        let log = self.read_log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(20)..].join("\n");
        format!("{}: {fault}\nThe end of its log:\n{tail}", self.name)
    }

    fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Asked first, so that the gateway ends its own children.
        if self.is_running() {
            let _ = self.signal(Signal::TERM);
        }
        let deadline = Instant::now() + TIME_TO_STOP;
        while self.is_running() && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
