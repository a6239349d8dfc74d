//! `connect` and `listen` for a confined process.
//!
//! The supervisor makes these calls itself, with its own copy of the address. If it let the kernel
//! go on, another thread of the process could change the address after the check.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::listener::{Syscall, Verdict, errno};
use super::path_of;
use super::tree::ProcFile;
use crate::sandbox::NetworkAccess;
use crate::sandbox::denials::unlisted_host;
use crate::sandbox::files::{Access, Grant};

const MAX_NOTES: usize = 64;
/// The folders of the sockets that the C library tries for every name, and does without.
const NAME_SERVICES: [&str; 3] = ["/run/nscd", "/run/systemd", "/var/lib/sss"];

/// Where one process tree may connect.
pub struct SocketRules {
    grants: Vec<Grant>,
    network: Option<NetworkAccess>,
    noted: Mutex<HashSet<String>>,
}

/// An address that has been checked.
enum Destination {
    Internet(SocketAddr),
    /// The socket's file, held open so that it cannot be swapped for another.
    Unix(OwnedFd),
    Kernel,
    /// No address, which ends a socket's association.
    Unspecified,
}

impl SocketRules {
    pub fn new(grants: Vec<Grant>, network: Option<NetworkAccess>) -> SocketRules {
        let noted = Mutex::default();
        SocketRules {
            grants,
            network,
            noted,
        }
    }

    fn deny(&self, note: String) -> Errno {
        let mut noted = self.noted.lock();
        if noted.len() < MAX_NOTES && noted.insert(note.clone()) {
            super::note(note);
        }
        Errno::ACCESS
    }

    pub fn connect(&self, call: &Syscall) -> Result<Verdict> {
        let destination = self.destination(call)?;
        match duplicate_socket(call) {
            Err(Errno::PERM | Errno::NOSYS) => connect_new_socket(call, &destination)?,
            socket => destination.connect(&socket?)?,
        }
        Ok(Verdict::Done)
    }

    /// Lets only a Unix socket listen, since data could leave by a connection that comes in.
    pub fn listen(&self, call: &Syscall) -> Result<Verdict> {
        match duplicate_socket(call) {
            Ok(socket) if net::sockopt::socket_domain(&socket)? == AddressFamily::UNIX => {
                net::listen(socket, call.int(1)).map(|()| Verdict::Done)
            }
            Err(_) if socket_kind(call)?.0 == AddressFamily::UNIX => Ok(Verdict::Continue),
            _ => {
                Err(self.deny("the sandbox lets no server with `network` listen on a port".into()))
            }
        }
    }

    fn destination(&self, call: &Syscall) -> Result<Destination> {
        let mut address = [0; size_of::<libc::sockaddr_storage>()];
        let given = address.get_mut(..call.int(2) as usize);
        call.read(1, given.ok_or(Errno::INVAL)?)?;
        fn bytes<const N: usize>(address: &[u8], at: usize) -> [u8; N] {
            std::array::from_fn(|index| address[at + index])
        }
        let port = u16::from_be_bytes(bytes(&address, 2));
        match AddressFamily::from_raw(u16::from_ne_bytes(bytes(&address, 0))) {
            AddressFamily::INET => {
                self.internet(SocketAddrV4::new(bytes(&address, 4).into(), port).into())
            }
            AddressFamily::INET6 => {
                let scope = u32::from_ne_bytes(bytes(&address, 24));
                self.internet(
                    SocketAddrV6::new(bytes::<16>(&address, 8).into(), port, 0, scope).into(),
                )
            }
            AddressFamily::UNIX => {
                let path = address[2..].split(|byte| *byte == 0).next();
                self.unix(call, Path::new(OsStr::from_bytes(path.unwrap_or_default())))
            }
            AddressFamily::NETLINK => Ok(Destination::Kernel),
            AddressFamily::UNSPEC => Ok(Destination::Unspecified),
            _ => Err(Errno::AFNOSUPPORT),
        }
    }

    fn internet(&self, address: SocketAddr) -> Result<Destination> {
        let plain = SocketAddr::new(address.ip().to_canonical(), address.port());
        if let Some(NetworkAccess { proxy, hosts }) = &self.network
            && plain != *proxy
            && !hosts.iter().any(|host| host.matches_address(address))
        {
            return Err(self.deny(unlisted_host(&plain.to_string())));
        }
        Ok(Destination::Internet(address))
    }

    fn unix(&self, call: &Syscall, path: &Path) -> Result<Destination> {
        // An abstract socket has no path by which it could be granted.
        if path.as_os_str().is_empty() {
            return Err(Errno::ACCESS);
        }
        let path = Path::new(&format!("/proc/{}/cwd", call.thread())).join(path);
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let path = std::fs::read_link(path_of(&file)).map_err(errno)?;
        if (self.grants.iter()).any(|grant| grant.allows(&path, Access::Full)) {
            return Ok(Destination::Unix(file));
        }
        if NAME_SERVICES.iter().any(|folder| path.starts_with(folder)) {
            return Err(Errno::ACCESS);
        }
        Err(self.deny(format!(
            "the sandbox does not let it connect to {0}; `sandbox: {{write: [{0}]}}` would allow \
             that, and with it all that this socket can do",
            path.display()
        )))
    }
}

impl Destination {
    fn connect(&self, socket: &OwnedFd) -> Result<()> {
        match self {
            Destination::Internet(address) => net::connect(socket, address),
            Destination::Unix(file) => net::connect(socket, &SocketAddrUnix::new(path_of(file))?),
            Destination::Kernel => net::connect(socket, &SocketAddrNetlink::new(0, 0)),
            Destination::Unspecified => net::connect_unspec(socket),
        }
    }
}

/// Returns a descriptor of the very socket that a call is about.
fn duplicate_socket(call: &Syscall) -> Result<OwnedFd> {
    let process = ProcFile::read(call.thread(), "status").and_then(|it| it.number("Tgid"));
    let process = process.and_then(|id| Pid::from_raw(id as i32));
    let process = pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
    call.check_waiting()?;
    pidfd_getfd(process, call.int(0), PidfdGetfdFlags::empty())
}

/// Connects a new socket of the same kind, and puts it in the place of the caller's. This is for
/// containers, whose default seccomp profile forbids `pidfd_getfd`. Options that were set on the
/// caller's socket are lost.
fn connect_new_socket(call: &Syscall, destination: &Destination) -> Result<()> {
    let (family, kind) = socket_kind(call)?;
    let info = ProcFile::read(call.thread(), &format!("fdinfo/{}", call.int(0)));
    let flags = info.and_then(|info| u32::from_str_radix(info.field("flags")?, 8).ok());
    let flags = flags.ok_or(Errno::BADF)?;
    let blocking = SocketFlags::from_bits_retain(flags) & SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, kind, blocking, None)?;
    let connected = destination.connect(&socket);
    if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
        call.replace_descriptor(call.int(0), &socket, flags)?;
    }
    connected
}

/// The family and type of the socket that a call is about, by the name of its protocol.
fn socket_kind(call: &Syscall) -> Result<(AddressFamily, SocketType)> {
    let (path, mut name) = (
        format!("/proc/{}/fd/{}", call.thread(), call.int(0)),
        [0; 32],
    );
    let length = rustix::fs::getxattr(path, "system.sockprotoname", &mut name[..])?;
    match &name[..length] {
        b"TCP\0" => Ok((AddressFamily::INET, SocketType::STREAM)),
        b"TCPv6\0" => Ok((AddressFamily::INET6, SocketType::STREAM)),
        b"UDP\0" => Ok((AddressFamily::INET, SocketType::DGRAM)),
        b"UDPv6\0" => Ok((AddressFamily::INET6, SocketType::DGRAM)),
        b"UNIX-STREAM\0" => Ok((AddressFamily::UNIX, SocketType::STREAM)),
        b"UNIX\0" => Ok((AddressFamily::UNIX, SocketType::DGRAM)),
        _ => Err(Errno::PROTONOSUPPORT),
    }
}
