//! A legacy server's requests: pings, which the gateway answers, and questions for a client.

use std::future::ready;
use std::sync::{Arc, Weak};

use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::inbox::Roots;
use super::incoming::Stream;
use crate::notices::Channel;
use crate::protocol::{
    ClientCapabilities, Method, Object, Outcome, Raw, Request, RpcError, code, meta, write,
};

/// Half of a connection's errands, so that pings and cancellations always get through.
const MAX_OPEN: usize = 512;

struct Question {
    connection: Weak<Connection>,
    method: Method,
    params: Object,
    needed: ClientCapabilities,
    stream: Stream,
    /// The calls that have carried it.
    tried: Vec<Arc<Channel>>,
}

impl Connection {
    pub(super) fn on_request(self: &Arc<Self>, request: Request, stream: Stream) {
        let answer =
            |id: &Raw, outcome| self.send_later(ready(Some(write::response(id, &outcome))));
        if let Err(wide) = request.params.check_width() {
            return answer(
                &request.id,
                Err(RpcError::invalid_params(format!("Invalid params: {wide}"))),
            );
        }
        let needed = match ClientCapabilities::needed_for(request.method, &request.params) {
            _ if request.method == Method::Ping => return answer(&request.id, Ok(Object::new())),
            None if request.method == Method::TaskResult => {
                let outcome = self.question_tasks.answer(request.method, &request.params);
                return match self.crowding() {
                    Some(error) => answer(&request.id, Err(error)),
                    None => self.answer_unless_withdrawn(request.id, outcome),
                };
            }
            None if matches!(request.method, Method::GetTask | Method::CancelTask) => {
                let outcome = self.question_tasks.answer(request.method, &request.params);
                return self
                    .send_later(async move { Some(write::response(&request.id, &outcome.await)) });
            }
            None => return answer(&request.id, Err(request.method_not_found())),
            Some(needed) => needed,
        };
        let Request {
            id,
            method,
            mut params,
            ..
        } = request;
        let as_task = params.remove("task").filter(|task| task.is_object());
        let mut question = Question {
            connection: Arc::downgrade(self),
            method,
            params,
            needed,
            stream,
            tried: Vec::new(),
        };
        let first = self.refusal(needed).map_or_else(
            || {
                question
                    .put(self)
                    .ok_or_else(|| self.nobody(needed, stream))
            },
            Err,
        );
        if method == Method::ListRoots {
            self.inbox.roots.send_replace(if first.is_ok() {
                Roots::Asked
            } else {
                Roots::Wanted
            });
        }
        let answered = match first {
            Ok(answered) => answered,
            Err(error) => return answer(&id, Err(error)),
        };
        if let Some(wanted) = as_task {
            let created = self.question_tasks.create(&wanted).map(|task| {
                let state = task.state().to_raw();
                let run = async move { task.run(question.until_answered(answered)).await };
                tokio::spawn(self.while_alive(run));
                Object::new().with("task", state)
            });
            return answer(&id, created);
        }
        self.answer_unless_withdrawn(id, question.until_answered(answered));
    }

    /// Until then the request counts as an open question.
    fn answer_unless_withdrawn(
        self: &Arc<Self>,
        id: Raw,
        outcome: impl Future<Output = Outcome> + Send + 'static,
    ) {
        let (key, withdrawn) = (
            id.bytes().cloned().unwrap_or_default(),
            CancellationToken::new(),
        );
        self.questions.lock().insert(key.clone(), withdrawn.clone());
        let forget = scopeguard::guard((Arc::downgrade(self), key), |(connection, key)| {
            connection
                .upgrade()
                .and_then(|connection| connection.questions.lock().remove(&key));
        });
        self.send_later(async move {
            let _forget = forget;
            let outcome = withdrawn.run_until_cancelled(outcome).await?;
            Some(write::response(&id, &outcome))
        });
    }

    fn refusal(&self, needed: ClientCapabilities) -> Option<RpcError> {
        if !self.entry().features.has(needed) {
            let why = format!(
                "This server's `clientFeatures` in the gateway do not include {}.",
                needed.name()
            );
            return Some(RpcError::new(code::METHOD_NOT_FOUND, why));
        }
        self.crowding()
    }

    fn crowding(&self) -> Option<RpcError> {
        (self.questions.lock().len() >= MAX_OPEN)
            .then(|| RpcError::internal(format!("{MAX_OPEN} questions are already open.")))
    }

    fn nobody(&self, needed: ClientCapabilities, stream: Stream) -> RpcError {
        let why = match (stream, self.inbox.owner.get()) {
            (None, None) => "The gateway cannot tell whose call raised this request.".to_owned(),
            _ => format!("No calling client supports {}.", needed.name()),
        };
        RpcError::new(code::METHOD_NOT_FOUND, why)
    }
}

type Answered = tokio::sync::oneshot::Receiver<Outcome>;

impl Question {
    /// Puts it on a call that has not carried it yet, at best one whose client is there now.
    fn put(&mut self, connection: &Connection) -> Option<Answered> {
        let fits = |channel: &Arc<Channel>| {
            channel.wants.capabilities.has(self.needed)
                && !self.tried.iter().any(|tried| Arc::ptr_eq(tried, channel))
        };
        let attended = connection.channel_for(self.stream, |channel| {
            fits(channel) && channel.is_attended()
        });
        let channel = attended.or_else(|| connection.channel_for(self.stream, fits))?;
        let may_be_anothers = self.stream.is_none() && connection.board.calls() > 1;
        let answered = channel.ask(
            connection.entry().name.clone(),
            self.method,
            self.params.clone(),
            may_be_anothers,
        );
        self.tried.push(channel);
        Some(answered)
    }

    /// A call that ends before it could ask hands the question on, as it may not have been its own.
    async fn until_answered(mut self, first: Answered) -> Outcome {
        let mut answer = first.await.ok();
        while answer.is_none()
            && let Some(again) = self
                .connection
                .upgrade()
                .and_then(|connection| self.put(&connection))
        {
            answer = again.await.ok();
        }
        if let Some(connection) = self
            .connection
            .upgrade()
            .filter(|_| self.method == Method::ListRoots)
        {
            connection.inbox.roots.send_replace(if answer.is_some() {
                Roots::Settled
            } else {
                Roots::Wanted
            });
        }
        let mut answer =
            answer.ok_or_else(|| RpcError::internal("The client gave no answer."))??;
        // The client knows the task by another id, and may not name one of its choosing.
        meta::remove_from(&mut answer, meta::RELATED_TASK);
        if let Some(task) = self
            .params
            .object("_meta")
            .and_then(|mut meta| meta.remove(meta::RELATED_TASK))
        {
            answer.edit("_meta", |meta| meta.set(meta::RELATED_TASK, task));
        }
        Ok(answer)
    }
}
