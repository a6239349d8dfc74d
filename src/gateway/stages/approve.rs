//! A call that a rule says to ask about: its caller confirms it, or it waits for a person.

mod confirmation;
mod summary;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;

use crate::approvals::{Approval, ApprovalKind, ApprovalStatus, Approvals};
use crate::auth::Provider;
use crate::credentials::Credentials;
use crate::gateway::call::Call;
use crate::gateway::failure::{Failure, PendingApproval, Refusal};
use crate::gateway::observe::CallObserver;
use crate::gateway::target::Target;
use crate::outbound::ConfigServices;
use crate::policy::Decision;
use crate::protocol::{ClientCapabilities, Object, canonical};
use crate::state::{Binding, Purpose, Sealer, digest};
use crate::telemetry::Mask;
use confirmation::Confirmation;
use summary::CallSummary;

const SECRET_GONE: Refusal =
    Refusal::Unchecked("its approval was sealed with a secret that the gateway no longer has");

/// Obtains a person's approval of a call.
pub struct ApprovalGate {
    mask: Arc<Mask>,
    credentials: Arc<Credentials>,
    provider: Arc<ArcSwapOption<Provider>>,
    sealer: Sealer,
    approvals: Approvals,
    lacks_account_page: Arc<AtomicBool>,
}

impl ApprovalGate {
    pub fn new(services: &ConfigServices, sealer: &Sealer, earlier: Option<&Self>) -> Self {
        ApprovalGate {
            mask: services.mask.clone(),
            credentials: services.shared.credentials.clone(),
            provider: services.shared.provider.clone(),
            sealer: sealer.clone(),
            approvals: Approvals(services.shared.store.clone()),
            lacks_account_page: earlier
                .map_or_else(Arc::default, |old| old.lacks_account_page.clone()),
        }
    }

    pub fn disable_account_url(&self) {
        self.lacks_account_page.store(true, Ordering::Relaxed);
    }

    /// Succeeds once a person has approved the call, which is then exactly what they agreed to.
    /// `timeout` bounds the wait for a confirmation.
    pub async fn obtain(
        &self,
        call: &mut Call,
        server: &str,
        target: &Target,
        decision: &Decision,
        timeout: Duration,
        observer: &mut CallObserver<'_>,
    ) -> Result<(), Failure> {
        if !call.method.allows_input_required() {
            return Err(Refusal::cannot_ask().into());
        }
        let (key, request) =
            self.approval_request(call, server, &target.route.original_name, decision)?;
        let capabilities = call.channel.preferences.capabilities;
        let can_confirm =
            request.approvers.is_empty() && capabilities.has(ClientCapabilities::FORM);
        let approval = if can_confirm {
            let reason = decision.reason.as_deref();
            self.confirm(call, timeout, &key, request, reason, observer)
                .await?
        } else {
            self.spend(&key, &request, observer).await?
        };
        match &approval.status {
            ApprovalStatus::Approved(by) => {
                observer.note(|record| record.approved_by = Some(by.clone()));
                let meta = match &approval.sealed_meta {
                    Some(sealed) => self
                        .sealer
                        .open(binding(call, &key), sealed.as_bytes())
                        .and_then(|meta| Object::parse(&meta.into()))
                        .ok_or(SECRET_GONE)?,
                    None => Object::new(),
                };
                summary::replace_meta(call, &meta);
                Ok(())
            }
            ApprovalStatus::Declined(by) => {
                observer.note(|record| record.declined_by = Some(by.clone()));
                Err(Refusal::Declined { by: by.clone() }.into())
            }
            ApprovalStatus::Waiting => {
                let (pending, reason) = (self.pending(call, approval), decision.reason.clone());
                Err(Refusal::Waiting { pending, reason }.into())
            }
        }
    }

    /// The call as a person is shown it, and its key in the store.
    fn approval_request(
        &self,
        call: &Call,
        server: &str,
        name: &str,
        decision: &Decision,
    ) -> Result<(String, Approval), Refusal> {
        let summary = CallSummary::of(call, name)?;
        let shown_name = self.mask.apply_configured(&canonical::visible(name));
        let detail = self.mask.apply_configured(&summary.text());
        let mut request = Approval {
            user: Some(call.caller.identity.name.clone()),
            user_id: Some(call.caller.principal.user.to_string()),
            approvers: Vec::from_iter(decision.approvers.iter().map(|groups| groups.to_vec())),
            ..Approval::new(ApprovalKind::Call, server, Some(&shown_name), detail)
        };
        let approvers = serde_json::to_string(&request.approvers).unwrap_or_default();
        let matched = summary.digest(server, call.method.as_str(), name);
        let key = request.key(digest([&matched[..], approvers.as_bytes()]));
        if !summary.meta.is_empty() {
            let meta = summary.meta.to_raw();
            let seal = |meta: &Bytes| self.sealer.seal_stable(binding(call, &key), meta);
            request.sealed_meta = meta.bytes().map(seal);
        }
        Ok((key, request))
    }

    /// Has the caller confirm the call, unless it has been settled elsewhere.
    async fn confirm(
        &self,
        call: &Call,
        timeout: Duration,
        key: &str,
        mut request: Approval,
        reason: Option<&str>,
        observer: &mut CallObserver<'_>,
    ) -> Result<Approval, Refusal> {
        // The store comes first, since a client that refuses every confirmation would also refuse
        // the repeat of an approved call. Confirming needs no store, so a failed one does not stop it.
        let was_waiting = match self.approvals.take(key).await {
            Ok(Some(settled)) if settled.status != ApprovalStatus::Waiting => {
                observer.note(|record| record.approval = Some(settled.id.clone()));
                return Ok(settled);
            }
            Ok(waiting) => waiting.is_some(),
            Err(error) => {
                error.log("approvals cannot be read");
                false
            }
        };

        let answer = Confirmation::ask(call, &request, reason, timeout).await;
        observer.note(|record| record.confirmation = Some(answer.into()));
        match answer {
            Confirmation::Yes => {
                if was_waiting && let Err(error) = self.approvals.remove(key).await {
                    error.log("a confirmed call is still listed as waiting");
                }
                request.status = ApprovalStatus::Approved(call.caller.identity.name.clone());
                Ok(request)
            }
            // The call is left for its user to approve, since the client may have asked nobody.
            Confirmation::No | Confirmation::Decline | Confirmation::Cancel => {
                let filed = match self.approvals.file_unconfirmed(key, &request).await {
                    Ok(Some(approval)) => {
                        observer.note(|record| record.approval = Some(approval.id.clone()));
                        Ok(self.pending(call, approval))
                    }
                    Ok(None) => Err("too many of this user's calls are already waiting"),
                    Err(error) => {
                        error.log("approvals cannot be written");
                        Err("the gateway's store has failed")
                    }
                };
                Err(Refusal::Unconfirmed(filed))
            }
            Confirmation::Error => self.spend(key, &request, observer).await,
            Confirmation::Unanswered => {
                Err(Refusal::denied("It needs confirming, and no answer came"))
            }
        }
    }

    /// Takes the call's approval out of the store, or leaves the call waiting there.
    async fn spend(
        &self,
        key: &str,
        request: &Approval,
        observer: &mut CallObserver<'_>,
    ) -> Result<Approval, Refusal> {
        let found = self.approvals.spend(key, request).await.map_err(|error| {
            error.log("approvals cannot be read");
            Refusal::Unchecked("it needs approval, and the gateway's store has failed")
        })?;
        let found = found.ok_or(Refusal::Unchecked(
            "it needs approval, and too many of this user's calls are already waiting",
        ))?;
        observer.note(|record| record.approval = Some(found.id.clone()));
        Ok(found)
    }

    /// Adds the page on which a person can give an approval.
    fn pending(&self, call: &Call, approval: Approval) -> Box<PendingApproval> {
        // `/account` sends a browser to the provider, where the user of a key is someone else.
        let needs_key = approval.approvers.is_empty()
            && call.caller.identity.revoked.is_none()
            && self.provider.load().is_some();
        let page = if needs_key { "/key" } else { "" };
        let has_page = !self.lacks_account_page.load(Ordering::Relaxed);
        let base = self.credentials.base.read().clone().filter(|_| has_page);
        let url = base.map(|base| format!("{base}/account{page}"));
        Box::new(PendingApproval { approval, url })
    }
}

fn binding<'a>(call: &'a Call, key: &'a str) -> Binding<'a> {
    Binding {
        purpose: Purpose::Stored,
        user: &call.caller.principal.user,
        subject: key.as_bytes(),
    }
}
