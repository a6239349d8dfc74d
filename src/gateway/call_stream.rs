//! A call under way, as an edge sees it: events, and then the outcome.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use super::Gateway;
use super::call::{Call, Caller};
use super::failure::Failure;
use crate::notices::{CallChannel, ChannelEvent, InputRequest};
use crate::protocol::{Method, Object};

/// A running call, which yields its events and then its outcome. Dropping it cancels the call.
pub struct CallStream {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub channel: Arc<CallChannel>,
    state: CallState,
}

enum CallState {
    /// Driven by whoever polls the stream, which spares a plain call a task of its own.
    Inline(BoxFuture<'static, Result<Object, Failure>>),
    Spawned(AbortOnDropHandle<Result<Object, Failure>>),
    Finished(Result<Object, Failure>),
    Taken,
}

/// Something that a running call has for its client.
pub enum CallEvent {
    Notification(Method, Object),
    InputRequest(InputRequest),
    Done(Result<Object, Failure>),
}

impl CallStream {
    /// Starts a call.
    pub fn start(gateway: &Arc<Gateway>, call: Call) -> CallStream {
        CallStream {
            gateway: gateway.clone(),
            caller: call.caller.clone(),
            channel: call.channel.clone(),
            state: CallState::Inline(gateway.clone().run(call).boxed()),
        }
    }

    /// Polls for the next event. `Done` comes once, after all others.
    pub fn poll_event(&mut self, cx: &mut Context) -> Poll<CallEvent> {
        self.drive(cx);
        while let Poll::Ready(event) = self.channel.poll_event(cx) {
            // From here on the client sets the pace of polling, and must not set the server's.
            self.state = match std::mem::replace(&mut self.state, CallState::Taken) {
                CallState::Inline(call) => {
                    CallState::Spawned(AbortOnDropHandle::new(tokio::spawn(call)))
                }
                other => other,
            };
            match event {
                ChannelEvent::Notification(method, params) => {
                    return Poll::Ready(CallEvent::Notification(method, params));
                }
                ChannelEvent::InputRequest(request)
                    if request.answer.is_closed() || self.is_finished() =>
                {
                    self.drive(cx)
                }
                ChannelEvent::InputRequest(mut request) => {
                    let (rewriter, params) = (&self.gateway.rewriter, &mut request.params);
                    rewriter.rewrite_input_request(
                        &self.caller,
                        &request.server,
                        request.method,
                        params,
                    );
                    return Poll::Ready(CallEvent::InputRequest(request));
                }
            }
        }
        match std::mem::replace(&mut self.state, CallState::Taken) {
            CallState::Finished(outcome) => Poll::Ready(CallEvent::Done(outcome)),
            other => {
                self.state = other;
                Poll::Pending
            }
        }
    }

    pub fn is_finished(&self) -> bool {
        match &self.state {
            CallState::Inline(_) => false,
            CallState::Spawned(task) => task.is_finished(),
            CallState::Finished(_) | CallState::Taken => true,
        }
    }

    fn drive(&mut self, cx: &mut Context) {
        let polled = match &mut self.state {
            CallState::Inline(call) => call.poll_unpin(cx),
            CallState::Spawned(task) => task
                .poll_unpin(cx)
                .map(|joined| joined.unwrap_or(Err(Failure::Panicked))),
            CallState::Finished(_) | CallState::Taken => Poll::Pending,
        };
        if let Poll::Ready(outcome) = polled {
            self.state = CallState::Finished(outcome);
        }
    }
}
