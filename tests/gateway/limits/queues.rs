//! What waits: for a server, for a person, for the audit's sink.

use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

#[tokio::test]
async fn large_requests_wait_for_one_server_up_to_128_mib_and_small_ones_pass() {
    // They wait for a handshake that never ends, which spares the mock reading them.
    let stuck = Mock::named("stuck", LEGACY_STDIO);
    let gateway = Gateway::before([&stuck]).await;
    stuck.holds("initialize");
    stuck.instances()[0].exit(1);
    gateway.counts("trunkline_reconnects_total", &[], 1.0).await;
    let client = gateway.client(Legacy);
    let message = client.tool_call("stuck__echo", json!({"bulk": "HERE"}));
    let body = message
        .to_string()
        .replace("HERE", &"x".repeat(16 * MIB - (64 << 10)));
    let large = client.post(&message).body(body);
    let mut waiting = Vec::new();
    for sent in 1..=8 {
        waiting.push(tokio::spawn(large.clone().send()));
        gateway
            .counts("trunkline_requests_in_flight", &[], f64::from(sent))
            .await;
    }
    let refusal = client
        .call("stuck__echo", json!({"bulk": "x".repeat(MIB)}))
        .await;
    assert_contains(refusal.failure("Not run"), "already waiting");
    let _small = [(); 4].map(|()| client.start("stuck__echo", json!({})));
    gateway
        .counts("trunkline_requests_in_flight", &[], 12.0)
        .await;
    assert_eq!(gateway.metric("trunkline_shed_total", &[]).await, 1.0);
}

#[tokio::test]
async fn one_connection_has_4096_requests_waiting() {
    let mock = Mock::new(LEGACY_STDIO).on("tools/call", drop);
    let gateway = Gateway::before([&mock])
        .config(json!({"memoryBudget": "1GiB"}))
        .await;
    let client = gateway.client(Legacy).revision("2025-03-26");
    let mut batches = Vec::new();
    for sent in 1..=64 {
        let batch = (0..64)
            .map(|_| client.tool_call("mock__work", json!({})))
            .collect();
        batches.push(tokio::spawn(client.post(&batch).send()));
        gateway
            .counts("trunkline_requests_in_flight", &[], f64::from(64 * sent))
            .await;
    }
    let refusal = client.call("mock__echo", json!({})).await;
    assert_contains(refusal.failure("Not run"), "4096 requests");
}

#[tokio::test]
async fn a_user_has_64_calls_waiting_for_approval() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock])
        .team()
        .rules(json!([{"ask": "mock"}]))
        .await;
    let call = async |user, number: usize| {
        let client = gateway.client(Modern).user(user).capabilities(json!({}));
        client.call("mock__echo", json!({"number": number})).await
    };
    for number in 0..64 {
        call("author", number).await.waiting();
    }
    assert_contains(&call("author", 64).await.raw, "too many");
    call("colleague", 0).await.waiting();
    gateway.approve(&call("author", 0).await.waiting()).await;
    call("author", 0).await.text();
    call("author", 64).await.waiting();
}

#[tokio::test]
async fn past_32_mib_the_audit_drops_lines_and_says_how_many() {
    let mock = Mock::new(MODERN_HTTP).list("tools", json!([read_only("echo")]));
    let setup =
        Gateway::before([&mock]).config(json!({"audit": {"to": "pipe", "arguments": true}}));
    mkfifoat(CWD, setup.path("pipe"), Mode::RWXU).unwrap();
    let mut options = tokio::net::unix::pipe::OpenOptions::new();
    let pipe = options.read_write(true).open_receiver(setup.path("pipe"));
    let gateway = setup.await;
    // Each of these takes six bytes of a line, so 94 lines fill the queue.
    let arguments = json!({"filler": "\u{7f}".repeat(60_000)});
    for _ in 0..100 {
        gateway
            .client(Modern)
            .call("mock__echo", arguments.clone())
            .await;
    }
    let lost = gateway
        .metric("trunkline_audit_lost_lines_total", &[])
        .await;
    assert!((5.0..=7.0).contains(&lost), "{lost}");
    let (mut lines, mut kept) = (BufReader::new(pipe.unwrap()).lines(), 0.0);
    let notice = loop {
        match promptly("a line", lines.next_line())
            .await
            .unwrap()
            .unwrap()
        {
            line if line.len() < 1000 => break Message::parse(line),
            _ => kept += 1.0,
        }
    };
    assert_eq!(
        (&notice["event"], notice["lines"].as_f64()),
        (&json!("lost"), Some(lost))
    );
    assert_eq!(kept + lost, 100.0);
}

#[tokio::test]
async fn a_server_has_1024_answers_on_their_way() {
    // The answer to its first ping fills the pipe, which it does not read until it is told to.
    let script = r#"cd "$0"
        for id in $(printf '1%0200000d' 0) $(seq 1200); do
            echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"method\":\"ping\"}"
        done
        until [ -e go ]; do sleep 0.1; done
        cat > answers; exit"#;
    let folder = tempfile::tempdir().unwrap();
    let deaf = json!({"command": "sh", "args": ["-c", script, folder.path()]});
    let setup = Gateway::before([]).config(json!({"mcpServers": {"deaf": deaf}}));
    let gateway = setup.listening().await;
    let message = "messages to a server are dropped";
    gateway.cause(message, &[("server", "deaf")]).await;
    std::fs::write(folder.path().join("go"), "").unwrap();
    until("the answers that were kept", async || {
        let answers = std::fs::read_to_string(folder.path().join("answers"));
        answers.unwrap_or_default().matches("result").count() >= 1024
    })
    .await;
    assert_eq!(gateway.logs(message).len(), 1);
}

#[tokio::test]
async fn waits_for_a_questions_task_count_as_open_questions() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).await;
    let (_call, request) = gateway.client(Legacy).await.work(&mock).await;
    let as_task = merged(form("Sure?"), json!({"params": {"task": {}}}));
    let created = request
        .response_to(&request.send_input_request(&as_task))
        .await;
    let task = json!({"params": {"taskId": created["result"]["task"]["taskId"]}});
    let ask = |method| request.send_input_request(&merged(task.clone(), json!({"method": method})));
    let waits = [(); 513].map(|()| ask("tasks/result"));
    let refusal = request.response_to(&waits[512]).await;
    assert_contains(&refusal.to_string(), "512 input requests");
    let cancelled = request.response_to(&ask("tasks/cancel")).await;
    assert_eq!(cancelled["result"]["status"], "cancelled");
    assert_lacks(
        &request.response_to(&waits[511]).await.to_string(),
        "512 input requests",
    );
}
