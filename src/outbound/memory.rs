//! How many more processes the machine and the gateway's cgroup have memory for.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::overload::Budget;

/// What a further process is expected to take.
const PER_PROCESS: u64 = 64 << 20;
/// What a process counts for while it is starting, since a reading does not show it yet. It is
/// generous, because it only makes other starts wait.
const PER_START: u64 = 256 << 20;
/// A quarter of the memory, up to this much, is left for the gateway and the processes to grow.
const MAX_HEADROOM: u64 = 1 << 30;
/// How long a reading is used, so that a flood of refused starts is no flood of reads.
pub const READING_INTERVAL: Duration = Duration::from_millis(100);

/// The memory for the processes of all servers that have no `maxInstances`.
pub struct ProcessMemory {
    /// Counts their instances. Its limit follows the memory.
    pub budget: Arc<Budget>,
    /// The folder that has `proc` and `sys`.
    root: PathBuf,
    /// When the spare bytes were last read, and how many there were.
    reading: Mutex<(Instant, u64)>,
    /// A counter: each process that is starting holds a clone.
    starts: Arc<()>,
}

/// Counts a process as starting until it is dropped.
pub struct Starting(#[expect(dead_code)] Arc<()>);

impl ProcessMemory {
    /// Returns `None` on a system that does not say how much memory it has.
    pub fn new(root: &Path) -> Option<ProcessMemory> {
        Some(ProcessMemory {
            budget: Arc::new(Budget::new(0)),
            root: root.to_owned(),
            reading: Mutex::new((Instant::now(), spare_bytes(root)?)),
            starts: Arc::default(),
        })
    }

    pub fn count_start(&self) -> Starting {
        Starting(self.starts.clone())
    }

    /// Sets the budget's limit by the memory that is available now. Returns whether it may rise once
    /// the processes that are starting, other than the caller's `_own`, are up.
    pub fn update_limit(&self, _own: &Starting) -> bool {
        let mut reading = self.reading.lock();
        if reading.0.elapsed() >= READING_INTERVAL
            && let Some(spare) = spare_bytes(&self.root)
        {
            *reading = (Instant::now(), spare);
        }
        let others = Arc::strong_count(&self.starts).saturating_sub(2) as u64;
        let room = reading.1.saturating_sub(others * PER_START) / PER_PROCESS;
        self.budget.set_limit(self.budget.held() + room);
        room < reading.1 / PER_PROCESS
    }
}

/// The bytes that are available beyond the headroom, on the machine and in each cgroup above the
/// gateway.
fn spare_bytes(root: &Path) -> Option<u64> {
    let meminfo = read_to_string(root.join("proc/meminfo")).ok()?;
    let kib = |name| field(&meminfo, name);
    let machine = beyond_headroom(kib("MemTotal:")? << 10, kib("MemAvailable:")? << 10);
    let cgroups = read_to_string(root.join("proc/self/cgroup"));
    let limits = (cgroups.iter().flat_map(|it| it.lines())).filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let version = CGROUP_VERSIONS
            .iter()
            .find(|it| it.controllers == controllers)?;
        let mount = root.join("sys/fs/cgroup").join(controllers);
        let groups = Path::new(path).ancestors().map(|group| mount.join(group));
        groups.filter_map(|group| version.spare_bytes(&group)).min()
    });
    limits.chain([machine]).min()
}

fn beyond_headroom(total: u64, available: u64) -> u64 {
    available.saturating_sub((total / 4).min(MAX_HEADROOM))
}

/// The number after `name` in a file with a name and a number on each line.
fn field(text: &str, name: &str) -> Option<u64> {
    let mut words = text.split_whitespace().skip_while(|word| *word != name);
    words.nth(1)?.parse().ok()
}

/// The names that one version of cgroups uses.
struct CgroupVersion {
    controllers: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The fields of `memory.stat` for cached files, which count as used but can be dropped.
    cached: [&'static str; 2],
}

const CGROUP_VERSIONS: [CgroupVersion; 2] = [
    CgroupVersion {
        controllers: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cached: ["total_active_file", "total_inactive_file"],
    },
    CgroupVersion {
        controllers: "",
        limit: "memory.max",
        usage: "memory.current",
        cached: ["active_file", "inactive_file"],
    },
];

impl CgroupVersion {
    /// Returns `None` for a group that has no limit, or that a container does not show.
    fn spare_bytes(&self, group: &Path) -> Option<u64> {
        let read = |name| read_to_string(group.join(name)).ok();
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let (limit, usage) = (number(self.limit)?, number(self.usage)?);
        let stat = read("memory.stat");
        let cached = (self.cached.iter()).filter_map(|name| field(stat.as_ref()?, name));
        let used = usage.saturating_sub(cached.sum());
        Some(beyond_headroom(limit, limit.saturating_sub(used)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, name: &str, text: impl ToString) {
        let path = root.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text.to_string()).unwrap();
    }

    impl ProcessMemory {
        /// Makes `root` show a machine of 16 GiB that has room for this many more processes.
        pub fn fake_machine(root: &Path, processes: u64) {
            let kib = (MAX_HEADROOM + processes * PER_PROCESS) >> 10;
            let meminfo = format!("MemTotal: 16777216 kB\nMemAvailable: {kib} kB\n");
            write(root, "proc/meminfo", meminfo);
        }
    }

    #[test]
    fn the_tightest_of_the_machine_and_its_cgroups_decides_and_cached_files_are_free() {
        let lines = ["4:memory:/pod/gateway\n0::/\n", "0::/pod/gateway\n"];
        for (version, lines) in CGROUP_VERSIONS.iter().zip(lines) {
            let folder = tempfile::tempdir().unwrap();
            let root = folder.path();
            assert_eq!(spare_bytes(root), None);
            ProcessMemory::fake_machine(root, 100);
            write(root, "proc/self/cgroup", lines);
            let pod = root
                .join("sys/fs/cgroup")
                .join(version.controllers)
                .join("pod");
            write(&pod.join("gateway"), version.limit, "max\n");
            assert_eq!(spare_bytes(root), Some(100 * PER_PROCESS));

            write(&pod, version.limit, 1024 << 20);
            write(&pod, version.usage, 900 << 20);
            assert_eq!(spare_bytes(root), Some(0));
            let stat = version.cached.map(|name| format!("{name} {}\n", 200 << 20));
            write(&pod, "memory.stat", stat.concat());
            assert_eq!(spare_bytes(root), Some((1024 - 500 - 256) << 20));
        }
    }
}
