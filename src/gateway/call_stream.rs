//! A call under way, as an edge sees it: events, and then the outcome.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use tokio::task::AbortHandle;
use tokio_util::task::AbortOnDropHandle;

use super::Gateway;
use super::call::{Call, Caller};
use super::failure::{CallResult, Failure};
use crate::notifications::{CallChannel, ChannelEvent, InputRequest};
use crate::protocol::{Method, Object};

/// A running call, which yields its events and then its outcome. Dropping it cancels the call.
pub struct CallStream {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub channel: Arc<CallChannel>,
    /// At first it is driven by whoever polls the stream, which spares a plain call a task of its own.
    running: Fuse<BoxFuture<'static, CallResult>>,
    /// Set once the call has moved to a task.
    task: Option<AbortHandle>,
    /// Held back until the call's events have been taken.
    outcome: Option<CallResult>,
}

/// Something that a running call has for its client.
pub enum CallEvent {
    Notification(Method, Object),
    InputRequest(InputRequest),
    Done(CallResult),
}

impl CallStream {
    /// Starts a call.
    pub fn start(gateway: &Arc<Gateway>, call: Call) -> CallStream {
        CallStream {
            gateway: gateway.clone(),
            caller: call.caller.clone(),
            channel: call.channel.clone(),
            running: gateway.clone().run(call).boxed().fuse(),
            task: None,
            outcome: None,
        }
    }

    /// Polls for the next event. `Done` comes once, after all others.
    pub fn poll_event(&mut self, cx: &mut Context) -> Poll<CallEvent> {
        self.drive(cx);
        while let Poll::Ready(event) = self.channel.poll_event(cx) {
            // From here on the client sets the pace of polling, and must not set the server's.
            if self.task.is_none() && !self.running.is_terminated() {
                let call = std::mem::replace(&mut self.running, Fuse::terminated());
                let task = AbortOnDropHandle::new(tokio::spawn(call));
                self.task = Some(task.abort_handle());
                let outcome = task.map(|joined| joined.unwrap_or(Err(Failure::Panicked)));
                self.running = outcome.boxed().fuse();
            }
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
                    let (rewriter, caller) = (&self.gateway.rewriter, &self.caller);
                    let (server, params) = (&request.server, &mut request.params);
                    rewriter.rewrite_input_request(caller, server, request.method, params);
                    return Poll::Ready(CallEvent::InputRequest(request));
                }
            }
        }
        let done = self.outcome.take().map(CallEvent::Done);
        done.map_or(Poll::Pending, Poll::Ready)
    }

    pub fn is_finished(&self) -> bool {
        self.running.is_terminated() || self.task.as_ref().is_some_and(AbortHandle::is_finished)
    }

    fn drive(&mut self, cx: &mut Context) {
        if let Poll::Ready(outcome) = self.running.poll_unpin(cx) {
            self.outcome = Some(outcome);
        }
    }
}
