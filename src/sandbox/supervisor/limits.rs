//! Measuring a process tree and its folders against their limits.
//!
//! The kernel's resource limits do not serve: `RLIMIT_AS` counts the address space that a browser
//! only reserves, and `RLIMIT_NPROC` counts the whole account.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use tokio::sync::oneshot;

use super::tree::{ProcFile, ProcessTree};
use crate::sandbox::{Confinement, ResourceLimits};

/// Threads use up the machine's process ids too, so they are bounded along with processes.
const THREADS_PER_PROCESS: u64 = 16;
const MIN_THREADS: u64 = 1024;
/// The least that a file counts for, so that empty files cannot use up the inodes.
const MIN_FILE_SIZE: u64 = 4096;
/// The folders are measured this often, or less often if that takes over a tenth of the time.
const DISK_INTERVAL: Duration = Duration::from_secs(1);

fn over(used: impl std::fmt::Display, setting: &str, limit: impl std::fmt::Display) -> String {
    format!("{used}, over its limit of {limit}; `sandbox: {{{setting}: …}}` sets a higher one")
}

/// Says which of the limits on memory and processes the tree is over, if any.
pub fn excess(tree: &mut ProcessTree, limits: ResourceLimits) -> Option<String> {
    let members = tree.members();
    if members.len() > limits.processes {
        let used = format!("it had {} processes", members.len());
        return Some(over(used, "processes", limits.processes));
    }
    let live: Vec<_> = members.into_iter().filter_map(live_thread).collect();
    let threads = live.iter().filter_map(|(_, it)| it.number("Threads"));
    let threads: u64 = threads.sum();
    let max_threads = (limits.processes as u64 * THREADS_PER_PROCESS).max(MIN_THREADS);
    if threads > max_threads {
        return Some(over(
            format!("it had {threads} threads"),
            "processes",
            max_threads,
        ));
    }
    let resident = |status: &ProcFile| bytes(status, ["RssAnon", "RssShmem", "VmSwap"]);
    if live.iter().filter_map(|(_, it)| resident(it)).sum::<u64>() <= limits.memory {
        return None;
    }
    // That sum counts shared pages many times. This one is right, but slow to take.
    let shares = live.iter().filter_map(|(thread, status)| {
        let pages = ProcFile::read(*thread, "smaps_rollup");
        (pages.and_then(|it| bytes(&it, ["Pss_Anon", "Pss_Shmem", "SwapPss"]))).or(resident(status))
    });
    memory_excess(shares.sum(), limits)
}

fn memory_excess(memory: u64, limits: ResourceLimits) -> Option<String> {
    let used = format!("it used {} of memory", ByteSize(memory));
    (memory > limits.memory).then(|| over(used, "memory", ByteSize(limits.memory)))
}

fn bytes(file: &ProcFile, fields: [&str; 3]) -> Option<u64> {
    (fields
        .into_iter()
        .map(|name| Some(file.number(name)? << 10)))
    .sum()
}

/// A thread of a process, with its status. The first thread shows no memory once it has ended,
/// although the others may go on.
fn live_thread(process: i32) -> Option<(i32, ProcFile)> {
    let live = |thread| {
        let status = ProcFile::read(thread, "status")?;
        status
            .field("RssAnon")
            .is_some()
            .then_some((thread, status))
    };
    live(process).or_else(|| {
        let mut threads = fs::read_dir(format!("/proc/{process}/task"))
            .ok()?
            .flatten();
        threads.find_map(|thread| live(thread.file_name().to_str()?.parse().ok()?))
    })
}

/// Measures the files of one process tree.
pub struct DiskMeter {
    folders: Vec<PathBuf>,
    limits: ResourceLimits,
    tree: ProcessTree,
    /// How long the last measurement took.
    took: Duration,
}

impl DiskMeter {
    pub fn new(confinement: &Confinement) -> DiskMeter {
        DiskMeter {
            folders: confinement
                .files
                .own_writable()
                .map(Path::to_owned)
                .collect(),
            limits: confinement.limits,
            tree: ProcessTree::default(),
            took: Duration::ZERO,
        }
    }

    /// Goes on measuring on a thread, and says when the files are over their limit.
    pub fn watch(mut self) -> io::Result<oneshot::Receiver<String>> {
        let (sender, receiver) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            sender.send(loop {
                std::thread::sleep(DISK_INTERVAL.max(self.took * 10));
                let began = Instant::now();
                if let Some(excess) = self.open_files_excess() {
                    break excess;
                }
                self.took = began.elapsed();
            })
        })?;
        Ok(receiver)
    }

    /// Says so if the folders are over their limit.
    pub fn excess(&self) -> Option<String> {
        self.excess_with(DiskUsage::default())
    }

    /// The same with the files that are open but have no name, which take room too.
    fn open_files_excess(&mut self) -> Option<String> {
        let (mut on_disk, mut in_memory) = <(DiskUsage, DiskUsage)>::default();
        let open = |process| {
            fs::read_dir(format!("/proc/{process}/fd"))
                .into_iter()
                .flatten()
        };
        for descriptor in self.tree.members().into_iter().flat_map(open).flatten() {
            let path = descriptor.path();
            let is_memory = || {
                path.read_link()
                    .is_ok_and(|it| it.to_string_lossy().starts_with("/memfd:"))
            };
            match path.metadata() {
                Ok(file) if !file.is_file() || file.nlink() > 0 => {}
                Ok(file) if is_memory() => in_memory.add(&file),
                Ok(file) => on_disk.add(&file),
                Err(_) => {}
            }
        }
        memory_excess(in_memory.bytes, self.limits).or_else(|| self.excess_with(on_disk))
    }

    fn excess_with(&self, mut usage: DiskUsage) -> Option<String> {
        let mut largest = (0, Path::new(""));
        for folder in &self.folders {
            let before = usage.bytes;
            if let Err(error) = usage.add_folder(folder) {
                return Some(format!("{} cannot be measured: {error}", folder.display()));
            }
            largest = largest.max((usage.bytes - before, folder));
        }
        let (bytes, largest) = (ByteSize(usage.bytes), largest.1.display());
        let used = format!("its files took {bytes} (its largest folder is {largest})");
        (usage.bytes > self.limits.disk).then(|| over(used, "disk", ByteSize(self.limits.disk)))
    }
}

/// The room that files take, each counted once.
#[derive(Default)]
struct DiskUsage {
    bytes: u64,
    /// The files that may be met again, under another name or through another descriptor.
    shared: HashSet<(u64, u64)>,
}

impl DiskUsage {
    fn add(&mut self, file: &Metadata) {
        if file.is_dir() || file.nlink() == 1 || self.shared.insert((file.dev(), file.ino())) {
            self.bytes += (file.blocks() * 512).max(MIN_FILE_SIZE);
        }
    }

    fn add_folder(&mut self, folder: &Path) -> io::Result<()> {
        let mut pending = vec![(folder.to_owned(), folder.symlink_metadata()?)];
        while let Some((folder, metadata)) = pending.pop() {
            // A folder's mode must not hide what is in it.
            if metadata.mode() & 0o500 != 0o500 {
                let mode = PermissionsExt::from_mode(metadata.mode() | 0o500);
                let _ = fs::set_permissions(&folder, mode);
            }
            let entries = match folder.read_dir() {
                Err(error) if has_changed(&error) => continue,
                entries => entries?,
            };
            for entry in entries.flatten() {
                let Ok(metadata) = entry.metadata() else {
                    continue;
                };
                self.add(&metadata);
                if metadata.is_dir() {
                    pending.push((entry.path(), metadata));
                }
            }
        }
        Ok(())
    }
}

/// Whether an error says only that the process has removed or replaced a folder meanwhile.
fn has_changed(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}
