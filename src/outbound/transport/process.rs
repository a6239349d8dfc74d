//! A child in a process group of its own, which ends with all that it started.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

/// How long a process has to leave once its input is closed. Timers keep many from ever doing so.
const AFTER_EOF: Duration = Duration::from_millis(500);
const AFTER_TERM: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

pub struct Process {
    child: Child,
    /// `None` once the group is known to be gone, after which its id may be someone else's.
    group: Option<Pid>,
}

impl Process {
    pub fn spawn(
        mut command: Command,
    ) -> io::Result<(Process, ChildStdin, ChildStdout, ChildStderr)> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        #[cfg(target_os = "linux")]
        die_with_gateway(&mut command);
        let mut child = command.spawn()?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let process = Process { child, group };
        match pipes {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((process, stdin, stdout, stderr)),
            _ => Err(io::Error::other("its pipes could not be opened")),
        }
    }

    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Ends the whole group, gently at first. The caller has closed the child's input.
    pub async fn end(mut self) {
        let _ = timeout(AFTER_EOF, self.child.wait()).await;
        let Some(group) = self.group else {
            return;
        };
        let _ = kill_process_group(group, Signal::TERM);
        let all_gone = async {
            let _ = self.child.wait().await;
            while test_kill_process_group(group).is_ok() {
                sleep(POLL).await;
            }
        };
        if timeout(AFTER_TERM, all_gone).await.is_err() {
            let _ = kill_process_group(group, Signal::KILL);
            let _ = timeout(AFTER_TERM, self.child.wait()).await;
        }
        self.group = None;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.group
            .map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// Has the kernel kill the child if the gateway is killed. The signal follows the spawning
/// thread, so only the runtime's workers, which last as long as the gateway, may spawn.
#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "the signal can only be asked for between fork and exec"
)]
fn die_with_gateway(command: &mut Command) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal};
    let gateway = getpid();
    let ask = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The gateway may have died before that took effect.
        if getppid() == Some(gateway) {
            Ok(())
        } else {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(ask) };
}
