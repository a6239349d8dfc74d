//! What the kernel says of a process: its CPU time and its memory.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use crate::Result;

/// The unit of the times in `/proc/<pid>/stat`, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);
/// Where two pairs of those times begin, counting from the field after the name.
const OWN_TIME: usize = 11;
const CHILDREN_TIME: usize = 13;

/// A reading of the user and system time of a process's threads, without its children.
#[derive(Default)]
pub struct CpuTime {
    /// To the nanosecond, but only of living threads, and only where the kernel keeps it.
    by_thread: HashMap<OsString, Duration>,
    /// In whole ticks, with the threads that have ended.
    total: Duration,
}

impl CpuTime {
    pub fn of(pid: u32) -> Result<Self> {
        let mut by_thread = HashMap::new();
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let thread = thread?;
            let figures = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            if let Some(nanoseconds) = figures.split_whitespace().next() {
                by_thread.insert(
                    thread.file_name(),
                    Duration::from_nanos(nanoseconds.parse()?),
                );
            }
        }
        let total = user_and_system(pid, OWN_TIME)?;
        Ok(Self { by_thread, total })
    }

    /// The fine figure, unless the coarse one is larger by more than its rounding explains: then
    /// the fine one has missed a thread.
    pub fn since(&self, earlier: &Self) -> Duration {
        let grown = |(thread, time): (&OsString, &Duration)| {
            time.saturating_sub(earlier.by_thread.get(thread).copied().unwrap_or_default())
        };
        let fine = self.by_thread.iter().map(grown).sum();
        let coarse = self.total.saturating_sub(earlier.total);
        if coarse > fine + 2 * TICK {
            coarse
        } else {
            fine
        }
    }
}

/// Of all that this process has waited for, in whole ticks.
pub fn time_of_ended_children() -> Result<Duration> {
    user_and_system(std::process::id(), CHILDREN_TIME)
}

fn user_and_system(pid: u32, place: usize) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').ok_or("unreadable process figures")?;
    let mut total = Duration::ZERO;
    for ticks in after_name.split_whitespace().skip(place).take(2) {
        total += TICK * ticks.parse()?;
    }
    Ok(total)
}

/// The most resident memory that the process has had, in MB.
pub fn peak_memory(pid: u32) -> Result<f64> {
    megabytes(pid, "VmHWM:")
}

/// In MB.
pub fn resident_memory(pid: u32) -> Result<f64> {
    megabytes(pid, "VmRSS:")
}

fn megabytes(pid: u32, label: &str) -> Result<f64> {
    let kibibytes: f64 = status(pid, label)?.trim_end_matches(" kB").parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}

/// The cores that the process may run on.
pub fn allowed_cores(pid: u32) -> Result<Vec<u32>> {
    let mut cores = Vec::new();
    for range in status(pid, "Cpus_allowed_list:")?.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<u32>()?..=last.parse()?);
    }
    Ok(cores)
}

fn status(pid: u32, label: &str) -> Result<String> {
    let path = format!("/proc/{pid}/status");
    let status = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(label));
    Ok(value
        .ok_or_else(|| format!("{path} has no {label}"))?
        .trim()
        .to_owned())
}
