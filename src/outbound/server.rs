//! A configured server: the way in for every request, which finds the caller's instance.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::dialect::Request;
use super::entry::{Entry, Services};
use super::fault::Fault;
use super::instance::{Instance, Lease};
use super::link::Link;
use super::pool::{Owner, Pool};
use super::status::{State, Status};
use super::supervisor::supervise;
use super::transport::Dialer;
use crate::catalog::ServerId;
use crate::config::{Isolation, ServerConfig};
use crate::identity::Principal;
use crate::notices::Wants;
use crate::protocol::{ClientCapabilities, Era, Method, Outcome};

const DISABLED: &str = "it is disabled, in the configuration or by --only";

pub struct Server {
    pub(super) entry: Arc<Entry>,
    pub(super) dialer: Dialer,
    pub(super) status: Status,
    /// Whether it keeps nothing between requests, which makes isolation moot.
    pub(super) is_stateless: AtomicBool,
    pub(super) live_links: AtomicUsize,
    pool: Mutex<Pool>,
}

pub struct Reply {
    pub outcome: Outcome,
    pub era: Era,
    /// Whether this is the first tool result since the caller's instance lost its state.
    pub lost_state: bool,
}

impl Server {
    /// Lists the server's stored baseline, and starts it in the background.
    pub async fn start(id: ServerId, config: ServerConfig, services: Arc<Services>) -> Arc<Server> {
        let server = Arc::new(Server {
            dialer: Dialer::default(),
            entry: Arc::new(Entry::new(id, config, services)),
            status: Status::new(),
            is_stateless: AtomicBool::new(false),
            live_links: AtomicUsize::new(0),
            pool: Mutex::default(),
        });
        if server.config().disabled {
            server.status.set(&server.entry, State::Disabled, DISABLED);
        } else {
            server
                .status
                .set(&server.entry, State::Pending, "it is starting");
            super::publish::restore(&server.entry).await;
            let spare = Instance::new(server.entry.clone());
            server.with_pool(|pool| pool.spare = Some(spare.clone()));
            server.supervise(spare);
        }
        server
    }

    pub fn id(&self) -> ServerId {
        self.entry.id
    }

    pub fn name(&self) -> &Arc<str> {
        &self.entry.name
    }

    pub fn config(&self) -> &ServerConfig {
        &self.entry.config
    }

    /// The capabilities of clients that this server may use.
    pub fn features(&self) -> ClientCapabilities {
        self.entry.features
    }

    pub fn state(&self) -> State {
        self.status.state()
    }

    pub async fn until_settled(&self) {
        self.status.until_settled().await;
    }

    pub async fn call(
        self: &Arc<Self>,
        who: &Principal,
        request: Request<'_>,
    ) -> Result<Reply, Fault> {
        let (lease, mut link) = self.reach(who).await?;
        let outcome = lease.request(&mut link, request).await?;
        let can_tell = request.method == Method::CallTool
            && outcome.is_ok()
            && lease.inbox.owner.get().is_some();
        let lost_state = can_tell && lease.lost_state.swap(false, Ordering::Relaxed);
        Ok(Reply {
            outcome,
            era: link.connection.era(),
            lost_state,
        })
    }

    /// Waits until the caller's instance is up, and gives its era.
    pub async fn wake(self: &Arc<Self>, who: &Principal) -> Result<Era, Fault> {
        Ok(self.reach(who).await?.1.connection.era())
    }

    /// Whether the caller has an instance running that no other user shares.
    pub fn has_own_instance(&self, who: &Principal) -> bool {
        self.own_link(who).is_some()
    }

    /// Passes on a change in what a client wants, if it has an instance running.
    pub async fn adjust(&self, who: &Principal, wants: Wants) {
        if let Some(link) = self
            .own_link(who)
            .filter(|link| link.needs_preparing(wants))
        {
            link.prepare(wants).await;
        }
    }

    /// The server is told at the client's next call, on which it can then ask.
    pub fn roots_changed(&self, who: &Principal) {
        self.own_link(who).inspect(|link| {
            link.connection
                .inbox
                .awaits_roots
                .store(true, Ordering::Relaxed)
        });
    }

    pub fn end_session(&self, who: &Principal) {
        self.with_pool(|pool| {
            if let Some(instance) = pool.owned.get(&Some(who.clone())).cloned() {
                pool.remove(&instance);
            }
            pool.take_bereft(who);
        });
    }

    fn own_link(&self, who: &Principal) -> Option<Arc<Link>> {
        let owner = Some(self.owner_for(who)?);
        self.pool.lock().owned.get(&owner)?.current_link()
    }

    fn owner_for(&self, who: &Principal) -> Owner {
        match self.config().isolation {
            _ if self.is_stateless.load(Ordering::Relaxed) => None,
            Isolation::Shared => None,
            Isolation::User => Some(who.user_wide()),
            Isolation::Session => Some(who.clone()),
        }
    }

    /// The caller's instance, started if need be, and its link.
    async fn reach(self: &Arc<Self>, who: &Principal) -> Result<(Lease, Arc<Link>), Fault> {
        // Whose instance it is depends on the server's era, which connecting may reveal or change.
        for _ in 0..4 {
            let owner = self.owner_for(who);
            let (lease, is_spare) = self.lease(&owner)?;
            let link = lease.link().await?;
            if !is_spare && owner.is_none() == self.is_shared(&link) {
                return Ok((lease, link));
            }
            self.is_stateless
                .store(link.connection.is_stateless(), Ordering::Relaxed);
        }
        Err(Fault::not_sent("it keeps changing between protocol eras"))
    }

    /// The caller's instance, even if it is down for now.
    pub(super) async fn hold(self: &Arc<Self>, who: &Principal) -> Result<Lease, Fault> {
        match self.reach(who).await {
            Ok((lease, _)) => Ok(lease),
            Err(fault) => self
                .pool
                .lock()
                .owned
                .get(&self.owner_for(who))
                .map(Instance::lease)
                .ok_or(fault),
        }
    }

    pub(super) fn is_shared(&self, link: &Link) -> bool {
        self.config().isolation == Isolation::Shared || link.connection.is_stateless()
    }

    /// Leases the owner's instance or, while that would be the spare and it is not up, the spare.
    fn lease(self: &Arc<Self>, owner: &Owner) -> Result<(Lease, bool), Fault> {
        if let Some(instance) = self.pool.lock().owned.get(owner) {
            return Ok((instance.lease(), false));
        } else if self.config().disabled {
            return Err(Fault::not_sent(DISABLED));
        }
        self.with_pool(|pool| {
            if let Some(instance) = pool.owned.get(owner) {
                return Ok((instance.lease(), false));
            }
            let instance = match pool.spare.clone().filter(|_| !self.entry.is_personal) {
                Some(spare) if spare.current_link().is_none() => return Ok((spare.lease(), true)),
                Some(spare) => {
                    pool.spare = None;
                    owner.iter().for_each(|owner| spare.give_to(owner.clone()));
                    spare
                }
                None => {
                    pool.make_room(self.config().max_instances)?;
                    let instance = Instance::new(self.entry.clone());
                    owner
                        .iter()
                        .for_each(|owner| instance.give_to(owner.clone()));
                    self.supervise(instance.clone());
                    instance
                }
            };
            let was_bereft = owner.as_ref().is_some_and(|owner| pool.take_bereft(owner));
            instance.lost_state.store(was_bereft, Ordering::Relaxed);
            pool.owned.insert(owner.clone(), instance.clone());
            Ok((instance.lease(), false))
        })
    }

    fn supervise(self: &Arc<Self>, instance: Arc<Instance>) {
        self.entry
            .services
            .cleanup
            .spawn(supervise(self.clone(), instance));
    }

    fn with_pool<T>(&self, change: impl FnOnce(&mut Pool) -> T) -> T {
        let mut pool = self.pool.lock();
        let outcome = change(&mut pool);
        let gauge = self
            .entry
            .services
            .metrics
            .server_instances
            .with_label_values(&[&*self.entry.name]);
        gauge.set(pool.len() as i64);
        outcome
    }

    pub(super) fn on_ready(&self, instance: &Arc<Instance>) {
        // No user can take over a process that was started with nobody's folder.
        if self.entry.is_personal && instance.inbox.owner.get().is_none() {
            self.with_pool(|pool| pool.remove(instance));
        }
    }

    /// Returns once it has taken the instance out of the pool for being idle.
    pub(super) async fn until_idle(&self, instance: &Arc<Instance>) {
        let idle_timeout = self.config().idle_timeout;
        let idle_for = || {
            instance
                .idle_since()
                .map(|since| since.elapsed())
                .unwrap_or_default()
        };
        // A remote server's unowned instance costs little, and keeps its state and baseline current.
        let is_kept = || !self.entry.is_process() && instance.inbox.owner.get().is_none();
        loop {
            let is_removed = self.with_pool(|pool| {
                let is_idle =
                    idle_for() >= idle_timeout && !is_kept() && self.state() != State::Pending;
                is_idle.then(|| pool.remove(instance)).is_some()
            });
            if is_removed {
                return;
            }
            sleep(idle_timeout.checked_sub(idle_for()).unwrap_or(idle_timeout)).await;
        }
    }
}
