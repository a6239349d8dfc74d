//! The supervisor's descendants, as `/proc` shows them.

use std::collections::HashMap;
use std::os::unix::fs::DirEntryExt;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions};

/// `/proc` is listed at least this often, since the newest process id can come round again.
const MAX_AGE: Duration = Duration::from_secs(5);

/// A file of `Name: value` lines about a process.
pub struct ProcFile(String);

impl ProcFile {
    /// Returns `None` if the process has gone.
    pub fn read(process: i32, name: &str) -> Option<ProcFile> {
        // A process chooses its own name, which need not be UTF-8.
        let bytes = std::fs::read(format!("/proc/{process}/{name}")).ok()?;
        Some(ProcFile(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The first word of a field's value.
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value?.split_whitespace().next()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.parse().ok()
    }
}

fn status_id(process: i32, name: &str) -> Option<i32> {
    ProcFile::read(process, "status")?.field(name)?.parse().ok()
}

pub fn process_group(process: i32) -> Option<i32> {
    status_id(process, "NSpgid")
}

/// Whether a process or thread descends from the supervisor, or `None` if it or an ancestor has
/// just ended.
pub fn is_descendant(process: i32) -> Option<bool> {
    let supervisor = process::getpid().as_raw_pid();
    let (mut child, mut parent) = (process, status_id(process, "PPid")?);
    while parent != supervisor {
        match status_id(parent, "PPid") {
            Some(grandparent) => (child, parent) = (parent, grandparent),
            // Either it has no parent that `/proc` shows, or that has just ended.
            None => return (status_id(child, "PPid")? == parent).then_some(false),
        }
    }
    Some(true)
}

/// Finds the supervisor's descendants. Not every kernel lists a process's children, so this looks
/// at each process of the machine, but only once: none joins or leaves the tree.
#[derive(Default)]
pub struct ProcessTree {
    /// Whether each process is in the tree, by its id and its inode, which tells it from a later
    /// process with the same id.
    known: HashMap<(i32, u64), bool>,
    /// The machine's newest process id when `/proc` was last listed, and the time of that.
    listed: Option<(String, Instant)>,
}

impl ProcessTree {
    /// The ids of the descendants. Some may have ended in the last few seconds.
    pub fn members(&mut self) -> Vec<i32> {
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let newest = load.split_whitespace().nth(4).map(String::from);
        let is_current =
            |(id, at): &(String, Instant)| Some(id) == newest.as_ref() && at.elapsed() < MAX_AGE;
        if !self.listed.as_ref().is_some_and(is_current) {
            self.listed = newest.zip(Some(Instant::now()));
            self.list();
        }
        let members = self.known.iter().filter(|(_, is_member)| **is_member);
        members.map(|((process, _), _)| *process).collect()
    }

    fn list(&mut self) {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let classify = |entry: std::fs::DirEntry| {
            let key = (entry.file_name().to_str()?.parse().ok()?, entry.ino());
            let known = self.known.get(&key).copied();
            Some((key, known.or_else(|| is_descendant(key.0))?))
        };
        self.known = entries.filter_map(classify).collect();
    }

    pub fn signal(&mut self, signal: Signal) {
        self.listed = None;
        for member in self.members().into_iter().filter_map(Pid::from_raw) {
            let _ = process::kill_process(member, signal);
        }
    }

    /// Kills the tree, and returns when all of it has gone.
    pub fn kill(&mut self) {
        let mut pause = Duration::from_millis(1);
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => continue,
                Ok(None) => {}
                Err(_) => return,
            }
            self.listed = None;
            // A signal to a group also reaches the processes that its members are forking now.
            let groups = self.members().into_iter().filter_map(process_group);
            for group in groups.filter_map(Pid::from_raw) {
                let _ = process::kill_process_group(group, Signal::KILL);
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }
}
