//! Finds the instance of a server that is the caller's, and starts it if need be.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::credentials::UserCredentials;
use super::lifecycle::Lifecycle;
use super::pool::{InstanceOwner, InstancePool};
use super::status::ServerStatus;
use crate::config::Isolation;
use crate::credentials::{BearerTokenCache, CredentialError};
use crate::identity::Principal;
use crate::notifications::CallChannel;
use crate::outbound::context::{ClientRoots, ServerContext};
use crate::outbound::error::{UpstreamError, UpstreamErrorKind};
use crate::outbound::instance::{Instance, InstanceLease};
use crate::outbound::memory::READING_INTERVAL;
use crate::outbound::session::ServerLink;
use crate::protocol::{ClientCapabilities, Era};

/// How often an instance is chosen for one request before the server counts as unstable.
const MAX_CHOICES: usize = 6;
const NOT_CONNECTED: &str = "you have not connected your account there";

/// A leased instance, and the link to send on.
pub type Acquired = (InstanceLease, Arc<ServerLink>);

/// Chooses the instance that serves a caller, by the server's isolation and era and by the caller's
/// credential and roots.
#[derive(Clone)]
pub struct InstanceSelector {
    pub context: Arc<ServerContext>,
    pub status: Arc<ServerStatus>,
    pub pool: Arc<Mutex<InstancePool>>,
    pub user_credentials: Arc<UserCredentials>,
    pub lifecycle: Arc<Lifecycle>,
}

impl InstanceSelector {
    /// The instance that `caller` would call, if it exists.
    pub fn own_instance(&self, caller: &Principal) -> Option<Arc<Instance>> {
        let owner = self.owner_for(caller);
        self.pool.lock().get(&owner)
    }

    /// The link of the caller's instance, if that is up and no other user shares it.
    pub fn own_link(&self, caller: &Principal) -> Option<Arc<ServerLink>> {
        let owner = Some(self.owner_for(caller)?);
        let instance = self.pool.lock().get(&owner)?;
        instance.current_link()
    }

    /// The configured isolation, unless the caller's session has its own instance because of its
    /// roots.
    fn isolation_for(&self, caller: &Principal) -> Isolation {
        let has_session_instance = self.context.features.has(ClientCapabilities::ROOTS)
            && caller.session.is_some()
            && self.pool.lock().get(&Some(caller.clone())).is_some();
        if has_session_instance {
            Isolation::Session
        } else {
            self.context.config.isolation
        }
    }

    pub fn owner_for(&self, caller: &Principal) -> InstanceOwner {
        self.owner_under(self.isolation_for(caller), caller)
    }

    fn owner_under(&self, isolation: Isolation, caller: &Principal) -> InstanceOwner {
        let credentials = &self.context.credentials;
        match isolation {
            _ if credentials.is_in_use()
                && matches!(credentials.cached_bearer(&caller.user), Some(Some(_))) =>
            {
                Some(self.personal_owner(isolation, caller))
            }
            _ if self.status.is_stateless() => None,
            Isolation::Shared => None,
            Isolation::User => Some(caller.user_wide()),
            Isolation::Session => Some(caller.clone()),
        }
    }

    fn personal_owner(&self, isolation: Isolation, caller: &Principal) -> Principal {
        match isolation {
            Isolation::Session if !self.status.is_stateless() => caller.clone(),
            _ => caller.user_wide(),
        }
    }

    /// Leases the caller's instance, starting it if need be, and returns it with its link.
    pub fn acquire(
        &self,
        caller: &Principal,
    ) -> impl Future<Output = Result<Acquired, UpstreamError>> {
        self.acquire_under(self.isolation_for(caller), caller)
    }

    /// Like `acquire`, but picks an instance that has the roots of this call's client, or gives
    /// them to one.
    pub async fn acquire_with_roots(
        &self,
        caller: &Principal,
        channel: &CallChannel,
    ) -> Result<Acquired, UpstreamError> {
        let (lease, link) = self.acquire(caller).await?;
        let held = &lease.context.roots;
        if link.connection.era() == Era::Modern || link.is_shared() {
            return Ok((lease, link));
        }
        held.clear_if_another_clients(channel, link.connection.notify_roots_changed())
            .await;
        if !held.are_used() {
            return Ok((lease, link));
        }
        let roots = match held.of_session(caller.session) {
            Some(roots) => roots,
            None => ClientRoots::request(channel, &self.context.name).await?,
        };
        let session_owner = Principal {
            user: caller.user.clone(),
            session: Some(roots.client),
        };
        let is_user_wide = (lease.context.owner.get()).is_some_and(|owner| owner.session.is_none());
        let has_session_instance =
            is_user_wide && self.pool.lock().get(&Some(session_owner.clone())).is_some();
        if !has_session_instance && link.set_roots(&roots).await? {
            return Ok((lease, link));
        }
        let (lease, link) = self
            .acquire_under(Isolation::Session, &session_owner)
            .await?;
        link.set_roots(&roots).await?;
        Ok((lease, link))
    }

    async fn acquire_under(
        &self,
        isolation: Isolation,
        caller: &Principal,
    ) -> Result<Acquired, UpstreamError> {
        // Whose instance it is depends on the server's era, which connecting may reveal or change.
        // So the choice is repeated until the link agrees with it. No request has been sent yet.
        let mut mismatched: Option<Arc<ServerLink>> = None;
        for _ in 0..MAX_CHOICES {
            if let Some(cluster) = self.status.cluster_to_ask(caller) {
                let admitted = Box::pin(cluster.admit(&caller.user)).await;
                admitted.map_err(UpstreamError::not_sent)?;
            }
            if self.context.credentials.is_in_use()
                && self.status.may_start()
                && let Some(own) = Box::pin(self.acquire_personal(isolation, caller)).await?
            {
                if own.0.context.owner.get() == Some(&self.personal_owner(isolation, caller)) {
                    return Ok(own);
                }
                continue;
            }
            let owner = self.owner_under(isolation, caller);
            let running = self.pool.lock().lease(&owner);
            let (lease, is_spare) = if let Some(lease) = running {
                (lease, false)
            } else {
                Box::pin(self.wait_for_room(|can_wait| self.lease(&owner, can_wait))).await?
            };
            let link = match lease.link().await {
                // This attempt has shown that the server needs a sign-in, which the caller may have.
                Err(_) if self.context.credentials.is_required() => continue,
                link => link?,
            };
            if !is_spare && owner.is_none() == link.is_shared() {
                return Ok((lease, link));
            }
            let is_stateless = link.connection.is_stateless();
            self.status.set_stateless(is_stateless);
            // Of two links that disagree, the older has yet to find that the era has changed.
            if let Some(other) = mismatched.replace(link.clone())
                && other.connection.is_stateless() != is_stateless
            {
                let older = std::cmp::min_by_key(link, other, |link| link.opened);
                let mut changed = UpstreamError::not_sent("its era has changed");
                changed.kind = UpstreamErrorKind::Changed;
                older.connection.mark_failed(&changed);
            }
        }
        Err(UpstreamError::not_sent(
            "it keeps changing between protocol eras",
        ))
    }

    /// Leases the caller's instance, even if it is down for now.
    pub async fn lease_even_if_down(
        &self,
        caller: &Principal,
    ) -> Result<InstanceLease, UpstreamError> {
        match self.acquire(caller).await {
            Ok((lease, _)) => Ok(lease),
            Err(error) => {
                let owner = self.owner_for(caller);
                self.pool.lock().lease(&owner).ok_or(error)
            }
        }
    }

    /// Repeats `lease` while it waits for other processes to start, for up to `startupTimeout`.
    async fn wait_for_room<T>(
        &self,
        lease: impl Fn(bool) -> Result<Option<T>, UpstreamError>,
    ) -> Result<T, UpstreamError> {
        let began = Instant::now();
        loop {
            if let Some(leased) = lease(began.elapsed() < self.context.config.startup_timeout)? {
                return Ok(leased);
            }
            sleep(READING_INTERVAL).await;
        }
    }

    /// Leases the owner's instance. The flag is true if it is the spare instead, which the owner is
    /// to get once it has connected.
    fn lease(
        &self,
        owner: &InstanceOwner,
        can_wait: bool,
    ) -> Result<Option<(InstanceLease, bool)>, UpstreamError> {
        let mut pool = self.pool.lock();
        if let Some(lease) = pool.lease(owner) {
            return Ok(Some((lease, false)));
        } else if !self.status.may_start() {
            let (state, cause) = (self.status.state().as_str(), self.status.cause());
            return Err(UpstreamError::not_sent(format!("it is {state}: {cause}")));
        }
        let instance = match pool
            .spare
            .clone()
            .filter(|_| !self.context.has_user_folders)
        {
            Some(spare) if spare.current_link().is_none() => {
                return Ok(Some((spare.lease(), true)));
            }
            Some(spare) => {
                pool.spare = None;
                if let Some(owner) = owner {
                    spare.give_to(owner.clone());
                }
                Some(spare)
            }
            None => self
                .lifecycle
                .start_instance(&mut pool, owner, None, can_wait)?,
        };
        Ok(instance.map(|instance| (pool.insert_and_lease(owner.clone(), instance), false)))
    }

    /// Like `acquire`, with the caller's own credential. Returns `None` if they have none and need
    /// none.
    async fn acquire_personal(
        &self,
        isolation: Isolation,
        caller: &Principal,
    ) -> Result<Option<Acquired>, UpstreamError> {
        let is_required = self.context.credentials.is_required();
        let bearer = match self.context.credentials.cached_bearer(&caller.user) {
            Some(Some(bearer)) if !bearer.ended.is_cancelled() => Some(bearer),
            Some(None) if !is_required => None,
            _ => self.user_credentials.reload(&caller.user).await?,
        };
        let not_connected =
            || (self.context).credential_error(CredentialError::sign_in(NOT_CONNECTED));
        let bearer = match bearer {
            Some(bearer) => bearer,
            None if is_required => return Err(not_connected()),
            None => return Ok(None),
        };
        let lease = self.wait_for_room(|can_wait| {
            if bearer.ended.is_cancelled() {
                return Err(not_connected());
            }
            self.lease_personal(self.personal_owner(isolation, caller), &bearer, can_wait)
        });
        let lease = lease.await?;
        match lease.link().await {
            Ok(link) => Ok(Some((lease, link))),
            Err(_) if bearer.ended.is_cancelled() => Err(not_connected()),
            Err(error) => Err(error),
        }
    }

    fn lease_personal(
        &self,
        owner: Principal,
        bearer: &Arc<BearerTokenCache>,
        can_wait: bool,
    ) -> Result<Option<InstanceLease>, UpstreamError> {
        let (owner, mut pool) = (Some(owner), self.pool.lock());
        if let Some(instance) = pool.get(&owner) {
            if (instance.context.user_bearer.get()).is_some_and(|own| Arc::ptr_eq(own, bearer)) {
                return Ok(Some(instance.lease()));
            }
            pool.remove(&instance);
        }
        let bearer = Some(bearer.clone());
        let instance = (self.lifecycle).start_instance(&mut pool, &owner, bearer, can_wait)?;
        Ok(instance.map(|instance| pool.insert_and_lease(owner, instance)))
    }
}
