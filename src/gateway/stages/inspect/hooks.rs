//! HTTP hooks, the inspectors that allow, deny or rewrite a call, its result or an input request. A
//! hook that gives no clear answer has denied.

use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use tower::BoxError;

use super::inspector::{CallInfo, Inspection, Inspector, Interest, ServerText};
use crate::config::{HookConfig, HookPoint};
use crate::gateway::translate::as_request;
use crate::net::HttpClient;
use crate::policy::PatternTarget;
use crate::protocol::{Method, Object, Outcome, Raw, ResultType, headers, strict};
use crate::spool;
use crate::telemetry::Mask;

/// The most that is sent to a hook or taken from it.
const MAX_MESSAGE: usize = 64 << 20;

const NO_DECISION: &str = "A policy hook that must check it gave no decision";

/// The configured hooks, in the order of the configuration.
pub struct Hooks(pub(in crate::gateway) Vec<Box<dyn Inspector>>);

impl Hooks {
    pub fn new(configured: &[HookConfig], mask: Mask) -> Result<Hooks, BoxError> {
        let (mask, mut hooks) = (Arc::new(mask), Hooks(Vec::new()));
        for config in configured {
            let mut headers = config.headers.clone();
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(headers::JSON));
            hooks.0.push(Box::new(Hook {
                client: HttpClient::new(&config.url, headers, &config.extra_roots)?,
                config: config.clone(),
                mask: mask.clone(),
            }));
        }
        Ok(hooks)
    }
}

struct Hook {
    config: HookConfig,
    client: HttpClient,
    mask: Arc<Mask>,
}

#[async_trait]
impl Inspector for Hook {
    fn label(&self) -> &Arc<str> {
        &self.config.label
    }

    fn interest(&self, info: CallInfo) -> Interest {
        // Any of a server's calls may carry another's input request or log message.
        let drops_logs = self.reaches(HookPoint::Result, info.target.server);
        Interest {
            intercepts: drops_logs || self.reaches(HookPoint::InputRequest, info.target.server),
            drops_logs,
            answers_input_requests: self.covers(HookPoint::InputRequest, info),
        }
    }

    async fn inspect_call(&self, info: CallInfo<'_>) -> Inspection {
        if !self.covers(HookPoint::Call, info) {
            return Inspection::Skip;
        }
        let has_arguments = matches!(info.call.method, Method::CallTool | Method::GetPrompt);
        let message = message(info, "call");
        match self.consult(message, "arguments", NO_DECISION).await {
            Inspection::Replace(_) if !has_arguments => Inspection::Deny(Some(NO_DECISION.into())),
            inspection => inspection,
        }
    }

    async fn inspect_output(&self, server: &str, text: &mut ServerText<'_>) -> Inspection {
        match text {
            ServerText::Outcome(info, outcome) if self.covers(HookPoint::Result, *info) => {
                self.inspect_outcome(*info, outcome).await
            }
            ServerText::InputRequest {
                info,
                method,
                params,
                is_ambiguous,
            } if self.matches(HookPoint::InputRequest, info.target)
                || *is_ambiguous && self.reaches(HookPoint::InputRequest, server) =>
            {
                let request = as_request(*method, params.to_raw());
                let message = message(*info, "question").with("question", request);
                let if_failed = "a hook that must check the question gave no decision";
                self.consult(message, "answer", if_failed).await
            }
            // A result hook is not shown these, so a server must not get text past it in them.
            ServerText::Error(_) | ServerText::Cause(_) | ServerText::Notification(_)
                if self.reaches(HookPoint::Result, server) =>
            {
                Inspection::Deny(None)
            }
            _ => Inspection::Skip,
        }
    }
}

impl Hook {
    /// Whether it is for this call. A request about a task was decided with the task's call.
    fn covers(&self, point: HookPoint, info: CallInfo) -> bool {
        !info.call.method.is_about_task() && self.matches(point, info.target)
    }

    fn matches(&self, point: HookPoint, target: PatternTarget) -> bool {
        self.config.on == point && self.config.patterns.iter().any(|one| one.matches(target))
    }

    /// Whether it could match any tool of the server.
    fn reaches(&self, point: HookPoint, server: &str) -> bool {
        self.config.on == point && self.config.patterns.iter().any(|one| one.reaches(server))
    }

    async fn inspect_outcome(&self, info: CallInfo<'_>, outcome: &mut Outcome) -> Inspection {
        let (member, value) = match outcome {
            Ok(result) => {
                let Ok(loaded) = spool::load_members(result, MAX_MESSAGE as u64).await else {
                    return Inspection::Unreadable(
                        "It is too large for the policy hook that must check it",
                    );
                };
                *result = loaded;
                ("result", result.to_raw())
            }
            Err(error) => ("error", error.members().to_raw()),
        };
        let message = message(info, "result").with(member, value);
        match self.consult(message, "result", NO_DECISION).await {
            Inspection::Replace(mut result) => {
                // A hook replaces what the result says, not what kind of answer it is.
                result.remove(ResultType::MEMBER);
                *outcome = Ok(result);
                Inspection::Rewritten
            }
            inspection => inspection,
        }
    }

    /// Asks the hook. `replacement` is the member in which it may give something to use instead, and
    /// `if_failed` is the reason for the denial if it fails, times out or makes no sense.
    async fn consult(&self, message: Object, replacement: &str, if_failed: &str) -> Inspection {
        let decided = self.exchange(message, replacement).await;
        decided.unwrap_or_else(|cause| {
            let (hook, cause) = (&*self.config.label, self.mask.excerpt(&cause));
            tracing::warn!(
                hook,
                cause,
                "a hook gave no decision, which counts as a denial"
            );
            Inspection::Deny(Some(if_failed.into()))
        })
    }

    async fn exchange(&self, message: Object, replacement: &str) -> Result<Inspection, String> {
        let body = message.to_raw().bytes().cloned().unwrap_or_default();
        let response = self
            .client
            .send(http::Method::POST, body, MAX_MESSAGE, self.config.timeout)
            .await?;
        if !response.status().is_success() {
            return Err(format!("it answered HTTP {}", response.status()));
        }
        let answer =
            Object::parse(response.body()).filter(|_| !strict::nests_too_deep(response.body()));
        let answer = answer.ok_or("its answer is no JSON object, or nests too deeply")?;
        // A misspelled member could be a rewrite that would otherwise be silently skipped.
        let known = ["action", "reason", replacement];
        strict::check_keys(&answer, &known)?;
        for (key, value) in answer.iter() {
            let name = key.name();
            if !known.contains(&&*name) && !value.is("null") {
                return Err(format!("its answer has the unknown member `{name}`"));
            }
        }
        let (action, reason) = (answer.string("action"), answer.string("reason"));
        match (action.as_deref(), answer.get_non_null(replacement)) {
            (Some("deny"), _) => Ok(Inspection::Deny(reason.map(|text| format!("{text:.2048}")))),
            (Some("allow"), None) => Ok(Inspection::Allow),
            (Some("allow"), Some(value)) => value
                .object()
                .map(Inspection::Replace)
                .ok_or(format!("its `{replacement}` is no object")),
            _ => Err("its `action` is neither \"allow\" nor \"deny\"".into()),
        }
    }
}

/// What a hook is told of a call.
fn message(CallInfo { call, target }: CallInfo, on: &str) -> Object {
    let identity = &call.caller.identity;
    let user = serde_json::json!({"name": identity.name, "groups": identity.groups});
    let mut message = Object::new()
        .with("on", Raw::of(on))
        .with("user", Raw::of(&user))
        .with("server", Raw::of(target.server))
        .with("method", Raw::of(call.method.as_str()));
    let mut params = call.params.clone();
    for name in ["name", "uri", "ref", "argument", "arguments"] {
        let member = match name {
            "name" if call.method == Method::CallTool => "tool",
            "name" => "prompt",
            name => name,
        };
        if let Some(value) = params.remove(name).filter(|value| !value.is("null")) {
            message.set(member, value);
        }
    }
    for (name, members) in [("otherParams", &params), ("_meta", &call.meta)] {
        if !members.is_empty() {
            message.set(name, members.to_raw());
        }
    }
    message
}
