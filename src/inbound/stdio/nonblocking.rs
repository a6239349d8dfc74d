//! Non-blocking standard input and output, for pipes and sockets. Tokio's own versions hand each
//! read and write to another thread, which costs more than a call, so they are used only for files
//! and terminals.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{fcntl_getfl, fcntl_setfl, fstat};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::either::Either;

/// Returns a guard that restores the present flags of standard input and output. Making them
/// non-blocking affects every process that shares them.
pub fn restore_flags_on_drop() -> impl Send + Sync {
    let flags = (fcntl_getfl(io::stdin()), fcntl_getfl(io::stdout()));
    scopeguard::guard(flags, |(input, output)| {
        let _ = input.and_then(|flags| fcntl_setfl(io::stdin(), flags));
        let _ = output.and_then(|flags| fcntl_setfl(io::stdout(), flags));
    })
}

pub fn input() -> impl AsyncRead + Send + Unpin {
    let nonblocking = open(io::stdin(), Receiver::from_owned_fd);
    nonblocking.map_or_else(|_| Either::Right(tokio::io::stdin()), Either::Left)
}

pub fn output() -> impl AsyncWrite + Send + Unpin {
    let nonblocking = open(io::stdout(), Sender::from_owned_fd);
    nonblocking.map_or_else(|_| Either::Right(tokio::io::stdout()), Either::Left)
}

/// A pipe, or a socket pair, which is what Node.js gives its children.
type AsyncStdio<P> = Either<P, UnixStream>;

/// Makes a standard stream non-blocking. `as_pipe` fails for anything that is not a pipe.
fn open<P>(stream: impl AsFd, as_pipe: fn(OwnedFd) -> io::Result<P>) -> io::Result<AsyncStdio<P>> {
    // If stderr is the same file, it would become non-blocking too, and log lines could be lost.
    let (ours, stderr) = (fstat(&stream)?, fstat(io::stderr())?);
    if (ours.st_dev, ours.st_ino) == (stderr.st_dev, stderr.st_ino) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let file = File::from(stream.as_fd().try_clone_to_owned()?);
    if !file.metadata()?.file_type().is_socket() {
        return as_pipe(file.into()).map(Either::Left);
    }
    let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket).map(Either::Right)
}
