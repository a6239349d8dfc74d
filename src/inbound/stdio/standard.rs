//! Standard input and output as the runtime can wait for them. Tokio's own hand each read and write
//! to another thread, which costs more than the call does, and are left for files and terminals.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};

pub fn input() -> Box<dyn AsyncRead + Send + Unpin> {
    match open(io::stdin(), Receiver::from_owned_fd) {
        Ok(Stream::Pipe(pipe)) => Box::new(pipe),
        Ok(Stream::Socket(socket)) => Box::new(socket),
        Err(_) => Box::new(tokio::io::stdin()),
    }
}

pub fn output() -> Box<dyn AsyncWrite + Send + Unpin> {
    match open(io::stdout(), Sender::from_owned_fd) {
        Ok(Stream::Pipe(pipe)) => Box::new(pipe),
        Ok(Stream::Socket(socket)) => Box::new(socket),
        Err(_) => Box::new(tokio::io::stdout()),
    }
}

enum Stream<P> {
    Pipe(P),
    /// What Node.js gives its children.
    Socket(UnixStream),
}

/// `as_pipe` refuses whatever is no pipe.
fn open<P>(standard: impl AsFd, as_pipe: fn(OwnedFd) -> io::Result<P>) -> io::Result<Stream<P>> {
    let file = File::from(standard.as_fd().try_clone_to_owned()?);
    if !file.metadata()?.file_type().is_socket() {
        return as_pipe(file.into()).map(Stream::Pipe);
    }
    let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket).map(Stream::Socket)
}
