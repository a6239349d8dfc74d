//! The process that starts a confined server and stays beside it.
//!
//! It adopts the server's orphans, so it knows the whole process tree. It decides the system calls
//! that a filter cannot, holds the tree to its limits, and kills it when the server or the gateway
//! ends. SIGTERM is passed on to the tree, and SIGHUP kills it. Its own messages go to the server's
//! stderr, where the gateway reads them.

mod limits;
mod listener;
mod ruleset;
mod sockets;
mod syscall_filter;
mod syscalls;
mod tree;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet};
use tokio::signal::unix::{SignalKind, signal};
use tower::BoxError;

use self::limits::DiskMeter;
use self::listener::Listener;
use self::syscall_filter::SyscallFilter;
use self::syscalls::SyscallRules;
use self::tree::ProcessTree;
use super::files::Grant;
use super::{CONFINEMENT_VARIABLE, Confinement, SUPERVISOR_NAME, VARIABLE_PREFIX};

/// How often memory and processes are measured.
const INTERVAL: Duration = Duration::from_millis(500);
/// The exit codes that shells use for a command that cannot be run, and for a signal's number.
const CANNOT_RUN: u8 = 126;
const SIGNALLED: u8 = 128;
const KILLED: u8 = SIGNALLED + 9;

/// How the gateway tells the supervisor's lines from the server's.
static NOTE_PREFIX: OnceLock<String> = OnceLock::new();

/// Runs the supervisor, and returns the server's exit code.
pub fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let code = (runtime.map_err(BoxError::from)).and_then(|runtime| runtime.block_on(supervise()));
    ExitCode::from(code.unwrap_or_else(|error| {
        note(format_args!("it could not be started confined: {error}"));
        CANNOT_RUN
    }))
}

/// Tells the gateway something about the server.
fn note(text: impl Display) {
    let prefix = NOTE_PREFIX.get().map_or("", String::as_str);
    let _ = io::stderr().write_all(format!("\n{prefix}{text}\n").as_bytes());
}

/// The path that leads to an open file, whatever has happened to its name.
fn path_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

async fn supervise() -> Result<u8, BoxError> {
    let confinement: Confinement = serde_json::from_str(&std::env::var(CONFINEMENT_VARIABLE)?)?;
    NOTE_PREFIX.get_or_init(|| confinement.note_prefix.clone());
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut child_ended = signal(SignalKind::child())?;
    // The gateway's death sends SIGHUP, unless it came before this.
    if std::os::unix::process::parent_id() != confinement.gateway {
        return Ok(KILLED);
    }
    thread::set_name(&std::ffi::CString::new(SUPERVISOR_NAME)?)?;
    process::set_child_subreaper(Some(process::getpid()))?;
    drop_capabilities()?;

    let _temp_dir = confinement.temp_dir.create()?;
    let mut tree = scopeguard::guard(ProcessTree::default(), |mut tree| tree.kill());
    // Otherwise each new process could add to folders that are already over their limit.
    let disk = DiskMeter::new(&confinement);
    if let Some(excess) = disk.excess() {
        note(format_args!(
            "the sandbox did not start it because {excess}"
        ));
        return Ok(CANNOT_RUN);
    }
    let grants = confinement.files.grants();
    let (server, listener) = spawn(&confinement, &grants)?;
    let rules = SyscallRules::new(listener, grants, confinement.network.clone());
    std::thread::Builder::new().spawn(|| rules.serve())?;
    let mut disk_full = disk.watch()?;

    let (mut measure, mut code) = (tokio::time::interval(INTERVAL), None);
    let mut is_terminating = false;
    let excess = loop {
        tokio::select! {
            _ = hangup.recv() => return Ok(KILLED),
            _ = terminate.recv() => {
                is_terminating = true;
                tree.signal(Signal::TERM);
            }
            _ = child_ended.recv() => {
                let is_empty = reap(server, &mut code);
                // After SIGTERM, descendants have until the gateway's SIGHUP to finish their work.
                if let Some(code) = code.filter(|_| is_empty || !is_terminating) {
                    return Ok(code);
                }
            }
            _ = measure.tick() => {
                if let Some(excess) = limits::excess(&mut tree, confinement.limits) {
                    break excess;
                }
            }
            excess = &mut disk_full => break excess?,
        }
    };
    note(format_args!("the sandbox stopped it because {excess}"));
    Ok(KILLED)
}

/// Collects the children that have ended, and keeps the server's exit code. Returns whether no
/// child is left.
fn reap(server: Pid, code: &mut Option<u8>) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((child, status))) if child == server => {
                let signalled = (status.terminating_signal()).map(|it| i32::from(SIGNALLED) + it);
                *code = Some(status.exit_status().or(signalled).unwrap_or(1) as u8);
            }
            Ok(Some(_)) => {}
            Ok(None) => return false,
            Err(_) => return true,
        }
    }
}

/// Gives up all of root's powers but that of reading and writing any file, which Landlock bounds. With `no_new_privs`,
/// no program gets them back.
fn drop_capabilities() -> io::Result<()> {
    let kept = CapabilitySet::DAC_OVERRIDE;
    for capability in (CapabilitySet::all() - kept).iter() {
        // Only a privileged process may drop these, and no other has them.
        let _ = thread::remove_capability_from_bounding_set(capability);
    }
    let mut sets = thread::capabilities(None)?;
    sets.permitted &= kept;
    sets.effective &= kept;
    sets.inheritable = CapabilitySet::empty();
    Ok(thread::set_capabilities(None, sets)?)
}

/// Starts the server confined, in a session of its own, and leaves it the standard input and output.
#[expect(unsafe_code, reason = "a process is confined between fork and exec")]
fn spawn(confinement: &Confinement, grants: &[Grant]) -> Result<(Pid, Listener), BoxError> {
    let mut ruleset = Some(ruleset::build(confinement.abi, grants)?);
    let filter = SyscallFilter::new(confinement.abi, confinement.network.is_some())?;
    let (ours, theirs) = UnixStream::pair()?;
    let confine = move || {
        process::setsid()?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        ruleset::enforce(ruleset.take().ok_or(io::ErrorKind::InvalidInput)?)?;
        send_descriptor(&theirs, &filter.install()?)
    };
    let mut command = Command::new(&confinement.program);
    command.args(&confinement.args).env_clear();
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.as_bytes().strip_prefix(VARIABLE_PREFIX.as_bytes()) {
            command.env(std::ffi::OsStr::from_bytes(name), value);
        }
    }
    // SAFETY: the supervisor has only one thread so far, so the child finds no lock held.
    unsafe { command.pre_exec(confine) };
    let program = confinement.program.display();
    let server = (command.spawn()).map_err(|error| format!("{program}: {error}"))?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    let listener = Listener::new(receive_descriptor(&ours)?);
    Ok((Pid::from_child(&server), listener))
}

fn send_descriptor(socket: &UnixStream, descriptor: &OwnedFd) -> io::Result<()> {
    let descriptors = [descriptor.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(
        socket,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::empty(),
    )?;
    Ok(())
}

fn receive_descriptor(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::DONTWAIT,
    )?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    descriptor.ok_or(io::ErrorKind::UnexpectedEof.into())
}
