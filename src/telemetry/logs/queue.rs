//! The bounded queue of lines between the code that logs and the thread that writes to stderr.

use std::io::{self, Write, stderr};
use std::sync::OnceLock;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};

use super::DropCause;
use crate::overload::{Budget, Reservation};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The bytes of the lines that have not been written yet.
static UNWRITTEN: Budget = Budget::new(4 << 20);
/// Empty or `None` while lines are written directly.
static QUEUE: OnceLock<Option<Sender<QueuedLine>>> = OnceLock::new();

type QueuedLine = (Vec<u8>, Reservation);

/// Starts the writer thread, unless stderr is a regular file. A file waits for no reader, and
/// written directly it has every line up to a crash.
pub fn start() {
    QUEUE.get_or_init(|| {
        if fstat(stderr()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file()) {
            return None;
        }
        let (queue, lines) = channel::<QueuedLine>();
        // One write for each line, so that the audit's lines on the same pipe fall between them.
        let writer = move || lines.iter().for_each(|(line, _unwritten)| write(&line));
        let thread = std::thread::Builder::new().name("logs".into());
        thread.spawn(writer).ok().map(|_| queue)
    });
}

/// Sends whole lines to stderr, after those that were logged before. If the queue is full, they are
/// dropped and counted.
pub fn print(line: &[u8]) {
    let Some(Some(queue)) = QUEUE.get() else {
        return write(line);
    };
    let reservation = UNWRITTEN.try_reserve(None, line.len() as u64);
    if reservation.is_none_or(|reservation| queue.send((line.to_vec(), reservation)).is_err()) {
        DropCause::Unread.counter().inc();
    }
}

/// Whether the queue is less than half full.
pub fn has_room() -> bool {
    UNWRITTEN.held() < UNWRITTEN.free()
}

/// Blocks until the queued lines have been written, but for no more than a second.
pub fn flush() {
    let start = Instant::now();
    while UNWRITTEN.held() > 0 && start.elapsed() < FLUSH_TIMEOUT {
        std::thread::sleep(FLUSH_POLL_INTERVAL);
    }
}

fn write(line: &[u8]) {
    if stderr().write_all(line).is_err() {
        DropCause::Unread.counter().inc();
    }
}

/// The subscriber's writer, which is given each line in one piece.
pub struct QueuedStderr;

impl Write for QueuedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        print(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
