//! The gates as a call or a subscription meets them: each runs its stage, and a refusal ends it.

use std::sync::Arc;
use std::time::Duration;

use super::Gateway;
use super::admission::{self, Gates};
use super::backend::Backend;
use super::call::{Call, Relay};
use super::failure::{Failure, Refusal};
use super::observe::CallObserver;
use super::stages::authorize;
use super::stages::limit::LimitPermit;
use super::target::Target;
use crate::policy::{Decision, Effect, PatternTarget, Permit};
use crate::protocol::Method;

/// The permits of an admitted call, which counts as running until they are dropped.
#[derive(Default)]
pub struct Admitted {
    limit: Option<LimitPermit>,
    _share: Option<Permit>,
}

impl Admitted {
    /// Releases the limit's permit before replying: the client's next call may go to another
    /// replica and need it. A local permit needs no wait.
    pub async fn release(&mut self) {
        if let Some(LimitPermit::Shared(permit)) = &mut self.limit {
            Box::pin(permit.release()).await;
        }
    }
}

/// Admits a call or refuses it. The call may be rewritten, and its target resolved again.
pub async fn enforce(
    gateway: &Gateway,
    call: &mut Call,
    target: &mut Target,
    observer: &mut CallObserver<'_>,
) -> Result<Admitted, Failure> {
    let mut enforcer = Enforcer {
        gateway,
        call,
        target,
        observer,
        ask: None,
        admitted: Admitted::default(),
    };
    admission::admit(&mut enforcer).await?;
    Ok(enforcer.admitted)
}

struct Enforcer<'a, 'o> {
    gateway: &'a Gateway,
    call: &'a mut Call,
    target: &'a mut Target,
    observer: &'a mut CallObserver<'o>,
    /// The latest decision, if it is to ask for approval.
    ask: Option<Decision>,
    admitted: Admitted,
}

impl Enforcer<'_, '_> {
    /// The target as limits name it. A request about a task is not counted, since its call was.
    fn counted_target(&self) -> Option<PatternTarget<'_>> {
        let target = self.target.limit_target(self.gateway.layout());
        (!self.call.method.is_about_task()).then_some(target)
    }

    /// Records which limit has refused the call, if one has.
    fn refuse(&mut self, refusal: Refusal) -> Failure {
        if let Refusal::Limited(exceeded) = &refusal {
            self.observer.decided(Effect::Deny, Some(&exceeded.rule));
        }
        refusal.into()
    }

    /// Has the backend list for the caller, and resolves the call again if that changed their view.
    async fn relist(&mut self) -> Result<bool, Failure> {
        let (gateway, call) = (self.gateway, &*self.call);
        self.observer.pause();
        let listed = gateway
            .backend(self.target.route.server)
            .ensure_listed(call)
            .await;
        self.observer.resume();
        listed?;
        if Arc::ptr_eq(&self.target.view, &gateway.servers.view(&call.caller)) {
            return Ok(false);
        }
        *self.target = gateway.resolver.resolve(call, self.observer).await?;
        Ok(true)
    }

    async fn obtain_approval(&mut self, decision: Decision) -> Result<(), Failure> {
        let (gateway, target) = (self.gateway, &*self.target);
        let name = gateway.layout().server_name(target.route.server);
        let server = gateway.servers.get(target.route.server);
        let _drain_guard = server.map(|server| server.defer_drain());
        let timeout = server.map_or(Duration::MAX, |server| server.config().max_duration);
        gateway
            .approval
            .obtain(self.call, name, target, &decision, timeout, self.observer)
            .await?;

        // A server that has been removed has no rules left, and its call finishes like any other.
        let successor = gateway.successor();
        let latest = successor.as_deref().unwrap_or(gateway);
        if latest.servers.named(name).is_some() {
            let policy = latest.layout().policy();
            authorize::recheck_rules(policy, self.call, target, &decision, self.observer).await?;
        }
        let view = gateway.servers.view(&self.call.caller);
        authorize::recheck_pin(&view, target, self.observer)
    }
}

impl Gates for Enforcer<'_, '_> {
    type Error = Failure;

    fn acquire_user_permit(&mut self) -> Result<(), Failure> {
        self.observer.set_route(&self.target.route);
        let (limiter, user) = (&self.gateway.limiter, &self.call.caller.identity);
        let target = self.target.limit_target(self.gateway.layout());
        // A limit's refusal would give a hidden tool away.
        if !self.target.route.decision.is_listed() {
            return Ok(());
        }
        let share = limiter.acquire_user_permit(user, target).and_then(|share| {
            if !self.call.method.is_about_task() {
                limiter.check_local(user, target)?;
            }
            Ok(share)
        });
        self.admitted._share = share.map_err(|exceeded| self.refuse(exceeded.into()))?;
        Ok(())
    }

    async fn authorize(&mut self) -> Result<Effect, Failure> {
        let decision = authorize::authorize(self.call, self.target, self.observer).await?;
        let effect = decision.effect;
        if effect == Effect::Ask && self.call.method == Method::Subscribe {
            return Err(Refusal::cannot_ask().into());
        }
        self.ask = (effect == Effect::Ask).then_some(decision);
        Ok(effect)
    }

    /// The listing is needed if the rules read the tool's definition, and before an approval, which
    /// would be wasted on a server that is down.
    async fn refresh_listing(&mut self) -> Result<bool, Failure> {
        let (route, layout) = (&self.target.route, self.gateway.layout());
        if self.ask.is_some() || route.tool.is_some() && layout.decides_by_definition(route.server)
        {
            return Box::pin(self.relist()).await;
        }
        Ok(false)
    }

    fn prepare_request(&mut self) -> Result<(), Failure> {
        self.target.check_param_headers(self.call)?;
        self.target.set_original_name(self.call);
        // What follows waits for others, and is not the gateway's overhead.
        self.observer.pause();
        Ok(())
    }

    async fn check_limits(&mut self) -> Result<(), Failure> {
        if self.ask.is_none() && self.gateway.inspectors.is_empty() {
            return Ok(());
        }
        let Some(target) = self.counted_target() else {
            return Ok(());
        };
        let (limiter, user) = (&self.gateway.limiter, &self.call.caller.identity);
        let checked = Box::pin(limiter.check_shared(user, target)).await;
        checked.map_err(|refusal| self.refuse(refusal))
    }

    async fn inspect(&mut self) -> Result<bool, Failure> {
        let inspectors = &self.gateway.inspectors;
        if !inspectors.is_empty()
            && let Some(target) = self.target.pattern_target(self.gateway.layout())
        {
            return Box::pin(inspectors.inspect_call(self.call, target, self.observer)).await;
        }
        Ok(false)
    }

    async fn approve(&mut self) -> Result<(), Failure> {
        let decision = self.ask.take().ok_or_else(Refusal::cannot_ask)?;
        Box::pin(self.obtain_approval(decision)).await?;
        self.call.relay = Relay::Tasks;
        Ok(())
    }

    async fn charge(&mut self) -> Result<(), Failure> {
        let Some(target) = self.counted_target() else {
            return Ok(());
        };
        let (limiter, user) = (&self.gateway.limiter, &self.call.caller.identity);
        let permit = limiter.charge(user, target).await;
        self.admitted.limit = permit.map_err(|refusal| self.refuse(refusal))?;
        if self.admitted.limit.is_some() {
            self.call.relay = Relay::Tasks;
        }
        Ok(())
    }
}
