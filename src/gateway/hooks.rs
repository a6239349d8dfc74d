//! HTTP hooks, which allow, deny or rewrite a call or its result. One that gives no clear answer
//! has denied.

mod hook;
mod questions;

pub use hook::Hooks;

use super::failure::Refusal;
use super::record::Record;
use super::resolve::Target;
use super::send::{Relay, Sent};
use super::{Call, Caller, Failure, Gateway};
use crate::config::HookPoint;
use crate::policy::{self, Effect};
use crate::protocol::{Method, Object, Raw, ResultType, RpcError};
use crate::spool;
use hook::{Hook, MAX_MESSAGE, Said};

/// What a hook is told of a call.
pub(super) struct About<'a> {
    pub caller: &'a Caller,
    pub method: Method,
    /// A task's tool is not known, so it has every hook that could be about its server.
    pub subject: policy::Target<'a>,
    pub params: &'a Object,
}

impl About<'_> {
    fn message(&self, on: &str) -> Object {
        let identity = &self.caller.identity;
        let mut message = Object::new()
            .with("on", Raw::of(on))
            .with(
                "user",
                Raw::of(&serde_json::json!({"name": identity.name, "groups": identity.groups})),
            )
            .with("server", Raw::of(self.subject.server))
            .with("method", Raw::of(self.method.as_str()));
        let name = if self.method == Method::CallTool {
            "tool"
        } else {
            "prompt"
        };
        for (from, to) in [
            ("name", name),
            ("uri", "uri"),
            ("ref", "ref"),
            ("argument", "argument"),
            ("arguments", "arguments"),
        ] {
            self.params
                .present(from)
                .inspect(|value| message.set(to, (*value).clone()));
        }
        message
    }
}

impl Gateway {
    fn about<'a>(&'a self, call: &'a Call, target: &'a Target) -> About<'a> {
        About {
            caller: &call.caller,
            method: call.method,
            subject: self.subject_of(target),
            params: &call.params,
        }
    }

    fn hooks_on(&self, point: HookPoint, call: &Call, target: &Target) -> Vec<&Hook> {
        match target.route.server == self.layout().built_in() {
            true => Vec::new(),
            false => self
                .hooks
                .on(point, self.subject_of(target), call.method.is_about_task()),
        }
    }

    /// Returns whether the arguments were rewritten, and so must pass the rules again.
    pub(super) async fn hook_call(
        &self,
        call: &mut Call,
        target: &Target,
        record: &mut Record<'_>,
    ) -> Result<bool, Failure> {
        let mut was_rewritten = false;
        // What follows a task's call was decided with that call.
        for hook in self
            .hooks_on(HookPoint::Call, call, target)
            .into_iter()
            .filter(|_| !call.method.is_about_task())
            .collect::<Vec<_>>()
        {
            let refusal = match hook
                .consult(self.about(call, target).message("call"), "arguments")
                .await
            {
                Said::Allow => continue,
                Said::Use(arguments)
                    if matches!(call.method, Method::CallTool | Method::GetPrompt) =>
                {
                    let arguments = arguments.to_raw();
                    record.note(|trail| {
                        trail.rewritten_by.push(hook.label.clone());
                        trail.set_arguments(self, Some(&arguments));
                    });
                    call.params.set("arguments", arguments);
                    was_rewritten = true;
                    continue;
                }
                Said::Deny(reason) => Refusal::Denied(reason),
                Said::Use(_) | Said::Nothing => Refusal::Denied(Some(
                    "A policy hook that must check it gave no decision".into(),
                )),
            };
            record.decided(Effect::Deny, Some(&hook.label));
            return Err(refusal.into());
        }
        Ok(was_rewritten)
    }

    /// `send`, with the server's questions and its answer put before their hooks.
    pub(super) async fn send_hooked(
        &self,
        call: &mut Call,
        target: &Target,
        was_approved: bool,
        record: &mut Record<'_>,
    ) -> Result<Sent, Failure> {
        let mut sent = match self.hooks_on(HookPoint::Question, call, target) {
            hooks if hooks.is_empty() => self.send(call, target, Relay::after(was_approved)).await,
            hooks => self.send_intercepting(call, target, &hooks).await,
        };
        let (hooks, about) = (
            self.hooks_on(HookPoint::Result, call, target),
            self.about(call, target),
        );
        match &mut sent {
            _ if hooks.is_empty() => {}
            Ok(Sent { result, .. }) => match (ResultType::of(result), call.method) {
                (ResultType::InputRequired, _) => {}
                (ResultType::Task, _)
                | (_, Method::GetTask | Method::CancelTask | Method::UpdateTask) => {
                    hook_task(&hooks, &about, result, Some(record)).await?;
                }
                (_, Method::CallTool)
                    if call.params.present("task").is_some()
                        && result.get("content").is_none()
                        && result.get("task").is_some() => {}
                _ => {
                    *result = hook_outcome(&hooks, &about, Ok(std::mem::take(result)), Some(record))
                        .await?
                }
            },
            // An error can give away as much as a result.
            Err(Failure::Server(error)) => {
                let result = hook_outcome(&hooks, &about, Err(error.clone()), Some(record)).await?;
                sent = Ok(Sent {
                    result,
                    lost_state: false,
                });
            }
            Err(_) => {}
        }
        sent
    }

    /// Puts the state of a task that a server sent by itself before the result hooks.
    pub(super) async fn hook_task_notice(
        &self,
        caller: &Caller,
        server: &str,
        task: &mut Object,
    ) -> Result<(), Failure> {
        let about = About {
            caller,
            method: Method::GetTask,
            subject: policy::Target::server(server),
            params: &Object::new(),
        };
        hook_task(
            &self.hooks.on(HookPoint::Result, about.subject, true),
            &about,
            task,
            None,
        )
        .await
    }
}

async fn hook_task(
    hooks: &[&Hook],
    about: &About<'_>,
    task: &mut Object,
    record: Option<&mut Record<'_>>,
) -> Result<(), Failure> {
    let outcome = match (task.present("result"), task.present("error")) {
        _ if hooks.is_empty() => return Ok(()),
        (Some(result), _) => Ok(spool::open(result)
            .await
            .ok()
            .flatten()
            .ok_or(Refusal::Withheld(None))?),
        (None, Some(error)) => Err(RpcError::read(error)),
        (None, None) => return Ok(()),
    };
    match hook_outcome(hooks, about, outcome, record).await {
        Ok(result) => {
            task.remove("error");
            task.set("status", Raw::literal("\"completed\""));
            task.set("result", result.to_raw());
            Ok(())
        }
        Err(Failure::Server(_)) => Ok(()),
        Err(failure) => Err(failure),
    }
}

/// The result, in memory, that all the hooks agree to; or the server's error, if they let that stand.
async fn hook_outcome(
    hooks: &[&Hook],
    about: &About<'_>,
    outcome: Result<Object, RpcError>,
    mut record: Option<&mut Record<'_>>,
) -> Result<Object, Failure> {
    let too_large = || {
        Refusal::Withheld(Some(
            "It is too large for the policy hook that must check it".into(),
        ))
    };
    let mut outcome = match outcome {
        Ok(result) => Ok(spool::load_members(&result, MAX_MESSAGE as u64)
            .await
            .map_err(|_| too_large())?),
        Err(error) => Err(error),
    };
    for hook in hooks {
        let message = match &outcome {
            Ok(result) => about.message("result").with("result", result.to_raw()),
            Err(error) => about
                .message("result")
                .with("error", error.members().to_raw()),
        };
        let reason = match hook.consult(message, "result").await {
            Said::Allow => continue,
            Said::Use(mut result) => {
                record.iter_mut().for_each(|record| {
                    record.note(|trail| trail.rewritten_by.push(hook.label.clone()))
                });
                // A hook replaces what the result says, not what kind of answer it is.
                result.remove(ResultType::MEMBER);
                outcome = Ok(result);
                continue;
            }
            Said::Deny(reason) => reason,
            Said::Nothing => Some("A policy hook that must check it gave no decision".into()),
        };
        record
            .into_iter()
            .for_each(|record| record.decided(Effect::Deny, Some(&hook.label)));
        return Err(Refusal::Withheld(reason).into());
    }
    outcome.map_err(Failure::Server)
}
