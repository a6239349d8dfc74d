//! All that a transport is given besides its address.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::tap::{Tap, TapEvent};
use crate::credentials::{BearerTokenCache, ServerCredentials};
use crate::spool::Spool;
use crate::telemetry::Mask;

/// The services and the credential that one connection's transport uses.
pub struct TransportContext {
    /// The server's name, for logs and memory accounts.
    pub server: Arc<str>,
    pub mask: Arc<Mask>,
    pub spool: Spool,
    pub tap: Option<Arc<Tap>>,
    /// The source of the token that requests carry, if they carry one.
    pub bearer: Option<Arc<BearerTokenCache>>,
    /// Set if users may sign in to the server when it asks for a token.
    pub sign_in: Option<Arc<ServerCredentials>>,
    /// Cancelled when the gateway shuts down.
    pub stop: CancellationToken,
    /// The tasks that shutdown waits for.
    pub cleanup: TaskTracker,
}

impl TransportContext {
    /// Records an event, if `doctor` is listening.
    pub fn record(&self, event: impl FnOnce() -> TapEvent) {
        if let Some(tap) = &self.tap {
            tap.note(event());
        }
    }

    /// Masks and shortens a server's text, for a log line or an error.
    pub fn quote(&self, text: &str) -> String {
        self.mask.excerpt(text)
    }
}
