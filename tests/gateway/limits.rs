//! The limits in docs/limits.md that no test of a feature reaches. `tests/external` has those
//! that need a moved clock or Redis.

mod lists;
mod queues;
mod responses;

use futures_util::future::join_all;

use crate::harness::*;

const MIB: usize = 1 << 20;

fn members(count: usize) -> Value {
    (0..count).map(|at| (format!("m{at}"), 0)).collect()
}

#[tokio::test]
async fn a_clients_message_is_taken_at_each_limit_and_refused_past_it() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock]).await;
    let client = gateway.client(Legacy).revision("2025-03-26").await;
    let message = |method, params| client.message(method, params).to_string();
    let nested = |depth: usize| {
        let inner = "[".repeat(depth - 2) + &"]".repeat(depth - 2);
        message("ping", json!({"a": "HERE"})).replace("\"HERE\"", &inner)
    };
    let uri = |length: usize| format!("{NOTES}/{}", "x".repeat(length - NOTES.len() - 1));
    type Make<'a> = &'a dyn Fn(usize) -> String;
    let rows: [(usize, Make); 6] = [
        (256, &nested),
        (256, &|count| message("ping", members(count))),
        (256, &|count| {
            message("ping", json!({"_meta": members(count)}))
        }),
        (256, &|count| {
            merged(client.message("ping", json!({})), members(count - 4)).to_string()
        }),
        (100, &|count| {
            format!("[{}]", vec![message("ping", json!({})); count].join(","))
        }),
        (8192, &|length| {
            message("resources/subscribe", json!({"uri": uri(length)}))
        }),
    ];
    let client = client.clone().at("/mcp/mock");
    for (limit, make) in rows {
        for size in [limit, limit + 1] {
            let answer = client.http("POST").body(make(size)).answer().await;
            assert_eq!(
                answer.raw.contains("\"error\""),
                size > limit,
                "{size}: {:.200}",
                answer.raw
            );
        }
    }
}

#[tokio::test]
async fn what_is_judged_shown_or_recorded_of_arguments_is_bounded() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock])
        .rules(json!([{"ask": "mock__work"}, {"deny": "mock", "when": "has(args.never)"}]))
        .config(json!({"audit": {"to": "audit.jsonl", "arguments": true}}))
        .await;
    let client = gateway.client(Modern).capabilities(json!({}));
    let bulk = |size: usize| json!({"bulk": "x".repeat(size)});
    for size in [63 << 10, 64 << 10] {
        client.call("mock__echo", bulk(size)).await.text();
    }
    let lines = gateway.setup.audit(2).await;
    assert_eq!(lines[0]["arguments"], bulk(63 << 10));
    assert_contains(string(&lines[1]["arguments"]), "too large to record");

    client.call("mock__work", bulk(MIB - 100)).await.waiting();
    let refusal = client.call("mock__work", bulk(MIB)).await;
    assert_contains(refusal.failure("Denied"), "too large");

    for (size, is_refused) in [(15 << 10, false), (16 << 10, true)] {
        let argument = json!({"name": "whom", "value": "x".repeat(size)});
        let params =
            json!({"ref": {"type": "ref/prompt", "name": "mock__greet"}, "argument": argument});
        let answer = client.request("completion/complete", params).await;
        assert_eq!(answer.failed(), is_refused, "{:.200}", answer.raw);
    }
}

#[tokio::test]
async fn a_servers_message_past_its_limit_fails_its_call() {
    let rows = [(LEGACY_WS, "result", 64), (LEGACY_HTTP, "error", 32)];
    each(rows, async |(kind, member, mebibytes)| {
        let mock = Mock::new(kind);
        let gateway = Gateway::before([&mock]).await;
        let client = gateway.client(Modern);
        let (call, request) = client.work(&mock).await;
        let value = format!(
            r#"{{"code":1,"message":"{}"}}"#,
            "x".repeat(mebibytes * MIB)
        );
        request.answer_with(request.envelope(&value).replacen("result", member, 1));
        call.finish().await.failure("Outcome unknown");
        client.reaches(&mock).await;
    })
    .await;
}

#[tokio::test]
async fn a_list_is_cut_at_its_items_or_bytes() {
    each(
        [(50_000, 0, 2), (0, 4 * MIB - 200, 17)],
        async |(items, padding, pages)| {
            let page = format!(
                r#""prompts":[{}],"padding":"{}""#,
                vec![r#"{"name":"p"}"#; items].join(","),
                "x".repeat(padding)
            );
            let mock = Mock::new(LEGACY_HTTP).on("prompts/list", move |request| {
                request.reply_raw(&format!(r#"{{{page},"nextCursor":"{}"}}"#, request["id"]));
            });
            let gateway = Gateway::before([&mock]).listening().await;
            let message = "a list is too long, and its rest is left out";
            gateway.cause(message, &[("list", "prompts/list")]).await;
            // The walk at start-up may have been given up for a later one.
            let asked = mock.received("prompts/list");
            let walks = asked.split(|page| page["params"].get("cursor").is_none());
            assert_eq!(walks.map(|later| 1 + later.len()).max(), Some(pages));
        },
    )
    .await;
}

#[tokio::test]
async fn questions_are_bounded_in_a_round_and_on_a_connection() {
    let (modern, legacy) = (Mock::new(MODERN_HTTP), Mock::named("old", LEGACY_STDIO));
    let gateway = Gateway::before([&modern, &legacy]).await;
    for count in [64, 65] {
        let requests: Value = (0..count)
            .map(|at| (at.to_string(), form("Sure?")))
            .collect();
        let round = json!({"resultType": "input_required", "inputRequests": requests});
        let answer = gateway.client(Modern).receive(&modern, round).await;
        assert_eq!(answer.failed(), count > 64);
    }
    let (_call, request) = gateway.client(Legacy).await.work(&legacy).await;
    let ids = [(); 513].map(|()| request.send_input_request(&form("Sure?")));
    assert_contains(
        &request.response_to(&ids[512]).await.to_string(),
        "512 input requests",
    );
    assert_eq!(legacy.received("").len(), 1);
}

#[tokio::test]
async fn subscriptions_are_bounded_for_a_stream_a_user_and_an_instance() {
    let mock = Mock::new(LEGACY_WS).settings(json!({"isolation": "shared"}));
    let users = Vec::from_iter((0..9).map(|at| format!("user{at}")));
    let gateway = Gateway::before([&mock]).users(&users).await;
    let listen = async |user: usize, first: usize, count: usize| {
        let client = gateway.client(Modern).at("/mcp/mock").user(&users[user]);
        let uris = Vec::from_iter((first..first + count).map(|at| format!("db://{user}/{at}")));
        let filter = json!({"notifications": {"resourceSubscriptions": uris}});
        let mut stream = client
            .post(&client.message("subscriptions/listen", filter))
            .send()
            .await;
        let first = stream.next().await.unwrap();
        let honoured = first["params"]["notifications"]["resourceSubscriptions"].as_array();
        (honoured.map_or(0, Vec::len), stream)
    };
    assert_eq!(listen(0, 0, 257).await.1.status, 400);
    let mut streams = Vec::new();
    for user in 0..8 {
        streams.extend(join_all([listen(user, 0, 256), listen(user, 256, 256)]).await);
        assert_eq!(listen(user, 512, 1).await.0, 0);
    }
    assert!(streams.iter().all(|(honoured, _)| *honoured == 256));
    assert_eq!(listen(8, 0, 1).await.0, 0);
}

#[tokio::test]
async fn a_hooks_answer_past_64_mib_denies() {
    let answer = format!(r#"{{"decision":"allow"}}{}"#, " ".repeat(64 * MIB));
    let answer = bytes::Bytes::from(answer);
    let hook =
        Mock::named("hook", MODERN_HTTP).gate(move |_| Some(response(200, &[], answer.clone())));
    let mock = Mock::new(MODERN_HTTP);
    let hooks = json!([merged(hook.hook_on("call"), json!({"timeout": "30s"}))]);
    let gateway = Gateway::before([&mock]).hooks(hooks).await;
    assert!(
        gateway
            .client(Modern)
            .call("mock__echo", json!({}))
            .await
            .failed()
    );
    assert_contains(&gateway.output("stderr"), "length limit exceeded");
    assert!(mock.calls().is_empty());
}

#[tokio::test]
async fn the_admin_api_shows_200_withheld_items() {
    let mock = Mock::new(MODERN_HTTP).list(
        "tools",
        (0..201)
            .map(|at| json!({"name": format!("t{at}"), "inputSchema": 7}))
            .collect(),
    );
    let gateway = Gateway::before([&mock]).await;
    let shown = gateway
        .api("GET", "servers/mock", &gateway.admin_token())
        .answer()
        .await;
    assert_eq!(shown["withheldItems"].as_array().unwrap().len(), 200);
}

#[tokio::test]
async fn a_configuration_past_a_limit_is_refused() {
    let long = |size: usize| "x".repeat(size);
    let rows = [
        (json!({"memoryBudget": "31MiB"}), "at least 33554432"),
        (json!({"output": {"keepFor": "366d"}}), "365 days"),
        (json!({"output": {"quotaTotal": "2PiB"}}), "1 PiB"),
        (
            json!({"policy": {"rules": [{"deny": format!("*__{}", long(512))}]}}),
            "512",
        ),
        (json!({"include": [{"path": "client.json"}]}), "32 MiB"),
    ];
    each(rows, async |(config, complaint)| {
        let setup = Gateway::before([]).config(config);
        let file = std::fs::File::create(setup.path("client.json")).unwrap();
        file.set_len(32 * MIB as u64 + 1).unwrap();
        assert_contains(&setup.run(&["check"]).await.raw, complaint);
    })
    .await;
}

#[tokio::test]
async fn a_handshake_that_stalls_ends_in_either_direction() {
    use tokio::io::AsyncReadExt;

    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/mcp", silent.local_addr().unwrap());
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let gateway = Gateway::before([])
        .file("tls.crt", &pair.cert.pem())
        .file("tls.key", &pair.signing_key.serialize_pem())
        .config(json!({"tls": {"cert": "tls.crt", "key": "tls.key"}, "mcpServers": {"silent": {"url": url}}}))
        .listening()
        .await;
    let from_client = tokio::net::TcpStream::connect(gateway.address)
        .await
        .unwrap();
    let to_server = promptly("a connection", silent.accept()).await.unwrap().0;
    for mut socket in [from_client, to_server] {
        let _ = promptly("the handshake to end", socket.read_to_end(&mut Vec::new())).await;
        assert!((10..30).contains(&gateway.started.elapsed().as_secs()));
    }
}
