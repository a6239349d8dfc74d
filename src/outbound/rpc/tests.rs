//! A connection over an in-memory transport, with the test in the place of a legacy server.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio::time::advance;

use super::Connection;
use crate::catalog::ServerId;
use crate::config::{self};
use crate::identity::{Principal, SessionId};
use crate::notifications::{CallChannel, ChannelEvent, ClientPreferences};
use crate::outbound::context::{ConfigServices, InstanceContext, ServerContext};
use crate::outbound::request::UpstreamRequest;
use crate::outbound::transport::{FrameSink, QueueReceiver, TransportHandle, write_queue};
use crate::protocol::{ClientCapabilities, Method, Object, Raw};
use crate::spool::Collected;

const HOUR: Duration = Duration::from_secs(3600);

/// The server's end of a connection.
struct FakeServer {
    connection: Arc<Connection>,
    input: QueueReceiver<Connection>,
    _data_dir: TempDir,
}

/// A call that the server has read.
struct Call {
    id: Value,
    channel: Arc<CallChannel>,
    task: JoinHandle<()>,
}

impl FakeServer {
    /// An instance that every user shares.
    fn shared() -> FakeServer {
        // Nothing connects to this address.
        let config = config::of_url("http://127.0.0.1:1/mcp", None).unwrap();
        let data_dir = tempfile::tempdir().unwrap();
        let mut entry = config.servers[0].clone();
        entry.client_features.elicitation = true;
        entry.client_features.sampling = true;
        let server = ServerContext::new(
            ServerId(0),
            entry,
            ConfigServices::in_folder(&config, &data_dir),
        );
        let instance = InstanceContext::new(Arc::new(server));
        let (connection, input) =
            write_queue(|queue| Connection::new(instance, TransportHandle::Queue(queue)));
        FakeServer {
            connection,
            input,
            _data_dir: data_dir,
        }
    }

    fn of_one_user() -> FakeServer {
        let server = FakeServer::shared();
        let owner = Principal::of_user("ann".into());
        server.connection.instance.owner.set(owner).unwrap();
        server
    }

    async fn read(&mut self) -> Value {
        serde_json::from_slice(&self.input.next().await.unwrap().body).unwrap()
    }

    async fn write(&self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        let frame = Ok(Collected::Memory(message.to_string().into()));
        self.connection.on_frame(frame, None).await;
    }

    /// Calls a tool as the client with this session. A modern HTTP client has none.
    async fn call(&mut self, tool: &str, session: Option<u8>) -> Call {
        let channel = CallChannel::new(ClientPreferences {
            session_id: session.map(|byte| SessionId([byte; 16])),
            capabilities: ClientCapabilities::ELICITATION | ClientCapabilities::ALL_SAMPLING,
            ..ClientPreferences::default()
        });
        let params = Object::new().with("name", Raw::of(tool));
        let (connection, own) = (self.connection.clone(), channel.clone());
        let task = tokio::spawn(async move {
            let request = UpstreamRequest {
                channel: Some(&own),
                ..UpstreamRequest::internal(Method::CallTool, &params)
            };
            let _ = connection.call(request, None, Duration::MAX).await;
        });
        let id = self.read().await["id"].take();
        Call { id, channel, task }
    }

    /// Makes a call and cancels it. Returns its id.
    async fn cancelled_call(&mut self, tool: &str, session: Option<u8>) -> Value {
        let call = self.call(tool, session).await;
        call.task.abort();
        assert_eq!(self.read().await["params"]["requestId"], call.id);
        call.id
    }

    /// Sends an input request. Returns the parameters that the call's client gets, or else the
    /// message of the error that the server gets.
    async fn request(&mut self, method: &str, params: Value, call: &Call) -> Result<Value, String> {
        let request = json!({"id": "input", "method": method, "params": params});
        self.write(request).await;
        let event = poll_fn(|cx| call.channel.poll_event(cx)).now_or_never();
        let Some(ChannelEvent::InputRequest(request)) = event else {
            return Err(self.read().await["error"]["message"].to_string());
        };
        request.answer.send(Ok(Object::new())).unwrap();
        assert_eq!(self.read().await["result"], json!({}));
        Ok(request.params.to_raw().parse().unwrap())
    }

    async fn elicit(&mut self, call: &Call) -> Result<String, String> {
        let params = json!({"message": "Sure?"});
        let params = self.request("elicitation/create", params, call).await?;
        Ok(params["message"].as_str().unwrap().into())
    }
}

fn warned(calls: &str) -> Result<String, String> {
    Ok(format!(
        "The server may be asking this for an earlier, cancelled call of {calls}, and not for the present call.\n\nSure?"
    ))
}

#[tokio::test(start_paused = true)]
async fn an_elicitation_warns_of_another_clients_cancelled_call_until_that_is_answered() {
    for (first, second) in [(Some(1), Some(2)), (Some(1), None), (None, None)] {
        let mut server = FakeServer::of_one_user();
        let cancelled = server.cancelled_call("delete", first).await;
        let call = server.call("read", second).await;
        advance(Duration::from_secs(30)).await;
        assert!(
            server
                .elicit(&call)
                .await
                .unwrap_err()
                .contains("just cancelled")
        );
        for later in [Duration::from_secs(1), 24 * HOUR] {
            advance(later).await;
            assert_eq!(server.elicit(&call).await, warned("`delete`"));
        }
        server.write(json!({"id": cancelled, "result": {}})).await;
        advance(Duration::from_millis(1)).await;
        assert_eq!(server.elicit(&call).await.unwrap(), "Sure?");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clients_own_cancelled_call_needs_no_warning() {
    let mut server = FakeServer::of_one_user();
    server.cancelled_call("delete", Some(1)).await;
    let call = server.call("read", Some(1)).await;
    assert_eq!(server.elicit(&call).await.unwrap(), "Sure?");
}

#[tokio::test(start_paused = true)]
async fn sampling_goes_on_unchanged_after_a_cancellation() {
    let mut server = FakeServer::of_one_user();
    server.cancelled_call("delete", None).await;
    advance(HOUR).await;
    let (call, params) = (server.call("read", None).await, json!({"messages": []}));
    let delivered = server.request("sampling/createMessage", params.clone(), &call);
    assert_eq!(delivered.await, Ok(params));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_on_a_shared_instance_never_asks_another_user() {
    let mut server = FakeServer::shared();
    server.cancelled_call("delete", Some(1)).await;
    advance(HOUR).await;
    let call = server.call("read", Some(2)).await;
    assert!(
        server
            .elicit(&call)
            .await
            .unwrap_err()
            .contains("nobody was asked")
    );
}

#[tokio::test(start_paused = true)]
async fn a_warning_names_the_newest_three_tools() {
    let mut server = FakeServer::of_one_user();
    for tool in ["a", "b", "c", "d", "d"] {
        server.cancelled_call(tool, None).await;
    }
    advance(HOUR).await;
    let call = server.call("read", None).await;
    let expected = warned("`d` or `c` or `b` or another tool");
    assert_eq!(server.elicit(&call).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_4096_later_ones_have_pushed_out_is_still_warned_of() {
    let mut server = FakeServer::of_one_user();
    server.cancelled_call("delete", Some(1)).await;
    for _ in 0..4096 {
        server.cancelled_call("read", Some(2)).await;
    }
    let call = server.call("read", Some(2)).await;
    assert_eq!(server.elicit(&call).await, warned("another tool"));
}
