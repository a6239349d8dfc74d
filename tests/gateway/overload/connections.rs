//! More connections and streams than the process has descriptors for.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

const DESCRIPTORS: u32 = 256;

#[tokio::test]
async fn past_its_connections_it_turns_clients_away_and_closes_idle_ones() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock]).descriptors(DESCRIPTORS).await;
    let client = gateway.client(Modern);
    let mut idle = Vec::new();
    let refusal = eventually("a client to be turned away", async || {
        for _ in 0..DESCRIPTORS / 16 {
            let mut socket = TcpStream::connect(gateway.address).await.unwrap();
            let request = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n";
            socket.write_all(request).await.unwrap();
            socket.read_u8().await.unwrap();
            idle.push(socket);
        }
        Some(client.request("tools/list", json!({})).await).filter(Message::failed)
    })
    .await;
    assert_shed(&refusal);
    assert_healthy(&gateway).await;
    until("idle connections to make room", async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        !client.call("mock__echo", json!({})).await.failed()
    })
    .await;
}

#[tokio::test]
async fn calls_to_a_slow_server_leave_descriptors_for_health_checks() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock]).descriptors(DESCRIPTORS).await;
    let client = gateway.client(Modern);
    let call = client.post(&client.tool_call("mock__work", json!({})));
    let answers = flood(1200, Duration::from_secs(2), |_| call.clone()).await;
    until("each call to be sent or shed", async || {
        assert_healthy(&gateway).await;
        answers.iter().filter(|one| one.is_finished()).count() + mock.calls().len() == 1200
    })
    .await;
    mock.calls().iter().for_each(|call| call.say("late"));
    assert_eq!(served(answers).await, mock.calls().len());
    assert!(
        gateway
            .logs("a connection could not be accepted")
            .is_empty()
    );
    until("a call to be served", async || {
        !client.call("mock__echo", json!({})).await.failed()
    })
    .await;
    gateway.state("mock", "connected").await;
}

#[tokio::test]
async fn one_users_streams_leave_room_for_anothers() {
    let gateway = small([]).descriptors(DESCRIPTORS).await;
    let flooder = gateway.client(Modern).user("flooder");
    let mut streams = Vec::new();
    // Of seven eighths, the first quarter and half of the rest.
    for _ in 0..56 + 84 {
        streams.push(flooder.watch(&[]).await);
    }
    let listen = json!({"notifications": {}});
    let refusal = flooder.request("subscriptions/listen", listen).await;
    assert_contains(refusal.error(-32603), "too many streams");
    let legacy = gateway.client(Legacy).user("flooder").await;
    assert_shed(&legacy.http("GET").answer().await);
    gateway.client(Modern).user("bystander").watch(&[]).await;
    drop(streams);
    until("a stream to open", async || {
        legacy.http("GET").send().await.is_stream()
    })
    .await;
}

#[tokio::test]
async fn a_head_and_the_streams_of_a_connection_are_bounded() {
    let gateway = Gateway::before([]).await;
    let padded = |size| {
        gateway
            .client(Legacy)
            .initialize()
            .header("x-pad", &"x".repeat(size))
    };
    assert_eq!(padded(120 << 10).send().await.status, 200);
    assert_eq!(padded(15 << 10).over_http2().send().await.status, 200);
    assert_eq!(padded(17 << 10).over_http2().send().await.status, 431);

    let mut socket = TcpStream::connect(gateway.address).await.unwrap();
    let endless = format!("GET /mcp HTTP/1.1\r\nx-pad: {}", "x".repeat(256 << 10));
    let _ = socket.write_all(endless.as_bytes()).await;
    let mut reply = [0; 64];
    let _ = promptly("a refusal", socket.read(&mut reply)).await;
    assert!(reply.starts_with(b"HTTP/1.1 431"));

    let mut socket = TcpStream::connect(gateway.address).await.unwrap();
    socket
        .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        .await
        .unwrap();
    let length = promptly("settings", socket.read(&mut reply)).await.unwrap();
    let most_streams = [0, 3, 0, 0, 0, 200];
    assert!(
        reply[9..length]
            .chunks(6)
            .any(|setting| setting == most_streams)
    );
}
