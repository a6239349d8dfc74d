//! Large bodies, large results and notifications, held by many senders or by slow readers.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::*;

fn head(gateway: &Gateway, length: usize) -> String {
    format!(
        "POST /mcp HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {}\r\n\
         content-type: application/json\r\ncontent-length: {length}\r\n\r\n",
        gateway.address,
        key_of("flooder")
    )
}

pub fn image(bytes: usize) -> String {
    let data = "QUJD".repeat(bytes / 4);
    format!(r#"{{"content":[{{"type":"image","mimeType":"image/png","data":"{data}"}}]}}"#)
}

/// One HTTP/2 connection whose streams take only 1 KiB each until they are read.
async fn narrow(gateway: &Gateway) -> SendRequest<Full<Bytes>> {
    let socket = TokioIo::new(TcpStream::connect(gateway.address).await.unwrap());
    let mut builder = Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(1024);
    let (sender, driver) = builder.handshake(socket).await.unwrap();
    tokio::spawn(driver);
    sender
}

fn open(
    gateway: &Gateway,
    sender: &mut SendRequest<Full<Bytes>>,
    method: &str,
    params: Value,
) -> JoinHandle<hyper::Result<http::Response<Incoming>>> {
    let message = gateway.client(Legacy).message(method, params);
    let request = http::Request::post(gateway.url())
        .header("authorization", format!("Bearer {}", key_of("flooder")))
        .header("content-type", "application/json")
        .header("accept", "*/*")
        .body(message.to_string().into());
    tokio::spawn(sender.send_request(request.unwrap()))
}

#[tokio::test]
async fn bodies_of_ten_times_the_budget_are_refused_before_they_are_kept() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = small([&mock]).await;
    let (before, body) = (peak_kib(&gateway), vec![b' '; MIB as usize]);
    let senders = join_all((0..320).map(async |_| {
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        let head = head(&gateway, body.len() + 1);
        socket.write_all(head.as_bytes()).await.unwrap();
        let _ = socket.write_all(&body).await;
        socket
    }))
    .await;
    until("most to be shed", async || {
        shed(&gateway, "memory").await >= 300
    })
    .await;
    assert_healthy(&gateway).await;
    let bulk = json!({"bulk": "x".repeat(MIB as usize)});
    let bystander = gateway.client(Modern).user("bystander");
    assert_eq!(
        bystander.call("mock__echo", bulk.clone()).await.text(),
        "echo"
    );
    // Beside the budget, each sender's bytes pass through its connection's buffers to be discarded.
    let grown = peak_kib(&gateway).saturating_sub(before);
    assert!(grown < BUDGET / 1024 + 320 * 3 * 128, "{grown} KiB");

    let mut told = 0;
    for mut socket in senders {
        let _ = socket.write_all(b" ").await;
        let mut reply = [0; 1024];
        let length = promptly("a reply", socket.read(&mut reply)).await.unwrap();
        let reply = String::from_utf8_lossy(&reply[..length]);
        told += usize::from(reply.starts_with("HTTP/1.1 503") && reply.contains("Not run"));
    }
    assert_eq!(told, shed(&gateway, "memory").await);
    gateway.counts(HELD, &[], 0.0).await;
    let flooder = gateway.client(Modern).user("flooder");
    assert_eq!(flooder.call("mock__echo", bulk).await.text(), "echo");
}

#[tokio::test]
async fn results_that_are_not_read_are_spilled_once_their_user_has_no_room() {
    const CALLS: usize = 100;
    let (mock, other) = (Mock::new(LEGACY_HTTP), Mock::named("other", LEGACY_HTTP));
    let gateway = small([&mock, &other]).await;
    let (before, mut sender) = (peak_kib(&gateway), narrow(&gateway).await);
    let streams = [(); CALLS].map(|()| {
        open(
            &gateway,
            &mut sender,
            "tools/call",
            json!({"name": "mock__work"}),
        )
    });
    let calls = join_all([(); CALLS].map(|()| mock.next_call())).await;
    let result = image(MIB as usize);
    calls.iter().for_each(|call| call.reply_raw(&result));
    let mut responses = Vec::new();
    for stream in streams {
        responses.push(promptly("a head", stream).await.unwrap().unwrap());
    }
    until("each result to be held or spilled", async || {
        assert!(gateway.metric(HELD, &[]).await <= 1.5 * BUDGET as f64);
        gateway.metric("trunkline_requests_in_flight", &[]).await == 0.0
    })
    .await;
    assert_healthy(&gateway).await;
    let bystander = gateway.client(Modern).user("bystander");
    let (call, request) = bystander.work(&other).await;
    request.reply_raw(&result);
    assert_eq!(call.finish().await["result"]["content"][0]["type"], "image");

    let bodies = responses.into_iter().map(|response| response.collect());
    let (mut whole, mut spilled) = (0, 0);
    for body in join_all(bodies.map(tokio::spawn)).await {
        let body = String::from_utf8(body.unwrap().unwrap().to_bytes().into()).unwrap();
        whole += usize::from(body.contains(&result));
        spilled += usize::from(body.contains("trunkline://output/"));
    }
    assert!(
        whole > 0 && whole + spilled == CALLS,
        "{whole} and {spilled}"
    );
    assert!(peak_kib(&gateway) < before + 4 * BUDGET / 1024);
    gateway.counts(HELD, &[], 0.0).await;
}

#[tokio::test]
async fn readers_that_have_stalled_are_cut_off_when_memory_is_short() {
    each([false, true], async |is_http2| {
        let result = image(4_000_000);
        let mock = Mock::new(LEGACY_HTTP).on("tools/call", move |call| call.reply_raw(&result));
        let gateway = small([&mock]).await;
        let flooder = gateway.client(Legacy).user("flooder");
        let message = flooder.tool_call("mock__work", json!({}));
        let (mut sender, mut sockets, mut streams) = (narrow(&gateway).await, vec![], vec![]);
        for _ in 0..5 {
            if is_http2 {
                let opened = open(
                    &gateway,
                    &mut sender,
                    "tools/call",
                    message["params"].clone(),
                );
                streams.push(opened.await);
                continue;
            }
            let (socket, body) = (TcpSocket::new_v4().unwrap(), message.to_string());
            socket.set_recv_buffer_size(4096).unwrap();
            let mut socket = socket.connect(gateway.address).await.unwrap();
            let request = head(&gateway, body.len()) + &body;
            socket.write_all(request.as_bytes()).await.unwrap();
            promptly("a reply to begin", socket.read_u8())
                .await
                .unwrap();
            sockets.push(socket);
        }
        let bulk = "x".repeat(4 * MIB as usize);
        let large = flooder.post(&flooder.message("ping", json!({"bulk": bulk})));
        assert_shed(&large.clone().answer().await);
        until("room for the user's next request", async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            !large.clone().answer().await.failed()
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn a_result_that_cannot_be_spilled_is_dropped_and_says_that_it_ran() {
    let mock = Mock::new(LEGACY_HTTP).holds("prompts/get");
    let gateway = small([&mock]).await;
    let flooder = gateway.client(Legacy).user("flooder");
    let call = flooder.send(flooder.message("prompts/get", json!({"name": "mock__greet"})));
    let request = mock.next("prompts/get").await;
    let mut senders = Vec::new();
    for _ in 0..12 {
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        let head = head(&gateway, MIB as usize);
        socket.write_all(head.as_bytes()).await.unwrap();
        senders.push(socket);
    }
    until("the share to be full", async || {
        shed(&gateway, "memory").await > 0
    })
    .await;
    request.reply(json!({"messages": [], "description": "x".repeat(3 * MIB as usize)}));
    assert_contains(call.finish().await.error(-32603), "the request has run");
}

#[tokio::test]
async fn notifications_that_nobody_reads_take_half_the_budget_at_most() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = small([&mock]).await;
    let mut sender = narrow(&gateway).await;
    let params = json!({"name": "mock__work", "_meta": {"progressToken": 1}});
    let _streams = [(); 8].map(|()| open(&gateway, &mut sender, "tools/call", params.clone()));
    for call in join_all([(); 8].map(|()| mock.next_call())).await {
        let params = json!({"progressToken": call.meta()["progressToken"], "progress": 1, "message": "x".repeat(16_000)});
        let notice = notification("notifications/progress", params);
        call.write(format!("{notice}\n").repeat(256));
    }
    // Its answer comes behind all of those.
    gateway.client(Legacy).user("flooder").reaches(&mock).await;
    assert!(gateway.metric(HELD, &[]).await <= (BUDGET / 2) as f64);
    assert!(
        gateway
            .metric("trunkline_dropped_messages_total", &[])
            .await
            > 0.0
    );
}

#[tokio::test]
async fn lists_past_the_32_mib_that_are_kept_count_toward_the_budget() {
    let tool =
        json!({"name": "a", "description": "x".repeat(3 << 20), "inputSchema": {"type": "object"}});
    let mock = Mock::new(MODERN_HTTP).list("tools", json!([tool]));
    // Each has a view, and so a list, of its own.
    let profiles =
        Value::from_iter((0..10).map(|at| (format!("p{at}"), json!({"include": ["mock"]}))));
    let gateway = small([&mock]).config(json!({"profiles": profiles})).await;
    let flooder = gateway.client(Legacy).user("flooder");
    for at in 0..10 {
        let profile = flooder.clone().at(&format!("/mcp/p{at}"));
        assert!(profile.tools().await.contains(&"mock__a".into()));
    }
    let (mut sender, mut unread) = (narrow(&gateway).await, Vec::new());
    for _ in 0..12 {
        unread.push(open(&gateway, &mut sender, "tools/list", json!({})).await);
    }
    assert!(shed(&gateway, "memory").await > 0);
    assert!(gateway.metric(HELD, &[]).await <= BUDGET as f64);
    drop(unread);
    gateway.counts(HELD, &[], 0.0).await;
    assert!(flooder.tools().await.contains(&"mock__a".into()));
}

#[tokio::test]
async fn a_body_of_half_the_budget_is_served_by_an_idle_gateway() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = small([&mock]).await;
    let bulk = json!({"bulk": "x".repeat(BUDGET as usize / 2)});
    let client = gateway.client(Modern).user("flooder");
    assert_eq!(client.call("mock__echo", bulk).await.text(), "echo");
}
