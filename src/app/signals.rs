//! The signals that ask the gateway to stop.

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{StartError, because};

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// The terminal has closed. Left to its default, this would orphan the servers' children.
    hangup: Signal,
}

impl Signals {
    pub fn new() -> Result<Signals, StartError> {
        let of = |kind| signal(kind).map_err(because("cannot handle signals"));
        Ok(Signals {
            terminate: of(SignalKind::terminate())?,
            interrupt: of(SignalKind::interrupt())?,
            hangup: of(SignalKind::hangup())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            _ = self.hangup.recv() => {}
        }
    }
}
