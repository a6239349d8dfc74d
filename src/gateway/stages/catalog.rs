//! The requests that the catalog answers without a backend: the handshakes and the lists.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout_at;

use super::memory;
use crate::catalog::ListKind;
use crate::gateway::call::{Call, Caller};
use crate::gateway::failure::{CallResult, Failure};
use crate::gateway::servers::Servers;
use crate::gateway::sign_in;
use crate::gateway::translate::{ClientProfile, TaskIds, list_tasks};
use crate::protocol::{Method, Object, Raw, RpcError, ServerCapabilities};

/// How long a bridge waits for its user to sign in. With the wait at start-up, this is under the 30
/// seconds that clients give a server to start.
const BRIDGE_SIGN_IN_TIMEOUT: Duration = Duration::from_secs(20);

/// Answers handshakes and lists.
#[derive(derive_more::Constructor)]
pub struct CatalogResponder {
    servers: Arc<Servers>,
    task_ids: Arc<TaskIds>,
    /// Whether the gateway is only a bridge to one remote server.
    is_bridge: bool,
}

impl CatalogResponder {
    /// Answers the request, unless it is for one backend.
    pub fn answer<'a>(&'a self, call: &'a Call) -> Option<BoxFuture<'a, CallResult>> {
        Some(match call.method {
            Method::Initialize | Method::Discover => self.handshake(&call.caller).boxed(),
            Method::ListTasks => list_tasks(&self.task_ids, &call.caller).boxed(),
            method => {
                let list = ListKind::ALL.iter().find(|list| list.method() == method)?;
                self.list(call, *list).boxed()
            }
        })
    }

    /// Waits for the listings. A bridge with no listing has no tool through which a failure could
    /// show, so it fails here.
    async fn until_listed(&self, caller: &Caller) -> Result<(), Failure> {
        let (catalog, principal) = (self.servers.catalog(), &caller.principal);
        let unlisted = self.servers.first().filter(|remote| {
            let listing = || catalog.listing(remote.id(), principal);
            self.is_bridge && listing().is_none_or(|listing| listing.is_sign_in)
        });
        let Some(remote) = unlisted else {
            self.servers.wait_for_listings(caller).await;
            return Ok(());
        };
        let connected = match remote.ensure_connected(principal).await {
            // The client's first request is held up while the person signs in, since some clients
            // never list tools again.
            Err(error) if error.sign_in.is_some() => {
                let deadline = self.servers.startup_deadline() + BRIDGE_SIGN_IN_TIMEOUT;
                match timeout_at(deadline, sign_in::next_sign_in(remote, &principal.user)).await {
                    Ok(()) => remote.ensure_connected(principal).await,
                    Err(_) => Ok(()),
                }
            }
            connected => connected,
        };
        connected.map_err(|error| Failure::no_response(remote.name(), error))
    }

    async fn handshake(&self, caller: &Caller) -> CallResult {
        self.until_listed(caller).await?;
        let (view, format) = (self.servers.view(caller), ClientProfile::of(caller).format);
        let capabilities = ServerCapabilities::of_gateway(format, view.has_tasks(format));
        let mut result = Object::new().with("capabilities", capabilities);
        if let Some(instructions) = view.instructions() {
            result.set("instructions", Raw::of(&instructions));
        }
        Ok(result)
    }

    async fn list(&self, call: &Call, list: ListKind) -> CallResult {
        let (caller, cursor) = (&call.caller, call.params.get_non_null("cursor"));
        if cursor.is_some_and(|cursor| !cursor.is("\"\"")) {
            return Err(RpcError::invalid_params("Invalid cursor: every list is one page").into());
        }
        self.until_listed(caller).await?;
        let (view, client) = (self.servers.view(caller), ClientProfile::of(caller));
        let mut items = view.list(list, client.format);
        if !view.is_cached(list, client.format) {
            items = memory::reserve_list(&caller.principal.user, items)?;
        }
        let mut result = Object::new().with(list.member(), items);
        if client.has_list_ttl {
            result.set("ttlMs", Raw::of(&view.ttl_ms(list)));
        }
        Ok(result)
    }
}
