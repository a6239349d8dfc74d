//! A server of either era on any transport, which records what it gets and does as it is told.
//!
//! It has two tools. `echo` returns its `text` argument. A call to `work` is held for the test to
//! answer. [`Mock::on`] replaces the default answer to any method.

mod defaults;
mod http;
mod instance;
mod request;
mod transports;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpSocket;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::defaults::list_method;
pub use self::http::response;
use self::http::{HttpRecord, Response};
pub use self::instance::Instance;
use self::instance::InstanceState;
pub use self::request::Request;
use self::transports::Sink;
use super::*;

type Handler = Arc<dyn Fn(Request) + Send + Sync>;
type Gate = Arc<dyn Fn(&HttpRecord) -> Option<Response> + Send + Sync>;

#[derive(Clone)]
pub struct Mock {
    pub kind: Kind,
    name: String,
    /// Keeps the port while the mock is stopped, so that connections are refused.
    reservation: Arc<TcpSocket>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    settings: Value,
    /// Merged into the answer to `initialize` or `server/discover`.
    description: Value,
    lists: HashMap<String, Value>,
    handlers: HashMap<String, Handler>,
    gate: Option<Gate>,
    tls: Option<TlsAcceptor>,
    running: CancellationToken,
    connections: usize,
    instances: Vec<Instance>,
    http_requests: Vec<HttpRecord>,
    received: Vec<Request>,
    held: Vec<Request>,
}

impl Mock {
    pub fn new(kind: Kind) -> Self {
        Self::named("mock", kind)
    }

    pub fn named(name: &str, kind: Kind) -> Self {
        let state = State {
            settings: json!({}),
            description: json!({}),
            ..State::default()
        };
        let mock = Self {
            kind,
            name: name.to_owned(),
            reservation: Arc::new(transports::bind(([127, 0, 0, 1], 0).into())),
            state: Arc::new(Mutex::new(state)),
        };
        mock.start();
        mock.tools(&["echo", "work"])
            .list(
                "prompts",
                json!([{"name": "greet", "arguments": [{"name": "whom"}]}]),
            )
            .list("resources", json!([resource(NOTES)]))
            .list("resourceTemplates", json!([]))
    }

    /// Makes a policy hook in place of an MCP server. It answers each message with what `decide`
    /// makes of it.
    pub fn hook(decide: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        Self::named("hook", MODERN_HTTP)
            .gate(move |record| Some(response(200, &[], decide(&record.message).to_string())))
    }

    /// The mock's entry in `policy.hooks`.
    pub fn hook_on(&self, point: &str) -> Value {
        merged(self.entry(), json!({"on": point}))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn change(&self, change: impl FnOnce(&mut State)) -> Self {
        change(&mut self.state());
        self.clone()
    }

    // What the gateway is told of it.

    pub fn name(&self) -> String {
        self.name.clone()
    }

    pub fn exposed(&self, name: &str) -> String {
        format!("{}__{name}", self.name)
    }

    pub fn address(&self) -> SocketAddr {
        self.reservation.local_addr().unwrap()
    }

    pub fn url(&self, host: &str) -> String {
        let scheme = if self.kind.transport == Transport::WebSocket {
            "ws"
        } else {
            "http"
        };
        let secure = if self.state().tls.is_some() { "s" } else { "" };
        format!("{scheme}{secure}://{host}:{}/mcp", self.address().port())
    }

    /// The mock's entry in `mcpServers`.
    pub fn entry(&self) -> Value {
        let url = self.url("127.0.0.1");
        let entry = match self.kind.transport {
            Transport::Stdio => {
                // Not every machine has Landlock, so tests/interop tries the sandbox.
                json!({"command": transports::relay(), "args": [self.address()], "sandbox": false})
            }
            Transport::Http => json!({"url": url}),
            Transport::Sse => json!({"url": url, "type": "sse"}),
            Transport::WebSocket => json!({"url": url, "type": "ws"}),
        };
        merged(entry, self.state().settings.clone())
    }

    pub fn settings(&self, settings: Value) -> Self {
        self.change(|state| merge(&mut state.settings, settings))
    }

    /// Further arguments for its process. With `--linger` that outlives its stdin.
    pub fn args(&self, args: &[&str]) -> Self {
        let address = self.address().to_string();
        self.settings(json!({"args": ([&[address.as_str()], args].concat())}))
    }

    // How it behaves.

    pub fn describes(&self, description: Value) -> Self {
        self.change(|state| merge(&mut state.description, description))
    }

    pub fn revision(&self, revision: &str) -> Self {
        self.describes(json!({"protocolVersion": revision}))
    }

    /// Sets `tools`, `prompts`, `resources` or `resourceTemplates`.
    pub fn list(&self, list: &str, items: Value) -> Self {
        self.change(|state| drop(state.lists.insert(list.to_owned(), items)))
    }

    pub fn tools(&self, names: &[&str]) -> Self {
        self.list("tools", names.iter().map(|name| tool(name)).collect())
    }

    pub fn on(&self, method: &str, handler: impl Fn(Request) + Send + Sync + 'static) -> Self {
        self.change(|state| drop(state.handlers.insert(method.to_owned(), Arc::new(handler))))
    }

    /// Leaves requests with this method for [`Mock::next`].
    pub fn holds(&self, method: &str) -> Self {
        self.on(method, Request::hold)
    }

    /// Lets `gate` answer HTTP requests before they count as received.
    pub fn gate(
        &self,
        gate: impl Fn(&HttpRecord) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        self.change(|state| state.gate = Some(Arc::new(gate)))
    }

    pub fn tls(&self, acceptor: TlsAcceptor) -> Self {
        self.change(|state| state.tls = Some(acceptor))
    }

    /// Closes every connection, forgets every session, and refuses new ones.
    pub async fn stop(&self) {
        self.state().running.cancel();
        self.instances().iter().for_each(Instance::end);
        let refuses = async || {
            tokio::net::TcpStream::connect(self.address())
                .await
                .is_err()
        };
        until("the mock to stop", refuses).await;
    }

    // What it has seen.

    /// Requests and notifications that it accepted, by method. Answers have the empty method.
    pub fn received(&self, method: &str) -> Vec<Request> {
        let state = self.state();
        state
            .received
            .iter()
            .filter(|request| request.method() == method)
            .cloned()
            .collect()
    }

    pub fn calls(&self) -> Vec<Request> {
        self.received("tools/call")
    }

    /// Waits for a message with this method, and returns the latest.
    pub async fn latest(&self, method: &str) -> Request {
        eventually(method, async || self.received(method).pop()).await
    }

    pub fn methods(&self) -> Vec<String> {
        self.state()
            .received
            .iter()
            .map(|request| request.method().to_owned())
            .collect()
    }

    /// Every header and byte of every message, accepted or not.
    pub fn transcript(&self) -> String {
        let state = self.state();
        let http_requests = state.http_requests.iter().map(|record| &record.message);
        let messages = http_requests.chain(state.received.iter().map(|request| &request.message));
        messages
            .map(|message| format!("{:?} {}\n", message.headers, message.raw))
            .collect()
    }

    pub fn http_requests(&self) -> Vec<HttpRecord> {
        self.state().http_requests.clone()
    }

    pub fn connections(&self) -> usize {
        self.state().connections
    }

    pub fn instances(&self) -> Vec<Instance> {
        self.state().instances.clone()
    }

    /// The instance that got the latest call.
    pub fn last_used(&self) -> Instance {
        self.calls().pop().expect("a call").instance
    }

    /// Takes the oldest held request with this method.
    pub async fn next(&self, method: &str) -> Request {
        self.take(method, |request| request.method() == method)
            .await
    }

    pub async fn next_call(&self) -> Request {
        self.next("tools/call").await
    }

    pub async fn take(&self, what: &str, wanted: impl Fn(&Request) -> bool) -> Request {
        eventually(&format!("the mock to get {what}"), async || {
            let held = &mut self.state().held;
            held.iter()
                .position(&wanted)
                .map(|index| held.remove(index))
        })
        .await
    }

    /// Tells every listening instance that `tools`, `prompts` or `resources` changed.
    pub async fn announce(&self, list: &str) {
        until("the gateway to listen for changes", async || {
            self.instances()
                .iter()
                .filter(|instance| instance.announce(list))
                .count()
                > 0
        })
        .await;
    }

    /// Waits for an instance that is subscribed to `uri`.
    pub async fn subscriber(&self, uri: &str) -> Instance {
        eventually("a subscription", async || {
            self.instances()
                .into_iter()
                .rfind(|instance| instance.is_subscribed(uri))
        })
        .await
    }

    fn open_instance(&self, stream: Option<Sink>, process: Value) -> Instance {
        let instances = &mut self.state().instances;
        let instance = Instance {
            number: instances.len(),
            process: Arc::new(process),
            ended: CancellationToken::new(),
            state: Arc::new(Mutex::new(InstanceState {
                stream,
                ..InstanceState::default()
            })),
        };
        instances.push(instance.clone());
        instance
    }
}
