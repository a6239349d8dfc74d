//! Sending an allowed call to its server, and seeing it through for a client that cannot.

use std::sync::Arc;

use super::resolve::Target;
use super::{Call, Failure, Gateway, questions, tasks};
use crate::outbound::{Fault, Request, Server};
use crate::output::Output;
use crate::protocol::{
    ClientCapabilities, Era, Method, Object, Outcome, Raw, ResultType, RpcError, code, content,
};

const NO_COMPLETIONS: Raw = Raw::literal(r#"{"values":[]}"#);

pub struct Sent {
    pub result: Object,
    pub lost_state: bool,
}

/// The requests that one call makes of its server.
pub struct Dialogue<'a> {
    pub server: &'a Arc<Server>,
    pub call: &'a mut Call,
    /// What the server is told that the client can do.
    pub capabilities: ClientCapabilities,
    lost_state: bool,
}

impl Gateway {
    pub(super) async fn send(&self, call: &mut Call, target: &Target) -> Result<Sent, Failure> {
        let Some(server) = self.servers.get(target.route.server) else {
            let result = Box::pin(built_in(self.output.as_ref(), call, target)).await?;
            return Ok(Sent {
                result,
                lost_state: false,
            });
        };
        let offered = target
            .view
            .listing(server.id())
            .map(|listing| listing.capabilities())
            .unwrap_or_default();
        if !offered.legacy_tasks || call.caller.era == Era::Modern {
            call.params.remove("task");
        }
        self.open_related_task(call, server.id());
        let needs_task = target
            .route
            .tool
            .as_ref()
            .is_some_and(|tool| tool.requires_task);
        let must_run_task =
            needs_task && offered.legacy_tasks && call.params.present("task").is_none();

        let capabilities = call.channel.wants.capabilities & server.features();
        let mut dialogue = Dialogue {
            server,
            call,
            capabilities,
            lost_state: false,
        };
        questions::take_url_answers(&mut dialogue)?;
        let outcome = match must_run_task {
            true => Box::pin(tasks::run_legacy_task(&mut dialogue)).await?,
            false => dialogue.send_call().await?,
        };
        let result = match outcome {
            Ok(result) if ResultType::of(&result) == ResultType::Complete => result,
            other => match Box::pin(dialogue.carry_on(other)).await {
                // As a result it can be spilled, where an error would reach the model whole.
                Err(Failure::Server(error))
                    if dialogue.call.method == Method::CallTool
                        && self.is_over_cap(server, error.members()) =>
                {
                    let data = error
                        .data()
                        .and_then(Raw::json)
                        .map(|data| format!("\n{data}"))
                        .unwrap_or_default();
                    content::tool_error(&format!("The server answered with {error}{data}"))
                }
                carried_on => carried_on?,
            },
        };
        Ok(Sent {
            result,
            lost_state: dialogue.lost_state,
        })
    }
}

impl Dialogue<'_> {
    pub async fn send_call(&mut self) -> Result<Outcome, Failure> {
        self.send(self.call.method, None).await
    }

    /// Sends a request on the call's behalf, with the call's own parameters unless given others.
    pub async fn send(
        &mut self,
        method: Method,
        params: Option<&Object>,
    ) -> Result<Outcome, Failure> {
        let Call {
            caller,
            meta,
            channel,
            ..
        } = &*self.call;
        let params = params.unwrap_or(&self.call.params);
        let request = Request {
            method,
            params,
            meta,
            channel: Some(channel),
            capabilities: self.capabilities,
        };
        let reply = self
            .server
            .call(&caller.who, request)
            .await
            .map_err(|fault| self.unanswered(fault))?;
        self.lost_state |= reply.lost_state;
        let mut outcome = reply.outcome;
        if let (Ok(result), Era::Legacy) = (&mut outcome, reply.era) {
            result.remove(ResultType::MEMBER);
        }
        Ok(outcome)
    }

    /// Deals with every answer but a complete result. A modern client takes further rounds and
    /// tasks upon itself; for a legacy one the gateway does.
    async fn carry_on(&mut self, mut outcome: Outcome) -> Result<Object, Failure> {
        let is_modern = self.call.caller.era == Era::Modern;
        for round in 0..questions::MAX_ROUNDS {
            outcome = match outcome {
                Ok(result) => match ResultType::of(&result) {
                    ResultType::Complete => return Ok(result),
                    ResultType::InputRequired if is_modern => {
                        return questions::read(self, &result).map(|_| result);
                    }
                    ResultType::InputRequired => {
                        questions::answer_and_repeat(self, &result, round).await?
                    }
                    ResultType::Task if !self.capabilities.has(ClientCapabilities::TASKS) => {
                        return Err(self.unusable("a task"));
                    }
                    ResultType::Task if is_modern => return Ok(result),
                    ResultType::Task => tasks::await_modern_task(self, result).await?,
                    ResultType::Unknown => return Err(self.unusable("an unknown `resultType`")),
                },
                Err(error) => match error.code() {
                    code::URL_ELICITATION_REQUIRED if is_modern => {
                        return questions::from_url_error(self, error);
                    }
                    code::MISSING_CAPABILITY
                        if !is_modern && tasks::is_all_that_is_missing(self, &error) =>
                    {
                        self.capabilities = self.capabilities | ClientCapabilities::TASKS;
                        self.send_call().await?
                    }
                    // The gateway declares completions for all its servers.
                    code::METHOD_NOT_FOUND if self.call.method == Method::Complete => {
                        return Ok(Object::new().with("completion", NO_COMPLETIONS));
                    }
                    _ => return Err(Failure::Server(error)),
                },
            };
        }
        Err(self.unfinished(format!(
            "it was still asking after {} rounds",
            questions::MAX_ROUNDS
        )))
    }

    pub fn unanswered(&self, fault: Fault) -> Failure {
        Failure::Unanswered {
            server: self.server.name().clone(),
            fault,
        }
    }

    pub fn unfinished(&self, why: String) -> Failure {
        Failure::Unfinished {
            server: self.server.name().clone(),
            why,
        }
    }

    pub fn unusable(&self, what: &str) -> Failure {
        self.unanswered(Fault::maybe_ran(format!(
            "it answered with {what}, which this client cannot take"
        )))
    }
}

/// The gateway's own server.
async fn built_in(
    output: Option<&Output>,
    call: &Call,
    target: &Target,
) -> Result<Object, Failure> {
    let (user, name) = (&call.caller.who.user, &target.route.original);
    match (output, call.method) {
        (Some(output), Method::CallTool) => Ok(output
            .call_tool(user, name, call.params.present("arguments"))
            .await),
        (Some(output), Method::ReadResource) => {
            let read = output.read_resource(user, name).await;
            read.map_err(|why| Failure::no_resource(&target.asked_as, why).into())
        }
        _ => Err(RpcError::invalid_params("Stored output can only be read").into()),
    }
}
