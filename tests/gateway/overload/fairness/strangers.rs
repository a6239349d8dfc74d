//! Callers without a credential, who flood the listeners and the log.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, ChildStderr, Stdio};

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::fixtures::overload::{shed, small};
use crate::harness::fixtures::sign_in::{Fixture, Provider, query_of};
use crate::harness::*;

const DROPPED: &str = "trunkline_dropped_log_lines_total";
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Opens an HTTP/2 connection with 200 requests for `/mcp`, and room for `window` bytes of each
/// response's body. Also returns how many of the responses have a body, and so stay open.
async fn unread_streams(address: SocketAddr, window: u8) -> (TcpStream, usize) {
    let mut sent = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    sent.extend(frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, window]));
    for stream in (1..400).step_by(2) {
        let get = b"\x82\x86\x04\x04/mcp\x01\x09localhost";
        sent.extend(frame(HEADERS, END_STREAM | END_HEADERS, stream, get));
    }
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(&sent).await.unwrap();
    let (mut answered, mut open) = (0, 0);
    while answered < 200 {
        let mut head = [0; 9];
        socket.read_exact(&mut head).await.unwrap();
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        socket.read_exact(&mut payload).await.unwrap();
        if head[3] == HEADERS {
            answered += 1;
            open += usize::from(head[4] & END_STREAM == 0);
        }
    }
    (socket, open)
}

#[tokio::test]
async fn streams_that_are_never_read_take_only_the_anonymous_share() {
    for window in [0, 1] {
        let mock = Mock::new(MODERN_HTTP);
        let gateway = small([&mock]).await;
        let flood = join_all((0..20).map(|_| unread_streams(gateway.address, window)));
        let strangers = promptly("the responses' heads", flood).await;
        let open: usize = strangers.iter().map(|(_, open)| open).sum();
        assert_eq!(open, 2048 + strangers.len());
        assert_eq!(shed(&gateway, "anonymous").await, 20 * 200 - open);

        let user = gateway.client(Modern).user("bystander");
        user.reaches(&mock).await;
        let call = user.post(&user.tool_call("mock__echo", json!({})));
        assert!(!call.over_http2().answer().await.failed());
        let newcomer = HttpRequest::new("GET", gateway.address, "/mcp").over_http2();
        assert_eq!(newcomer.send().await.status, 401);
    }
}

/// Opens connections that each make one request without a credential, and then stay.
async fn idle_connections(address: SocketAddr, count: usize) -> Vec<TcpStream> {
    let mut sockets = Vec::new();
    for _ in 0..count {
        let mut socket = TcpStream::connect(address).await.unwrap();
        let request = b"GET /mcp HTTP/1.1\r\nhost: localhost\r\n\r\n";
        socket.write_all(request).await.unwrap();
        promptly("a response", socket.read_u8()).await.unwrap();
        sockets.push(socket);
    }
    sockets
}

#[tokio::test]
async fn anonymous_connections_make_room_for_a_user_and_never_close_hers() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = small([&mock]).descriptors(256).await;
    let user = gateway.client(Modern).user("bystander");
    let (call, request) = user.work(&mock).await;
    let mut strangers = idle_connections(gateway.address, 250).await;
    user.reaches(&mock).await;
    request.say("late");
    assert_eq!(call.finish().await.text(), "late");
    let mut rest = Vec::new();
    let _ = promptly("the oldest to close", strangers[0].read_to_end(&mut rest)).await;
    assert_eq!(shed(&gateway, "connections").await, 0);
}

#[tokio::test]
async fn anonymous_connections_make_room_for_a_probe() {
    let gateway = small([]).descriptors(256).await;
    let _strangers = idle_connections(gateway.admin, 300).await;
    assert_eq!(gateway.admin("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_repeated_callback_reaches_the_provider_once_and_the_log_within_a_limit() {
    let fixture = Fixture::new().await;
    let mut stranger = fixture.browser();
    let state = query_of(&stranger.get("/account/sign-in").await)["state"].clone();
    let back = format!("/oauth/callback?code=made-up&state={}", string(&state));
    assert_contains(&stranger.clone().get(&back).await.raw, "invalid_grant");
    until("lines to be left out", async || {
        for page in join_all((0..100).map(async |_| stranger.clone().get(&back).await)).await {
            assert_contains(&page.raw, "finished already");
        }
        let labels = [("cause", "repeated")];
        fixture.gateway.metric(DROPPED, &labels).await > 0.0
    })
    .await;
    let tokens = fixture.tokens("author").await;
    fixture.client(&tokens).reaches(&fixture.mock).await;
    fixture.gateway.cause("signed in", &[]).await;
}

/// A gateway whose stderr is a pipe, which has been read as far as the `listening` line.
struct PipedGateway {
    process: Child,
    stderr: BufReader<ChildStderr>,
    address: SocketAddr,
}

impl PipedGateway {
    fn start(setup: &Setup) -> PipedGateway {
        let mut command = setup.command("serve");
        let command = command.stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut stderr = BufReader::new(process.stderr.take().unwrap());
        let lines = stderr.by_ref().lines();
        let mut lines = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let line = lines.find(|line| line["message"] == "listening").unwrap();
        let address = string(&line["url"]).split('/').nth(2).unwrap();
        PipedGateway {
            process,
            stderr,
            address: address.parse().unwrap(),
        }
    }

    async fn stop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        let exit = eventually("the exit", async || self.process.try_wait().unwrap());
        assert!(exit.await.success());
    }
}

impl Drop for PipedGateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
async fn a_gateway_whose_stderr_nobody_reads_serves_and_stops() {
    let (mock, provider) = (Mock::new(MODERN_HTTP), Provider::new().await);
    let login = json!({"issuer": provider.issuer.name, "clientId": "gateway"});
    let setup = small([&mock]).config(json!({"auth": {"login": login}}));
    let mut gateway = PipedGateway::start(&setup);
    let mut stranger = Browser {
        address: gateway.address,
        base: format!("http://{}", gateway.address),
        cookies: Default::default(),
    };
    let state = query_of(&stranger.get("/account/sign-in").await)["state"].clone();
    let (state, text) = (string(&state), "x".repeat(200));
    let back = format!("/oauth/callback?state={state}&error=no&error_description={text}");
    // Each is a warning, and together they are twice what a pipe holds.
    for _ in 0..500 {
        assert_eq!(stranger.clone().get(&back).await.status, 403);
    }
    let user = Client::new(Modern, gateway.address).user("bystander");
    user.reaches(&mock).await;
    gateway.stop().await;
}

#[tokio::test]
async fn the_last_line_is_written_to_a_pipe_before_the_exit() {
    let setup = small([]);
    let mut gateway = PipedGateway::start(&setup);
    gateway.stop().await;
    let mut log = String::new();
    gateway.stderr.read_to_string(&mut log).unwrap();
    assert_contains(&log, "stopped");
}
