//! The signals that ask the gateway to stop.

use std::io::{IsTerminal, stderr};

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{StartError, because};

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// The terminal has closed. Left to its default, this would orphan the servers' children.
    hangup: Option<Signal>,
}

impl Signals {
    pub fn new() -> Result<Signals, StartError> {
        let of = |kind| signal(kind).map_err(because("cannot handle signals"));
        Ok(Signals {
            terminate: of(SignalKind::terminate())?,
            interrupt: of(SignalKind::interrupt())?,
            // Under `nohup` there is no terminal, and the signal must stay ignored.
            hangup: stderr()
                .is_terminal()
                .then(|| of(SignalKind::hangup()))
                .transpose()?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
    }
}
