//! A server's timers, against a scripted server on loopback. Tests move tokio's clock forward, and
//! let it run in between, since a paused one would jump whenever a socket is waited for.

use std::convert::Infallible;

use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{self, sleep};

use super::*;
use crate::catalog::ListKind;
use crate::config::Auth;
use crate::outbound::instance::Instance;

/// A request's method, and the way to give its result.
type Received = (Value, oneshot::Sender<Value>);

/// A connected `Server`, and the other end of its connections.
struct Fixture {
    server: Arc<Server>,
    received: tokio::sync::Mutex<mpsc::Receiver<Received>>,
    _folder: TempDir,
}

impl Fixture {
    async fn start() -> Fixture {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let (sender, received) = mpsc::channel(64);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let sender = sender.clone();
                let service = service_fn(move |request| respond(request, sender.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        let mut config = crate::config::of_url(&url, None).unwrap();
        config.servers[0].idle_timeout = Duration::from_secs(600);
        config.auth = Some(Auth {
            keys: Vec::new(),
            issuers: Vec::new(),
            login: None,
        });
        let folder = tempfile::tempdir().unwrap();
        let services = ConfigServices::in_folder(&config, &folder);
        let id = services.catalog.layout().server_ids()[0];
        let fixture = Fixture {
            server: Server::start(id, config.servers.remove(0), services, None).await,
            received: received.into(),
            _folder: folder,
        };
        fixture
            .next("tools/list")
            .await
            .send(tools("work"))
            .unwrap();
        fixture.server.until_up().await;
        fixture
    }

    async fn next(&self, method: &str) -> oneshot::Sender<Value> {
        let (received, reply) = self.received.lock().await.recv().await.unwrap();
        assert_eq!(received, method);
        reply
    }

    /// Makes a user's request, which gets `result`. Returns the instance that is then theirs.
    async fn call(&self, method: Method, params: Value, result: Value) -> Arc<Instance> {
        let (user, params) = (
            Principal::of_user("author".into()),
            Raw::of(&params).object().unwrap(),
        );
        let call = self
            .server
            .call(&user, UpstreamRequest::internal(method, &params));
        let (reply, _) = tokio::join!(call, async {
            self.next(method.as_str()).await.send(result)
        });
        assert!(reply.unwrap().outcome.is_ok());
        self.server.selector.own_instance(&user).unwrap()
    }

    /// Creates a task that lives for four minutes.
    async fn create_task(&self) -> Arc<Instance> {
        let task = json!({"task": {"taskId": "1", "status": "working", "ttl": 240_000}});
        self.call(Method::CallTool, json!({"name": "work", "task": {}}), task)
            .await
    }

    fn lists(&self, tool: &str) -> bool {
        let baseline = self.server.context.catalog().baseline(self.server.id());
        baseline.unwrap().tool(tool).is_some()
    }
}

/// Answers as a legacy server with sessions. What is not routine goes to the test.
async fn respond(
    request: Request<Incoming>,
    test: mpsc::Sender<Received>,
) -> Result<Response<String>, Infallible> {
    let empty = |status| {
        Ok(Response::builder()
            .status(status)
            .body(String::new())
            .unwrap())
    };
    let body = request.into_body().collect().await.unwrap().to_bytes();
    let Ok(message) = serde_json::from_slice::<Value>(&body) else {
        return empty(StatusCode::METHOD_NOT_ALLOWED);
    };
    let result = match message["method"].as_str() {
        _ if message["id"].is_null() => return empty(StatusCode::ACCEPTED),
        Some("initialize") => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "scripted", "version": "1"},
        }),
        Some("ping") => json!({}),
        _ => {
            let (reply, result) = oneshot::channel();
            let _ = test.send((message["method"].clone(), reply)).await;
            result.await.unwrap_or_default()
        }
    };
    let response = Response::builder()
        .header("content-type", "application/json")
        .header("mcp-session-id", "session");
    let answer = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
    Ok(response.body(answer.to_string()).unwrap())
}

/// A list that need not be fetched again for a day.
fn tools(name: &str) -> Value {
    json!({"tools": [{"name": name, "inputSchema": {"type": "object"}}], "ttlMs": 86_400_000})
}

/// Moves the clock forward, and gives the timers that are due a moment to act.
async fn skip(seconds: u64) {
    time::pause();
    time::advance(Duration::from_secs(seconds)).await;
    time::resume();
    sleep(Duration::from_millis(50)).await;
}

async fn until(holds: impl Fn() -> bool) {
    let poll = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(5), poll).await.unwrap();
}

fn has_ended(instance: &Instance) -> bool {
    instance.context.stop.is_cancelled()
}

#[tokio::test]
async fn a_page_of_a_list_has_a_minute_and_then_the_last_listing_stays() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(log.reopen().unwrap());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let fixture = Fixture::start().await;
    let spare = fixture.server.pool.lock().all().remove(0);
    spare.context.mark_stale(ListKind::Tools);
    let slow = fixture.next("tools/list").await;
    skip(40).await;
    slow.send(tools("late")).unwrap();
    until(|| fixture.lists("late")).await;

    spare.context.mark_stale(ListKind::Tools);
    let _unanswered = fixture.next("tools/list").await;
    skip(60).await;
    let is_warning = |line: &str| {
        line.contains("a list could not be read, and stays as it was")
            && line.contains(r#"list="tools/list""#)
    };
    until(|| {
        std::fs::read_to_string(&log)
            .unwrap()
            .lines()
            .any(is_warning)
    })
    .await;
    assert!(fixture.lists("late"));
}

#[tokio::test]
async fn an_instance_ends_when_it_has_been_idle_since_its_last_call() {
    let fixture = Fixture::start().await;
    let call = || {
        fixture.call(
            Method::CallTool,
            json!({"name": "work"}),
            json!({"content": []}),
        )
    };
    let instance = call().await;
    skip(500).await;
    call().await;
    skip(500).await;
    assert!(!has_ended(&instance));
    skip(100).await;
    until(|| has_ended(&instance)).await;
}

#[tokio::test]
async fn a_retired_instance_stays_until_its_task_is_fetched_or_expires() {
    for is_fetched in [true, false] {
        let (fixture, id) = (Fixture::start().await, json!({"taskId": "1"}));
        let instance = fixture.create_task().await;
        fixture.server.retire();
        fixture
            .call(Method::GetTask, id.clone(), json!({"status": "completed"}))
            .await;
        skip(200).await;
        assert!(!has_ended(&instance));
        if is_fetched {
            fixture
                .call(Method::TaskResult, id, json!({"content": []}))
                .await;
        }
        skip(if is_fetched { 2 } else { 40 }).await;
        until(|| has_ended(&instance)).await;
    }
}
