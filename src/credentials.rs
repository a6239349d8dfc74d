//! The credentials that the gateway sends to servers: each user's own grant or token, or one
//! service identity.
//!
//! Each server has a `ServerCredentials`, which holds a `BearerTokenCache` for each connected user.
//! That keeps one access token fresh, and gets it from the server's `TokenSource`. The source finds
//! the authorization server through a `ProtectedResource`, and stored grants and client
//! registrations through a `CredentialStore`.

mod bearer;
mod challenge;
mod connect;
mod discovery;
mod exchange;
mod registration;
mod resource;
mod server_credentials;
mod source;
mod store;
#[cfg(test)]
mod tests;

pub use bearer::{AccessToken, BearerTokenCache};
pub use challenge::Challenge;
pub use server_credentials::ServerCredentials;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio_util::task::TaskTracker;

use crate::auth::Provider;
use crate::state::{StoreError, Vault};

/// The paths of a server's pages, each followed by its name. Every server has its own redirect URI,
/// which prevents mix-up attacks between their issuers.
pub const CONNECT_PATH: &str = "/account/connect/";
const CALLBACK_PATH: &str = "/oauth/connected/";
const DOCUMENT_PATH: &str = "/oauth/client/";

/// The state that all servers' credentials share.
pub struct Credentials {
    vault: Vault,
    /// The team's provider, if people sign in there.
    provider: Arc<ArcSwapOption<Provider>>,
    /// The base URL at which browsers reach the gateway.
    pub base: RwLock<Option<String>>,
    /// The tasks that shutdown waits for. A refresh must be stored first, or its rotated token is
    /// lost.
    cleanup: TaskTracker,
}

/// Why there is no token to send.
#[derive(Clone, Debug)]
pub enum CredentialError {
    /// The user can fix it by connecting, with these scopes besides the usual ones.
    SignIn {
        cause: String,
        scopes: Vec<String>,
    },
    Other(String),
}

impl Credentials {
    pub fn new(
        vault: Vault,
        provider: Arc<ArcSwapOption<Provider>>,
        cleanup: TaskTracker,
    ) -> Arc<Credentials> {
        Arc::new(Credentials {
            vault,
            provider,
            base: RwLock::default(),
            cleanup,
        })
    }

    /// The gateway's client ID metadata document for a server. Any name has one, so that a stranger
    /// cannot learn which servers there are.
    pub fn client_document(&self, server: &str) -> Result<Value, String> {
        let mut document = registration::client_metadata(&self.url(CALLBACK_PATH, server)?, "none");
        document["client_id"] = self.url(DOCUMENT_PATH, server)?.into();
        Ok(document)
    }

    fn url(&self, path: &str, server: &str) -> Result<String, String> {
        let base = self.base.read().clone();
        Ok(base.ok_or("the gateway has no address for browsers")? + &server_path(path, server))
    }
}

/// The path of one of a server's pages.
pub fn server_path(path: &str, server: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!("{path}{}", utf8_percent_encode(server, ESCAPED))
}

impl CredentialError {
    pub fn sign_in(cause: impl Into<String>) -> CredentialError {
        let (cause, scopes) = (cause.into(), Vec::new());
        CredentialError::SignIn { cause, scopes }
    }
}

impl From<String> for CredentialError {
    fn from(cause: String) -> CredentialError {
        CredentialError::Other(format!("no token for it could be had: {cause}"))
    }
}

impl From<StoreError> for CredentialError {
    fn from(error: StoreError) -> CredentialError {
        store_failure(error).into()
    }
}

/// Logs a store error, and returns the cause to show to users.
fn store_failure(error: StoreError) -> String {
    error.log("credentials could not be read or stored");
    "the gateway's store has failed".to_owned()
}
