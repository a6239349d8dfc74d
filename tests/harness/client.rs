//! A client of either era that lets a test see and change every byte.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::LocalBoxFuture;

use super::*;

/// An MCP client, made by [`Gateway::client`]. Awaiting it performs a legacy client's handshake.
#[derive(Clone)]
pub struct Client {
    pub era: Era,
    pub address: SocketAddr,
    pub session: Option<String>,
    /// The answer to `initialize`.
    pub greeting: Message,
    path: String,
    key: Option<String>,
    revision: String,
    capabilities: Value,
    next_id: Arc<AtomicU64>,
}

impl Client {
    pub fn new(era: Era, address: SocketAddr) -> Self {
        Self {
            era,
            address,
            session: None,
            greeting: Message::default(),
            path: "/mcp".to_owned(),
            key: None,
            revision: era.newest_revision().to_owned(),
            capabilities: json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}),
            next_id: Arc::new(AtomicU64::new(1)),
        }
    }

    pub fn at(mut self, path: &str) -> Self {
        self.path = path.to_owned();
        self
    }

    pub fn key(mut self, key: &str) -> Self {
        self.key = Some(key.to_owned());
        self
    }

    pub fn user(self, user: &str) -> Self {
        self.key(&key_of(user))
    }

    pub fn revision(mut self, revision: &str) -> Self {
        self.revision = revision.to_owned();
        self
    }

    /// A client that cannot be asked to open a link, and so gets it in a result.
    pub fn without_links(self) -> Self {
        self.capabilities(json!({"elicitation": {"form": {}}}))
    }

    pub fn capabilities(mut self, capabilities: Value) -> Self {
        self.capabilities = capabilities;
        self
    }

    /// An HTTP request with the headers that this client always sends.
    pub fn http(&self, method: &'static str) -> HttpRequest {
        let mut request = HttpRequest::new(method, self.address, &self.path)
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        if self.revision.as_str() >= "2025-06-18" {
            request = request.header("mcp-protocol-version", &self.revision);
        }
        if let Some(session) = &self.session {
            request = request.header("mcp-session-id", session);
        }
        if let Some(key) = &self.key {
            request = request.header("authorization", &format!("Bearer {key}"));
        }
        request
    }

    /// A request of this client's era, with a new id.
    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.era == Modern {
            let meta = modern_meta(&self.revision, &self.capabilities);
            params = merged(json!({"_meta": meta}), params);
        }
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }

    pub fn tool_call(&self, name: &str, arguments: Value) -> Value {
        self.message("tools/call", json!({"name": name, "arguments": arguments}))
    }

    pub fn post(&self, message: &Value) -> HttpRequest {
        let mut request = self.http("POST").body(message.to_string());
        if self.era == Modern {
            request = request.header("mcp-method", string(&message["method"]));
            let params = &message["params"];
            if let Some(name) = ["name", "uri", "taskId"]
                .iter()
                .find_map(|key| params[key].as_str())
            {
                let encoded = format!("=?base64?{}?=", BASE64_STANDARD.encode(name));
                request = request.header("mcp-name", if name.is_ascii() { name } else { &encoded });
            }
        }
        request
    }

    /// Sends a request and leaves the test free to play the server.
    pub fn send(&self, message: Value) -> Call {
        Call::new(self.clone(), message)
    }

    pub fn start(&self, name: &str, arguments: Value) -> Call {
        self.send(self.tool_call(name, arguments))
    }

    /// Calls the mock's `work` tool, and returns the call as each end sees it.
    pub async fn work(&self, mock: &Mock) -> (Call, Request) {
        self.work_with(mock, json!({})).await
    }

    pub async fn work_with(&self, mock: &Mock, params: Value) -> (Call, Request) {
        let params = merged(
            json!({"name": mock.exposed("work"), "arguments": {}}),
            params,
        );
        let mut call = self.send(self.message("tools/call", params));
        let request = tokio::select! {
            biased;
            request = mock.next_call() => request,
            early = call.reply() => panic!("answered before the server had the call: {:?}", early.next().await),
        };
        (call, request)
    }

    /// A call whose stream has begun, with a progress notification.
    pub async fn work_under_way(&self, mock: &Mock) -> (Call, Request) {
        let params = json!({"_meta": {"progressToken": 1}});
        let (mut call, request) = self.work_with(mock, params).await;
        request.progress(1, "under way");
        call.next().await;
        (call, request)
    }

    /// What this client gets when the mock answers its call with `result`.
    pub async fn receive(&self, mock: &Mock, result: Value) -> Message {
        let (call, request) = self.work(mock).await;
        request.reply(result);
        call.finish().await
    }

    pub async fn request(&self, method: &str, params: Value) -> Message {
        self.post(&self.message(method, params)).answer().await
    }

    pub async fn call(&self, name: &str, arguments: Value) -> Message {
        self.post(&self.tool_call(name, arguments)).answer().await
    }

    /// Asserts that a call to the mock's `echo` tool comes back.
    pub async fn reaches(&self, mock: &Mock) -> Message {
        let answer = self
            .call(&mock.exposed("echo"), json!({"text": "there"}))
            .await;
        assert_eq!(answer.text(), "there");
        answer
    }

    pub async fn read(&self, uri: &str) -> Message {
        self.request("resources/read", json!({"uri": uri})).await
    }

    /// The items of a list, which must come in one page.
    pub async fn list(&self, list: &str) -> Value {
        let answer = self.request(&list_method(list), json!({})).await;
        assert_eq!(answer.result().get("nextCursor"), None);
        answer.result()[list].clone()
    }

    /// The sorted names of the listed tools, less the gateway's own.
    pub async fn tools(&self) -> Vec<String> {
        let mut names = column(&self.list("tools").await, "name");
        names.retain(|name| !name.starts_with("trunkline__"));
        names.sort();
        names
    }

    pub async fn listed_tool(&self, name: &str) -> Value {
        let tools = self.list("tools").await;
        let found = tools
            .as_array()
            .unwrap()
            .iter()
            .find(|tool| tool["name"] == name);
        found
            .unwrap_or_else(|| panic!("{name} is not in {tools}"))
            .clone()
    }

    /// The result of `initialize` or `server/discover`.
    pub async fn describe(&self) -> Value {
        match self.era {
            Legacy => self.greeting.result().clone(),
            Modern => self
                .request("server/discover", json!({}))
                .await
                .result()
                .clone(),
        }
    }

    /// Opens this era's long stream, for all list changes and for updates of `uris`.
    pub async fn watch(&self, uris: &[&str]) -> Reply {
        if self.era == Modern {
            let filter = json!({
                "toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true,
                "resourceSubscriptions": uris,
            });
            let listen = self.message("subscriptions/listen", json!({"notifications": filter}));
            let mut stream = self.post(&listen).send().await;
            let first = stream.next().await.unwrap();
            assert_eq!(
                first.method(),
                "notifications/subscriptions/acknowledged",
                "{first:?}"
            );
            return stream;
        }
        let stream = self
            .http("GET")
            .header("accept", "text/event-stream")
            .send()
            .await;
        assert!(stream.is_stream(), "GET got {}", stream.status);
        for uri in uris {
            self.request("resources/subscribe", json!({"uri": uri}))
                .await
                .result();
        }
        stream
    }

    /// Posts a notification or an answer, which must get an empty 202.
    pub async fn tell(&self, message: &Value) {
        let receipt = self.post(message).answer().await;
        assert_eq!((receipt.status, receipt.raw.as_str()), (202, ""));
    }

    pub fn initialize(&self) -> HttpRequest {
        let params = json!({
            "protocolVersion": self.revision,
            "capabilities": self.capabilities,
            "clientInfo": {"name": "test-client", "version": "1"},
        });
        let message = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        self.post(&message).without("mcp-protocol-version")
    }
}

impl IntoFuture for Client {
    type Output = Self;
    type IntoFuture = LocalBoxFuture<'static, Self>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            if self.era == Legacy {
                self.greeting = self.initialize().answer().await;
                self.revision = string(&self.greeting.result()["protocolVersion"]).to_owned();
                self.session = self.greeting.header("mcp-session-id").map(str::to_owned);
                self.tell(&notification("notifications/initialized", json!({})))
                    .await;
            }
            self
        })
    }
}

pub fn modern_meta(revision: &str, capabilities: &Value) -> Value {
    json!({
        VERSION_KEY: revision,
        CAPABILITIES_KEY: capabilities,
        "io.modelcontextprotocol/clientInfo": {"name": "test-client", "version": "1"},
    })
}
