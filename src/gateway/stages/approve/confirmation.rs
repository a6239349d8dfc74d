//! The form in which a caller confirms their own call, and what their client answers.

use std::time::Duration;

use crate::approvals::Approval;
use crate::gateway::call::Call;
use crate::protocol::{Object, Raw};

/// The form's schema. It has a field, since some clients accept an empty form without showing it.
const SCHEMA: Raw = Raw::literal(
    r#"{"type":"object","properties":{"confirm":{"type":"boolean","title":"Allow this call","default":false}},"required":["confirm"]}"#,
);

/// What the client answered. None of these shows that a person refused: `claude -p` cancels and
/// `codex exec` cancels or declines without asking anyone.
/// The audit has the variant's name, in lower case.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Confirmation {
    Yes,
    /// The form came back without its box ticked.
    No,
    Decline,
    Cancel,
    /// A JSON-RPC error.
    Error,
    Unanswered,
}

impl Confirmation {
    /// Asks the caller to confirm. The answer comes back on the call's own channel, so nothing that
    /// a request carries can forge it.
    pub async fn ask(
        call: &Call,
        approval: &Approval,
        reason: Option<&str>,
        timeout: Duration,
    ) -> Confirmation {
        let message = format!(
            "Allow {} of `{}` on the server `{}`?\n{}Arguments: {}",
            call.method.as_str(),
            approval.name.as_deref().unwrap_or_default(),
            approval.server,
            reason.map_or(String::new(), |reason| format!("{reason}\n")),
            approval.detail,
        );
        let params = Object::new()
            .with("message", Raw::of(&message))
            .with("requestedSchema", SCHEMA);
        match call.elicit(params, timeout).await {
            Some(Ok(answer)) => Confirmation::read(&answer),
            Some(Err(_)) => Confirmation::Error,
            None => Confirmation::Unanswered,
        }
    }

    fn read(answer: &Object) -> Confirmation {
        let content = answer.object("content");
        let is_ticked = content.is_some_and(|content| content.is_true("confirm"));
        match answer.string("action").as_deref() {
            Some("accept") if is_ticked => Confirmation::Yes,
            Some("decline") => Confirmation::Decline,
            Some("cancel") => Confirmation::Cancel,
            _ => Confirmation::No,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::approvals::ApprovalKind;
    use crate::catalog::Layout;
    use crate::gateway::call::Caller;
    use crate::identity::Identity;

    use crate::protocol::{Era, Method};

    #[tokio::test(start_paused = true)]
    async fn a_silent_client_has_not_answered_once_the_timeout_has_passed() {
        let identity = Identity::named("ada", Vec::new());
        let caller = Caller::new(identity, None, Layout::MERGED, Era::Modern);
        let call = Call::plain(caller, Method::CallTool, Object::new());
        let approval = Approval::new(ApprovalKind::Call, "db", Some("drop"), "{}".into());
        let (began, timeout) = (Instant::now(), Duration::from_secs(3600));
        let answer = Confirmation::ask(&call, &approval, None, timeout).await;
        assert_eq!((answer.into(), began.elapsed()), ("unanswered", timeout));
    }
}
