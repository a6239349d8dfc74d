//! Every way a call can fail, and the words in which a refusal is explained.

use std::sync::Arc;

use derive_more::{Display, From};

use crate::approvals::Approval;
use crate::catalog::ListKind;
use crate::outbound::{Delivery, UpstreamError};
use crate::policy::LimitError;
use crate::protocol::{Object, Raw, RpcError, code};
use crate::telemetry::CallOutcome;

/// A call's result, or why it has none.
pub type CallResult = Result<Object, Failure>;

/// Why a call has no result. It displays as the message for the model.
#[derive(Clone, Debug, Display, From)]
pub enum Failure {
    /// The request is invalid.
    #[from]
    Request(RpcError),
    #[from]
    #[display("{}", _0.text())]
    Refused(Refusal),
    /// The server gave no answer.
    #[display("{}", no_answer(server, error))]
    Unanswered {
        server: Arc<str>,
        error: UpstreamError,
    },
    /// The user must connect their account at the server first.
    #[display(
        "Sign-in needed for the server `{server}`: {cause}. Nothing was run. Ask the user to open this link \
         in their browser, and try again when they have finished. Do not open it yourself.\n{link}"
    )]
    SignIn {
        server: Arc<str>,
        cause: String,
        link: String,
    },
    /// The server needed something of the client, and did not get it.
    #[display("Not completed: the server `{server}` needed an answer from the client, but {why}.")]
    Unfinished { server: Arc<str>, why: String },
    /// The server's own error.
    Server(RpcError),
    /// The call has run, and there is no room for its result.
    #[display("Result dropped: the request has run, but {_0}.")]
    ResultDropped(&'static str),
    /// The call's task has panicked.
    #[display("Outcome unknown: the gateway lost the call.")]
    Panicked,
}

/// Why the gateway itself stopped a call: by policy, or because it is overloaded or cannot check it.
#[derive(Clone, Debug, From)]
pub enum Refusal {
    /// A rule or an inspector denied it, perhaps with a reason.
    Denied(Option<String>),
    Declined {
        by: String,
    },
    /// The client did not confirm it. It waits for approval instead, or cannot, for this reason.
    Unconfirmed(Result<Box<PendingApproval>, &'static str>),
    Waiting {
        pending: Box<PendingApproval>,
        reason: Option<Arc<str>>,
    },
    /// A pinned tool is new or has changed, and no operator has reviewed it.
    Unreviewed {
        is_new: bool,
    },
    #[from]
    Limited(LimitError),
    /// A required check cannot be made, or the gateway is overloaded.
    Unchecked(&'static str),
    /// The call has run, and a hook stopped its result.
    ResultDenied(Option<String>),
}

/// A call that waits for approval, and the page on which a person can give it.
#[derive(Clone, Debug)]
pub struct PendingApproval {
    pub approval: Approval,
    /// `None` on stdio.
    pub url: Option<String>,
}

impl PendingApproval {
    /// How to go on, for the model to tell its user.
    fn instructions(&self) -> String {
        let Approval { id, approvers, .. } = &self.approval;
        let groups: Vec<_> = approvers.iter().map(|any| any.join(" or ")).collect();
        let approver = match &groups[..] {
            [] => "they".into(),
            _ => format!("another user, of {},", groups.join(" and of ")),
        };
        let page = self.url.as_ref().map(|url| format!("at {url} or "));
        format!(
            "{approver} can approve it {}with `trunkline approve {id}`. Afterwards repeat the call with exactly \
             the same arguments. Do not approve it yourself or work around this.",
            page.unwrap_or_default()
        )
    }
}

impl Failure {
    /// The failure for a name that does not exist. Hidden names get it too, so that the two cannot
    /// be told apart.
    pub fn unknown(list: ListKind, name: &Raw) -> Failure {
        let text = name.string().unwrap_or_default();
        Failure::Request(match list {
            ListKind::Tools => RpcError::invalid_params(format!("Unknown tool: {text:.200}")),
            ListKind::Prompts => RpcError::invalid_params(format!("Unknown prompt: {text:.200}")),
            ListKind::Resources | ListKind::Templates => {
                Failure::no_resource(name, format!("Resource not found: {text:.200}"))
            }
        })
    }

    pub fn invalid_params(message: impl AsRef<str>) -> Failure {
        RpcError::invalid_params(message).into()
    }

    pub fn no_resource(uri: &Raw, message: String) -> RpcError {
        RpcError::new(code::RESOURCE_NOT_FOUND, message)
            .with_data(Object::new().with("uri", uri.clone()).to_raw())
    }

    pub fn no_response(server: &Arc<str>, error: UpstreamError) -> Failure {
        let server = server.clone();
        Failure::Unanswered { server, error }
    }

    /// The failure for a request that is turned away under overload.
    pub fn overloaded(why: &'static str) -> Failure {
        Refusal::Unchecked(why).into()
    }

    /// The machine-readable details, for `_meta` or `error.data`.
    pub fn details(&self) -> Option<Raw> {
        let (key, value) = match self {
            Failure::SignIn { link, .. } => ("trunkline/signIn", Raw::of(link)),
            Failure::Refused(
                Refusal::Waiting { pending, .. } | Refusal::Unconfirmed(Ok(pending)),
            ) => ("trunkline/approval", Raw::of(&pending.approval.id)),
            Failure::Refused(Refusal::Limited(exceeded)) => (
                "trunkline/retryAfterMs",
                Raw::of(&exceeded.retry_after?.as_micros().div_ceil(1000)),
            ),
            _ => return None,
        };
        Some(Object::new().with(key, value).to_raw())
    }

    /// How metrics and the audit count this failure.
    pub fn outcome(&self) -> CallOutcome {
        match self {
            Failure::Refused(Refusal::Limited(_)) => CallOutcome::Limited,
            Failure::Refused(Refusal::Waiting { .. }) | Failure::SignIn { .. } => {
                CallOutcome::Waiting
            }
            Failure::Refused(Refusal::Unchecked(_)) => CallOutcome::Unavailable,
            Failure::Refused(_) => CallOutcome::Denied,
            Failure::Unanswered { error, .. } if error.delivery == Delivery::MaybeRan => {
                CallOutcome::UnknownOutcome
            }
            Failure::Unanswered { .. } => CallOutcome::Unavailable,
            Failure::Panicked => CallOutcome::UnknownOutcome,
            Failure::Request(_)
            | Failure::Unfinished { .. }
            | Failure::Server(_)
            | Failure::ResultDropped(_) => CallOutcome::Error,
        }
    }
}

impl Refusal {
    pub fn denied(reason: &str) -> Refusal {
        Refusal::Denied(Some(reason.into()))
    }

    pub fn cannot_ask() -> Refusal {
        Refusal::denied("It needs approval, which only a call, a prompt or a read can be given")
    }

    /// The message for the model. It gives a reason, since a model that is given none looks for
    /// another way.
    fn text(&self) -> String {
        const STOP: &str = "Do not retry or work around this; tell the user.";
        let because = |reason: Option<&str>| {
            reason
                .map(|reason| format!(": {}", reason.trim().trim_end_matches('.')))
                .unwrap_or_default()
        };
        match self {
            Refusal::Denied(reason) => format!(
                "Denied by policy{}. Nothing was sent to the server. {STOP}",
                because(reason.as_deref())
            ),
            Refusal::Declined { by } => {
                format!("Declined: {by} did not approve this call, so it was not run. {STOP}")
            }
            Refusal::Unconfirmed(Ok(pending)) => format!(
                "Declined: the client did not confirm this call, so it was not run. If the user refused it, do not \
                 retry. If the client asked nobody, as in a non-interactive run, tell the user that {}",
                pending.instructions()
            ),
            Refusal::Unconfirmed(Err(why)) => format!(
                "Declined: the client did not confirm this call, so it was not run. It cannot wait for approval, \
                 since {why}. {STOP}"
            ),
            Refusal::Waiting { pending, reason } => format!(
                "Waiting for approval{}. The call was not run. Tell the user that {}",
                because(reason.as_deref()),
                pending.instructions()
            ),
            Refusal::Unreviewed { is_new } => format!(
                "Held: this tool {}, and is not run until an operator has reviewed it with `trunkline approve`. {STOP}",
                if *is_new {
                    "is new"
                } else {
                    "has changed since it was approved"
                }
            ),
            Refusal::Limited(limit) => format!(
                "Rate limited: the limit is {}. The call was not run. Try again {}.",
                limit.what,
                match limit.retry_after {
                    Some(wait) => format!("in {} s", wait.as_secs_f64().ceil()),
                    None => "when a running call has ended".into(),
                }
            ),
            Refusal::Unchecked(why) => format!("Not run: {why}. Try again later."),
            Refusal::ResultDenied(reason) => format!(
                "Result withheld by policy{}. The call itself has run. {STOP}",
                because(reason.as_deref())
            ),
        }
    }
}

fn no_answer(server: &str, error: &UpstreamError) -> String {
    let cause = &error.cause;
    match error.delivery {
        Delivery::NotSent => format!("Not run: the server `{server}` is unavailable: {cause}"),
        Delivery::Rejected => {
            format!("Not run: the server `{server}` turned the request away: {cause}")
        }
        Delivery::MaybeRan => format!(
            "Outcome unknown: the request went to the server `{server}` and may have run, so it was not sent again. \
             Check its effect before you repeat it. The cause: {cause}"
        ),
    }
}
