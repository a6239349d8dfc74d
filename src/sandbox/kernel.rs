//! What the running kernel can enforce.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Makes the gateway use no later version than this, to try how it behaves on an older kernel.
const CAP_VARIABLE: &str = "TRUNKLINE_LANDLOCK_ABI";
/// The first version lets no file be moved between folders, which too many programs need.
const MINIMUM: i32 = 2;

/// A version of Landlock's interface with which a process can be confined.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LandlockAbi(pub i32);

impl LandlockAbi {
    /// Asks the kernel. The error is a clause that says what to do.
    pub fn detect() -> Result<LandlockAbi, String> {
        let cap = match std::env::var(CAP_VARIABLE) {
            Ok(cap) => (cap.parse()).map_err(|_| format!("{CAP_VARIABLE} must be a number"))?,
            Err(_) => i32::MAX,
        };
        let found = match kernel_version().min(cap) {
            version @ MINIMUM.. => return Ok(LandlockAbi(version)),
            1 => "has only ABI 1",
            _ => "has none, or a seccomp profile blocks its system calls",
        };
        Err(format!(
            "the sandbox needs Landlock ABI {MINIMUM} (Linux 5.19, with `landlock` in the kernel's \
             `lsm` list), and this system {found}; upgrade it, or set `sandbox: false` to run the \
             server unconfined"
        ))
    }

    pub fn restricts_truncation(self) -> bool {
        self.0 >= 3
    }

    pub fn restricts_signals(self) -> bool {
        self.0 >= 6
    }

    /// A sentence on what a confined process can still do with this version.
    pub fn describe_gaps(self) -> String {
        let gaps = [
            (i32::MAX, "read and change files' metadata"),
            (i32::MAX, "read other processes' command lines"),
            (9, "send datagrams to Unix sockets such as the system log's"),
            (5, "use `ioctl` on the devices that it may open"),
        ];
        let open = gaps
            .into_iter()
            .filter(|(closed_in, _)| self.0 < *closed_in);
        let open = open.map(|(_, gap)| gap).join("; ");
        format!(
            "With this kernel's Landlock (ABI {}), a confined server can still: {open}.",
            self.0
        )
    }
}

/// The kernel's version of Landlock, or a negative number.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the `landlock` crate does not tell the version")]
fn kernel_version() -> i32 {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory and creates nothing.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    version.try_into().unwrap_or(-1)
}

#[cfg(not(target_os = "linux"))]
fn kernel_version() -> i32 {
    -1
}
