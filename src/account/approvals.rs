//! The approvals section of `/account`: the calls that wait for this user's answer, and this user's
//! calls that wait for someone else's.

use http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;

use super::context::PageContext;
use super::page::{ErrorPage, PageResult, error_page, redirect, time_ago};
use crate::approvals::{Approval, Approver, SettleError};
use crate::identity::Identity;
use crate::protocol::canonical::visible;

/// The most calls on one page. Arguments are shown whole, and each call may have 1 MiB of them.
const MAX_SHOWN: usize = 20;

#[derive(Deserialize)]
struct ApprovalForm {
    id: String,
    answer: ApprovalAnswer,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ApprovalAnswer {
    Approve,
    Decline,
}

/// Lists the pending approvals that the user may see.
pub async fn section(context: &PageContext<'_>, identity: &Identity) -> Result<Markup, ErrorPage> {
    let approver = Approver::Person(identity);
    let mut waiting = context.gateway.approvals.waiting(approver).await?;
    waiting.sort_by_key(|call| call.objection(approver).is_some());
    Ok(html! { section #approvals {
        h2 { "Approvals" }
        @if waiting.is_empty() { p.faint { "Nothing is waiting for you." } }
        ul { @for call in waiting.iter().take(MAX_SHOWN) { li { (waiting_call(context, call, approver)) } } }
        @if waiting.len() > MAX_SHOWN { p.faint { (waiting.len() - MAX_SHOWN) " more wait behind these." } }
    } })
}

fn waiting_call(context: &PageContext, call: &Approval, approver: Approver) -> Markup {
    let text = |text: &Option<String>| visible(text.as_deref().unwrap_or_default());
    let groups: Vec<_> = call.approvers.iter().map(|any| any.join(" or ")).collect();
    html! {
        .row {
            div {
                strong { (text(&call.name)) } " on " (call.server)
                .faint { "Called by " (text(&call.user)) ", " (time_ago(call.since)) " · " code { (call.id) } }
            }
            @if call.objection(approver).is_none() {
                form.actions method="post" action=(context.site.path("/account/approvals")) {
                    input type="hidden" name="id" value=(call.id);
                    button name="answer" value="decline" { "Decline" }
                    button.primary name="answer" value="approve" { "Approve" }
                }
            } @else {
                span.faint { "Waits for someone else in " (groups.join(" and in ")) }
            }
        }
        pre { (call.detail) }
    }
}

pub async fn answer(context: &PageContext<'_>) -> PageResult {
    let ApprovalForm { id, answer } = context.request.form()?;
    let identity = context.session.require_user().await?;
    let approver = Approver::Person(&identity);
    let is_approved = answer == ApprovalAnswer::Approve;
    let settled = context.gateway.decide_approval(&id, approver, is_approved);
    let (status, reason) = match settled.await {
        Ok(_) => return Ok(redirect(&context.site.path("/account"))),
        Err(SettleError::Store(error)) => return Err(error.into()),
        Err(reason @ SettleError::Unknown) => (StatusCode::NOT_FOUND, reason),
        Err(reason @ SettleError::Forbidden(_)) => (StatusCode::FORBIDDEN, reason),
    };
    let text = format!("Nothing was done: {reason}.");
    Err(error_page(status, "Not answered", &text))
}
