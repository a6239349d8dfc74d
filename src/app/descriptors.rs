//! Room for the descriptors of many servers and streams.

use std::io::stderr;

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};

/// Each stream takes a descriptor, and the usual soft limit is 1,024.
const WANTED: u64 = 65_536;
/// The kernel's table takes 8 bytes for each.
const RESERVED: u64 = 16_384;

/// Call it before there is a second thread. From then on, each time that Linux doubles the table
/// of descriptors it stops those who open one for some 20 ms.
pub fn make_room_for_descriptors() {
    let limit = getrlimit(Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(WANTED);
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(wanted);
        // Where this is refused, running out is reported when it happens.
        let _ = setrlimit(Nofile, Rlimit { current, ..limit });
    }
    let _ = fcntl_dupfd_cloexec(stderr(), wanted.min(RESERVED) as i32 - 1);
}
