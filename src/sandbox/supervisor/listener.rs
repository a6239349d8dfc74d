//! Seccomp's user notifications: the system calls that wait for the supervisor's answer.

#![expect(unsafe_code, reason = "no safe crate offers these without a C library")]

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::io::{Errno, Result};

/// The descriptor at which the supervised calls of one process tree arrive.
pub struct Listener(Arc<OwnedFd>);

/// A system call that is waiting for its answer.
pub struct Syscall {
    listener: Arc<OwnedFd>,
    notification: libc::seccomp_notif,
}

/// How a system call ends, unless it fails.
pub enum Verdict {
    /// The kernel carries it out. This is safe only if it was judged by its registers, since the
    /// process can change its memory and its descriptors meanwhile.
    Continue,
    /// The supervisor has carried it out.
    Done,
}

/// # Safety
/// `T` must be the type that `request` takes.
unsafe fn ioctl<T>(listener: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> Result<()> {
    match unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
        ..0 => Err(errno(std::io::Error::last_os_error())),
        _ => Ok(()),
    }
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Listener {
        Listener(Arc::new(descriptor))
    }

    /// Waits for the next call. Fails with `NOENT` if its process has gone meanwhile.
    pub fn receive(&self) -> Result<Syscall> {
        // SAFETY: the structure has only integers, and is the one that this request fills.
        let notification = unsafe {
            let mut notification: libc::seccomp_notif = std::mem::zeroed();
            ioctl(&self.0, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification)?;
            notification
        };
        let listener = self.0.clone();
        Ok(Syscall {
            listener,
            notification,
        })
    }
}

impl Syscall {
    pub fn number(&self) -> libc::c_long {
        self.notification.data.nr.into()
    }

    /// An argument of type `int`, of which the kernel reads only the lower half.
    pub fn int(&self, index: usize) -> i32 {
        self.notification.data.args[index] as i32
    }

    /// The id of the calling thread.
    pub fn thread(&self) -> i32 {
        self.notification.pid as i32
    }

    /// Fails unless the call is still waiting. What was opened by its thread's id before then is
    /// that thread's, and not that of a successor with the same id.
    pub fn check_waiting(&self) -> Result<()> {
        let mut id = self.notification.id;
        // SAFETY: this request takes the id.
        unsafe { ioctl(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }
    }

    /// Copies the memory that an argument points to.
    pub fn read(&self, index: usize, buffer: &mut [u8]) -> Result<()> {
        let memory = File::open(format!("/proc/{}/mem", self.thread())).map_err(errno)?;
        let address = self.notification.data.args[index];
        memory.read_exact_at(buffer, address).or(Err(Errno::FAULT))
    }

    /// Puts one of the supervisor's descriptors in the place of one of the caller's.
    pub fn replace_descriptor(&self, theirs: RawFd, ours: &OwnedFd, flags: u32) -> Result<()> {
        let mut request = libc::seccomp_notif_addfd {
            id: self.notification.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: ours.as_raw_fd() as u32,
            newfd: theirs as u32,
            newfd_flags: flags & libc::O_CLOEXEC as u32,
        };
        // SAFETY: this request takes this structure.
        unsafe {
            ioctl(
                &self.listener,
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &mut request,
            )
        }
    }

    pub fn answer(&self, verdict: Result<Verdict>) {
        let continues = matches!(verdict, Ok(Verdict::Continue));
        let mut response = libc::seccomp_notif_resp {
            id: self.notification.id,
            val: 0,
            error: verdict.err().map_or(0, |error| -error.raw_os_error()),
            flags: if continues {
                libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32
            } else {
                0
            },
        };
        // SAFETY: this request takes this structure. It fails only if the caller has gone.
        let _ = unsafe {
            ioctl(
                &self.listener,
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &mut response,
            )
        };
    }
}
