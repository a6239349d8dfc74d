//! The audit's sink. Lines wait in memory while it stalls or is full; when too many wait, calls
//! are refused rather than run unrecorded.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;
use serde::Serialize;
use tokio::sync::oneshot;

/// The bytes of unwritten lines past which no call is admitted.
const MAX_WAITING: usize = 8 << 20;
/// The bytes of unwritten lines past which further lines are lost, even those of running calls.
const MAX_KEPT: usize = 4 * MAX_WAITING;
/// How long the writer waits for more lines, so that a busy gateway writes many at once.
const BATCH_DELAY: Duration = Duration::from_millis(10);
/// How long a call waits for a line that must be written before it is sent.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Where audit lines are written.
pub enum AuditOutput {
    Stdout,
    Stderr,
    File(PathBuf),
}

/// A handle that queues audit lines for the writer thread.
pub struct Audit {
    shared: Arc<CloseGuard>,
    pub has_arguments: bool,
}

/// Closes the queue when it is dropped. The writer thread then ends after the last line.
#[derive(derive_more::Deref)]
struct CloseGuard(Arc<SharedQueue>);

impl Drop for CloseGuard {
    fn drop(&mut self) {
        self.0.queue.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

struct SharedQueue {
    queue: Mutex<LineQueue>,
    changed: Condvar,
    lost: IntCounter,
}

#[derive(Default)]
struct LineQueue {
    lines: Vec<u8>,
    /// The bytes in `lines`, and those that the writer has taken and not yet written.
    waiting_bytes: usize,
    waiting_lines: u64,
    /// The calls to notify when `lines` has been written.
    waiters: Vec<oneshot::Sender<()>>,
    lost_lines: u64,
    is_closed: bool,
}

#[derive(Serialize)]
struct Line<'a, T> {
    #[serde(serialize_with = "rfc3339")]
    time: SystemTime,
    event: &'a str,
    #[serde(flatten)]
    fields: T,
}

fn rfc3339<S: serde::Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&humantime::format_rfc3339_millis(*time))
}

impl Audit {
    pub fn open(sink: AuditOutput, has_arguments: bool, lost: IntCounter) -> io::Result<Audit> {
        // Unbuffered handles of their own, so that what has been written is known to the byte.
        let (file, path) = match sink {
            AuditOutput::Stdout => (io::stdout().as_fd().try_clone_to_owned()?.into(), None),
            AuditOutput::Stderr => (io::stderr().as_fd().try_clone_to_owned()?.into(), None),
            AuditOutput::File(path) => (append_to(&path)?, Some(path)),
        };
        let shared = Arc::new(SharedQueue {
            queue: Mutex::default(),
            changed: Condvar::new(),
            lost,
        });
        let writer = Writer {
            shared: shared.clone(),
            file,
            path,
            is_end_known: false,
        };
        std::thread::Builder::new()
            .name("audit".into())
            .spawn(|| writer.run())?;
        Ok(Audit {
            shared: Arc::new(CloseGuard(shared)),
            has_arguments,
        })
    }

    /// Another handle on the same sink, for a new configuration.
    pub fn with_arguments(&self, has_arguments: bool) -> Audit {
        Audit {
            shared: self.shared.clone(),
            has_arguments,
        }
    }

    /// Whether few enough lines are waiting to admit another call.
    pub fn has_capacity(&self) -> bool {
        self.shared.queue.lock().waiting_bytes < MAX_WAITING
    }

    /// Queues a line without waiting. If the queue is full, the line is counted as lost.
    pub fn write(&self, event: &str, fields: impl Serialize) {
        let mut queue = self.shared.queue.lock();
        if queue.waiting_bytes < MAX_KEPT {
            let was_empty = queue.lines.is_empty();
            queue.push(event, fields);
            if was_empty {
                self.shared.changed.notify_all();
            }
            return;
        }
        queue.lost_lines += 1;
        self.shared.lost.inc();
        if queue.lost_lines == 1 {
            drop(queue);
            tracing::error!("the audit takes no lines, and further ones are counted but lost");
        }
    }

    /// Writes a line and waits until the operating system has it, so that it outlasts the process.
    /// Returns `false` if the sink does not take it in time. There is no fsync.
    pub async fn write_now(&self, event: &str, fields: impl Serialize) -> bool {
        let (waiter, written) = oneshot::channel();
        {
            let mut queue = self.shared.queue.lock();
            if queue.waiting_bytes >= MAX_WAITING {
                return false;
            }
            queue.push(event, fields);
            queue.waiters.push(waiter);
        }
        self.shared.changed.notify_all();
        let written = tokio::time::timeout(WRITE_TIMEOUT, written).await;
        matches!(written, Ok(Ok(())))
    }

    /// Blocks until all is written, or logs how many lines are lost if that takes too long.
    pub fn flush(&self, timeout: Duration) {
        let (mut queue, deadline) = (self.shared.queue.lock(), Instant::now() + timeout);
        self.shared
            .changed
            .wait_while_until(&mut queue, |queue| queue.waiting_lines > 0, deadline);
        let lines = queue.waiting_lines + queue.lost_lines;
        drop(queue);
        if lines > 0 {
            tracing::error!(lines, "audit lines could not be written, and are lost");
        }
    }
}

impl LineQueue {
    fn push(&mut self, event: &str, fields: impl Serialize) {
        let before = self.lines.len();
        let line = Line {
            time: SystemTime::now(),
            event,
            fields,
        };
        // Writing a struct to a vector cannot fail.
        let _ = serde_json::to_writer(&mut self.lines, &line);
        self.lines.push(b'\n');
        self.waiting_bytes += self.lines.len() - before;
        self.waiting_lines += 1;
    }
}

/// The thread that moves lines from the queue to the sink.
struct Writer {
    shared: Arc<SharedQueue>,
    file: File,
    path: Option<PathBuf>,
    /// Whether the file is sure to end with what was last written to it.
    is_end_known: bool,
}

impl Writer {
    fn run(mut self) {
        loop {
            let mut queue = self.shared.queue.lock();
            let is_idle = |queue: &mut LineQueue| queue.lines.is_empty() && !queue.is_closed;
            self.shared.changed.wait_while(&mut queue, is_idle);
            if queue.lines.is_empty() {
                return;
            }
            let can_wait = |queue: &mut LineQueue| queue.waiters.is_empty();
            self.shared
                .changed
                .wait_while_for(&mut queue, can_wait, BATCH_DELAY);
            let (batch, lines) = (std::mem::take(&mut queue.lines), queue.waiting_lines);
            let waiters = std::mem::take(&mut queue.waiters);
            drop(queue);
            self.write_whole(&batch);
            for waiter in waiters {
                // A call that has given up is no longer listening.
                let _ = waiter.send(());
            }
            let mut queue = self.shared.queue.lock();
            queue.waiting_bytes -= batch.len();
            queue.waiting_lines -= lines;
            if let lost @ 1.. = std::mem::take(&mut queue.lost_lines) {
                queue.push("lost", serde_json::json!({ "lines": lost }));
            }
            self.shared.changed.notify_all();
        }
    }

    /// Writes a batch, retrying for as long as it takes from where the sink stopped.
    fn write_whole(&mut self, batch: &[u8]) {
        let (mut done, mut has_failed) = (0, false);
        while done < batch.len() {
            let resumed = self.resume(batch, &mut done);
            match resumed.and_then(|()| self.file.write(&batch[done..])) {
                Ok(written @ 1..) => done += written,
                failed => {
                    if !std::mem::replace(&mut has_failed, true) {
                        let cause = failed.err().map(|error| error.to_string());
                        tracing::error!(
                            cause,
                            "the audit cannot be written; its lines are kept, and tried again"
                        );
                    }
                    self.is_end_known = false;
                    std::thread::sleep(RETRY_DELAY);
                }
            }
        }
        if has_failed {
            tracing::info!("the audit is being written again");
        }
    }

    /// Reopens a rotated file and adjusts `done`, so that each line stays whole and by itself. The
    /// file may have been rotated or emptied in the middle of a line, or an earlier gateway killed there.
    fn resume(&mut self, batch: &[u8], done: &mut usize) -> io::Result<()> {
        let Some(path) = &self.path else {
            return Ok(());
        };
        let line_start = memchr::memrchr(b'\n', &batch[..*done]).map_or(0, |end| end + 1);
        let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
        if std::fs::metadata(path).map(identity).ok() != Some(identity(self.file.metadata()?)) {
            (self.file, self.is_end_known, *done) = (append_to(path)?, false, line_start);
        }
        if !std::mem::replace(&mut self.is_end_known, true) {
            match ends_within_line(path) {
                Some(true) if *done == line_start => self.file.write_all(b"\n")?,
                Some(false) => *done = line_start,
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether the file ends in the middle of a line, or `None` if it cannot be read back, like a pipe.
fn ends_within_line(path: &Path) -> Option<bool> {
    let size = path.metadata().ok().filter(|file| file.is_file())?.len();
    let mut last = [b'\n'];
    let file = File::open(path).ok()?;
    file.read_at(&mut last, size.saturating_sub(1)).ok()?;
    Some(last != [b'\n'])
}

fn append_to(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o600).open(path)
}
