//! The answers to the system calls that the filter leaves to the supervisor.

use std::sync::Arc;

use rustix::io::{Errno, Result};

use super::listener::{Listener, Syscall, Verdict};
use super::sockets::SocketRules;
use super::tree::{ProcessTree, is_descendant, process_group};
use crate::sandbox::NetworkAccess;
use crate::sandbox::files::Grant;

/// How many calls of `connect` may wait at once, each on a thread of the supervisor's.
const MAX_CONNECTING: usize = 256;
const IOPRIO_WHO_PROCESS: i32 = 1;
const PRIO_PROCESS: i32 = 0;

/// Answers the supervised calls of one process tree.
pub struct SyscallRules {
    listener: Listener,
    sockets: Arc<SocketRules>,
    tree: ProcessTree,
}

impl SyscallRules {
    pub fn new(listener: Listener, grants: Vec<Grant>, network: Option<NetworkAccess>) -> Self {
        SyscallRules {
            listener,
            sockets: Arc::new(SocketRules::new(grants, network)),
            tree: ProcessTree::default(),
        }
    }

    /// Answers calls until the supervisor exits.
    pub fn serve(mut self) {
        loop {
            match self.listener.receive() {
                Ok(call) if call.number() == libc::SYS_connect => self.connect(call),
                Ok(call) => call.answer(self.judge(&call)),
                Err(Errno::NOENT | Errno::INTR) => std::thread::yield_now(),
                Err(_) => return,
            }
        }
    }

    /// Connects on a thread of its own, since that may take minutes.
    fn connect(&self, call: Syscall) {
        let (call, sockets) = (Arc::new(call), self.sockets.clone());
        let connect = {
            let call = call.clone();
            move || call.answer(sockets.connect(&call))
        };
        let is_busy = Arc::strong_count(&self.sockets) > MAX_CONNECTING;
        if is_busy || std::thread::Builder::new().spawn(connect).is_err() {
            call.answer(Err(Errno::AGAIN));
        }
    }

    fn judge(&mut self, call: &Syscall) -> Result<Verdict> {
        match (call.number(), call.int(0)) {
            (libc::SYS_listen, _) => self.sockets.listen(call),
            (libc::SYS_kill, group @ ..-1) => {
                // A group lies within one session, and the tree's sessions hold nothing else.
                let mut groups = self.tree.members().into_iter().filter_map(process_group);
                let is_ours = groups.any(|own| -own == group);
                is_ours.then_some(Verdict::Continue).ok_or(Errno::SRCH)
            }
            (libc::SYS_setpriority, PRIO_PROCESS) | (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS) => {
                within_tree(call.int(1))
            }
            (libc::SYS_setpriority | libc::SYS_ioprio_set, _) => Err(Errno::PERM),
            (_, target) => within_tree(target),
        }
    }
}

/// Lets a call act on a process of the tree, or on the caller itself, which is 0.
fn within_tree(target: i32) -> Result<Verdict> {
    match (target, is_descendant(target)) {
        (0, _) | (_, Some(true)) => Ok(Verdict::Continue),
        (..0, _) | (_, Some(false)) => Err(Errno::PERM),
        (_, None) => Err(Errno::SRCH),
    }
}
