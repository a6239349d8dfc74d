//! At ten times what it can serve, the gateway sheds clearly, stays small and healthy, and recovers.

mod connections;
mod fairness;
mod payloads;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::task::JoinHandle;

use crate::harness::fixtures::overload::*;
use crate::harness::fixtures::spills::{numbered_lines, peak_kib, spill_of};
use crate::harness::*;

async fn assert_healthy(gateway: &Gateway) {
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(gateway.admin(path).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn a_slow_server_takes_no_more_than_half_and_the_rest_is_shed() {
    const CALLS: u32 = 2560;
    let slow = Mock::named("slow", MODERN_HTTP);
    let sound = Mock::new(MODERN_HTTP);
    let gateway = small([&slow, &sound]).await;
    let clients = [(Modern, "flooder"), (Legacy, "second")];
    let clients = clients.map(|(era, user)| gateway.client(era).user(user));
    let before = peak_kib(&gateway);
    let answers = flood(CALLS, Duration::from_secs(4), |number| {
        let client = &clients[number as usize % 2];
        let request = client.post(&client.tool_call("slow__work", json!({})));
        if number % 3 == 0 {
            request.over_http2()
        } else {
            request
        }
    })
    .await;
    until("each call to be sent or shed", async || {
        gateway.metric("trunkline_shed_total", &[]).await as usize + slow.calls().len()
            == CALLS as usize
    })
    .await;
    assert_eq!(slow.calls().len() as u64, BUDGET / 2 / (64 << 10));
    assert_healthy(&gateway).await;
    clients[0].reaches(&sound).await;
    assert!(peak_kib(&gateway) < before + 3 * BUDGET / 1024);

    slow.calls().iter().for_each(|call| call.say("late"));
    assert_eq!(served(answers).await, slow.calls().len());
    gateway.counts(HELD, &[], 0.0).await;
    clients[0].reaches(&slow).await;
    gateway
        .cause("requests were shed", &[("cause", "server")])
        .await;
}

#[tokio::test]
async fn a_user_who_floods_every_server_leaves_room_for_the_others() {
    let mocks = ["a", "b", "c", "d"].map(|name| Mock::named(name, MODERN_HTTP));
    let gateway = small(&mocks).await;
    let [flooder, bystander] = ["flooder", "bystander"].map(|of| gateway.client(Modern).user(of));
    let answers = flood(800, Duration::from_secs(1), |number| {
        let tool = mocks[number as usize % 4].exposed("work");
        flooder.post(&flooder.tool_call(&tool, json!({})))
    })
    .await;
    let held = || Vec::from_iter(mocks.iter().flat_map(Mock::calls));
    until("each call to be sent or shed", async || {
        gateway.metric("trunkline_shed_total", &[]).await as usize + held().len() == 800
    })
    .await;
    // The first quarter, and half of the rest.
    assert!((300..=320).contains(&held().len()), "{}", held().len());
    let running = held();
    bystander.reaches(&mocks[0]).await;
    let read = flooder.clone().at("/mcp/a").read(NOTES).await;
    assert_contains(read.error(-32603), "Not run");
    running.iter().for_each(|call| call.say("late"));
    assert_eq!(served(answers).await, running.len());
    flooder.reaches(&mocks[0]).await;
}

#[tokio::test]
async fn downloads_that_are_not_read_count_toward_their_users_part() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = small([&mock]).await;
    let client = gateway.client(Modern).user("flooder");
    let result = text_result(&numbered_lines(20_000_000));
    let spill = spill_of(&client.receive(&mock, result).await, 32_768);
    let client = client.at(&spill.replace("trunkline:/", ""));
    let mut replies = Vec::new();
    for _ in 0..16 {
        replies.push(client.http("GET").send().await);
    }
    let (served, shed): (Vec<_>, Vec<_>) = replies.into_iter().partition(|one| one.status == 200);
    assert!((8..=10).contains(&served.len()), "{}", served.len());
    assert!(shed.iter().all(|reply| reply.status == 503));
    drop(served);
    until("room for another", async || {
        client.http("GET").send().await.status == 200
    })
    .await;
}

#[tokio::test]
async fn calls_that_fill_the_budget_still_get_their_large_results() {
    let mocks = ["a", "b", "c", "d"].map(|name| Mock::named(name, MODERN_HTTP));
    let gateway = small(&mocks).await;
    let users = ["flooder", "second", "bystander"].map(|of| gateway.client(Modern).user(of));
    let answers = flood(600, Duration::from_secs(1), |number| {
        let (client, mock) = (&users[number as usize % 3], &mocks[number as usize % 4]);
        client.post(&client.tool_call(&mock.exposed("work"), json!({})))
    })
    .await;
    let held = || Vec::from_iter(mocks.iter().flat_map(Mock::calls));
    until("each call to be sent or shed", async || {
        gateway.metric("trunkline_shed_total", &[]).await as usize + held().len() == 600
    })
    .await;
    assert!(gateway.metric(HELD, &[]).await > (BUDGET - 8 * MIB) as f64);
    let result = payloads::image(40_000);
    held().iter().for_each(|call| call.reply_raw(&result));
    assert_eq!(served(answers).await, held().len());
}

#[tokio::test]
async fn when_the_cpu_is_the_limit_the_user_who_floods_is_shed() {
    let mock = Mock::new(MODERN_HTTP);
    let costly = "has(args.l) && args.l.exists(a, args.l.exists(b, string(a + b).matches(args.p)))";
    let gateway = Gateway::before([&mock])
        .users(&["flooder", "bystander"])
        .rules(json!([{"deny": "mock__echo", "when": costly}]))
        .env("TOKIO_WORKER_THREADS", "1")
        .await;
    let [flooder, bystander] = ["flooder", "bystander"].map(|of| gateway.client(Modern).user(of));
    let call = |length| {
        let arguments = json!({"l": vec![0; length], "p": "x"});
        flooder.post(&flooder.tool_call("mock__echo", arguments))
    };
    // The size at which a call costs 20 ms, in this build and on this machine.
    let (mut length, mut cost) = (0, Duration::ZERO);
    while cost < Duration::from_millis(20) && length < 130 {
        (length, cost) = (length + 5, Duration::MAX);
        for _ in 0..3 {
            let start = Instant::now();
            call(length).answer().await.text();
            cost = cost.min(start.elapsed());
        }
    }
    let (span, earlier) = (Duration::from_secs(2), mock.calls().len());
    let count = (10 * span.as_micros() / cost.as_micros()) as u32;
    let answers = flood(count, span, |number| match number % 2 {
        0 => call(length),
        _ => call(length).over_http2(),
    });
    let meanwhile = async {
        for _ in 0..3 {
            tokio::time::sleep(span / 4).await;
            assert_healthy(&gateway).await;
            bystander.reaches(&mock).await;
        }
    };
    let served = served(tokio::join!(answers, meanwhile).0).await;
    assert!(served > 0 && served < count as usize, "{served} of {count}");
    assert_eq!(mock.calls().len() - earlier, served + 3);
    assert_eq!(shed(&gateway, "cpu").await, count as usize - served);
    until("the flooder to be served", async || {
        !call(1).answer().await.failed()
    })
    .await;
}

#[tokio::test]
async fn the_threads_of_a_burst_end_and_so_give_back_their_memory() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock]).await;
    let threads = async || gateway.metric("process_threads", &[]).await;
    let (client, before) = (gateway.client(Modern), threads().await);
    let mut calls = Vec::new();
    for _ in 0..16 {
        calls.push(client.work(&mock).await);
    }
    let text = numbered_lines(5_000_000);
    calls.iter().for_each(|(_, request)| request.say(&text));
    for (call, _) in calls {
        spill_of(&call.finish().await, 32_768);
    }
    until("the threads to end", async || {
        threads().await <= before + 2.0
    })
    .await;
}
