//! Starting a child process, and ending it together with all that it started.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use crate::packages::InstalledPackage;
use crate::sandbox::RunningSandbox;

pub type Pipes = (ChildStdin, ChildStdout, ChildStderr);

/// How long a process has to exit once its input is closed. Many never do, because they have timers
/// running.
const AFTER_EOF: Duration = Duration::from_millis(500);
const AFTER_TERM: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

/// A running child. Dropping it kills its process groups.
pub struct ChildProcess {
    child: Child,
    /// Its own process group, and those that its descendants have made. Emptied once they are gone,
    /// since their ids may then be reused.
    groups: Vec<Pid>,
    /// Set if the child is a sandbox's supervisor, which ends its descendants itself.
    sandbox: Option<RunningSandbox>,
    /// The installed copy that it runs, which is kept until it ends.
    pub package: Option<Arc<InstalledPackage>>,
}

/// The signal that kills a child. A supervisor must live to kill its descendants.
fn kill_signal(sandbox: Option<&RunningSandbox>) -> Signal {
    sandbox.map_or(Signal::KILL, |_| Signal::HUP)
}

impl ChildProcess {
    /// Starts a process in a process group of its own, with its three standard streams piped.
    pub fn spawn(
        command: std::process::Command,
        sandbox: Option<RunningSandbox>,
    ) -> io::Result<(ChildProcess, Pipes)> {
        let mut command = Command::from(command);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        #[cfg(target_os = "linux")]
        tie_to_gateway(&mut command, kill_signal(sandbox.as_ref()));
        let mut child = command.spawn()?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let process = ChildProcess {
            child,
            groups: group.into_iter().collect(),
            sandbox,
            package: None,
        };
        match pipes {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((process, (stdin, stdout, stderr))),
            _ => Err(io::Error::other("its pipes could not be opened")),
        }
    }

    pub fn sandbox(&self) -> Option<&RunningSandbox> {
        self.sandbox.as_ref()
    }

    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Ends the child and its descendants: by closing its input, then by SIGTERM, then by SIGKILL.
    pub async fn terminate(mut self, input: ChildStdin) {
        // Descendants are found while the child still lives, since orphans cannot be traced to it.
        if let Some(child) = self.child.id().filter(|_| self.sandbox.is_none()) {
            self.groups.extend(
                tokio::task::spawn_blocking(move || groups_below(child))
                    .await
                    .unwrap_or_default(),
            );
        }
        drop(input);
        let _ = timeout(AFTER_EOF, self.child.wait()).await;
        self.signal(Signal::TERM);
        let all_gone = async {
            let _ = self.child.wait().await;
            while self
                .groups
                .iter()
                .any(|group| test_kill_process_group(*group).is_ok())
            {
                sleep(POLL).await;
            }
        };
        if timeout(AFTER_TERM, all_gone).await.is_err() {
            self.signal(kill_signal(self.sandbox()));
            let _ = timeout(AFTER_TERM, self.child.wait()).await;
        }
        self.groups.clear();
    }

    fn signal(&mut self, signal: Signal) {
        self.groups
            .retain(|group| kill_process_group(*group, signal).is_ok());
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.signal(kill_signal(self.sandbox()));
    }
}

/// Drops the capabilities with which root could read the gateway's memory, and has the kernel kill
/// the child if the gateway is killed. That signal follows the spawning thread, so only the
/// runtime's workers, which last as long as the gateway, may spawn.
#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "these can only be asked for between fork and exec"
)]
fn tie_to_gateway(command: &mut Command, kill: Signal) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal};
    use rustix::thread::{CapabilitySet as Capability, remove_capability_from_bounding_set};
    let gateway = getpid();
    let before_exec = move || {
        for capability in [
            Capability::SYS_PTRACE,
            Capability::PERFMON,
            Capability::SYS_ADMIN,
            Capability::SYS_RAWIO,
            Capability::SYS_MODULE,
            Capability::BPF,
        ] {
            // Only a privileged process may drop these, and no other has them.
            let _ = remove_capability_from_bounding_set(capability);
        }
        set_parent_process_death_signal(Some(kill))?;
        // The gateway may have died before that took effect.
        if getppid() == Some(gateway) {
            Ok(())
        } else {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    };
    // SAFETY: the closure only makes system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(before_exec) };
}

/// The groups that descendants of `root` lead, as a detached browser does. Empty without `/proc`.
fn groups_below(root: u32) -> Vec<Pid> {
    let read = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut after_name = stat
            .rsplit_once(") ")?
            .1
            .split(' ')
            .skip(1)
            .map(|field| field.parse::<u32>().ok());
        Some((
            entry.file_name().to_str()?.parse::<u32>().ok()?,
            after_name.next()??,
            after_name.next()??,
        ))
    };
    let mut others: Vec<_> = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(read)
        .collect();
    let (mut parents, mut groups) = (vec![root], Vec::new());
    while let Some(ancestor) = parents.pop() {
        for (process, _, group) in others.extract_if(.., |(_, parent, _)| *parent == ancestor) {
            parents.push(process);
            groups.extend(
                i32::try_from(group)
                    .ok()
                    .filter(|_| group == process)
                    .and_then(Pid::from_raw),
            );
        }
    }
    groups
}
