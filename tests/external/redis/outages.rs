//! While Redis is unavailable, calls that do not need it go on and the others are refused.

use super::*;

fn server() -> Mock {
    Mock::new(MODERN_HTTP).tools(&["echo", "wipe", "work"])
}

/// `mock__echo` needs approval, a limit covers `mock__wipe`, and `mock__work` needs nothing.
fn guarded(redis: &Redis, mock: &Mock) -> Setup {
    let limits = json!([{"match": "mock__wipe", "calls": 1, "every": "1h"}]);
    replica(redis, [mock])
        .rules(json!([{"ask": "mock__echo"}]))
        .config(json!({"policy": {"limits": limits}}))
}

async fn wipe(gateway: &Gateway) -> Message {
    author(gateway).call("mock__wipe", json!({})).await
}

async fn assert_does_without(gateway: &Gateway, mock: &Mock) {
    for era in ERAS {
        let client = gateway.client(era).user("author").await;
        assert_eq!(
            client.receive(mock, text_result("done")).await.text(),
            "done"
        );
        assert_eq!(client.tools().await.len(), 3);
    }
    let before = mock.calls().len();
    assert_contains(
        echo(gateway).await.failure("Not run"),
        "needs approval, and the gateway's store has failed",
    );
    assert_contains(
        wipe(gateway).await.failure("Not run"),
        "a limit covers it, and the gateway's store has failed",
    );
    assert_eq!(mock.calls().len(), before);

    gateway.store_is_up(false).await;
    let ready = gateway.admin("/readyz").await;
    assert_eq!((ready.status, string(&ready["store"])), (200, "away"));
    gateway.cause("Redis is unavailable", &[]).await;
    let status = gateway.setup.prints(&["status"]).await;
    assert_contains(&status, "Redis is unavailable");
    let begun = gateway
        .api("POST", "session", &key_of("admin"))
        .answer()
        .await;
    let status = gateway
        .api("GET", "status", string(&begun["token"]))
        .answer()
        .await;
    assert_eq!(status["store"], "away", "{status:?}");
}

#[tokio::test]
async fn killing_redis_loses_nothing_stored_and_runs_no_call_twice() {
    let (mut redis, mock) = (Redis::start(), server());
    let [one, other] = two(|| guarded(&redis, &mock)).await;
    let spent = author(&one)
        .call("mock__echo", json!({"text": "spent"}))
        .await
        .waiting();
    for id in [&spent, &echo(&one).await.waiting()] {
        other.approve(id).await;
    }
    assert_eq!(
        author(&other)
            .call("mock__echo", json!({"text": "spent"}))
            .await
            .text(),
        "spent"
    );
    assert!(!wipe(&one).await.failed());
    let ended = one.client(Legacy).user("author").await;
    ended.http("DELETE").send().await;
    let (running, request) = author(&one).work(&mock).await;

    redis.kill();
    request.say("across the outage");
    assert_eq!(running.finish().await.text(), "across the outage");
    assert_does_without(&one, &mock).await;
    let other = other.stop().await.await;
    assert_does_without(&other, &mock).await;

    redis.restart();
    let before = mock.calls().len();
    for gateway in [&one, &other] {
        gateway.store_is_up(true).await;
        assert_ne!(
            author(gateway)
                .call("mock__echo", json!({"text": "spent"}))
                .await
                .waiting(),
            spent
        );
        wipe(gateway).await.failure("Rate limited");
        let ended = via(&ended, gateway);
        until("the ended session", async || {
            ended.request("ping", json!({})).await.status == 404
        })
        .await;
    }
    assert_eq!(echo(&other).await.text(), "the invoice");
    echo(&one).await.waiting();
    assert_eq!(mock.calls().len(), before + 1);
}

#[tokio::test]
async fn a_redis_that_hangs_counts_as_away() {
    let (redis, mock) = (Redis::start(), server());
    let gateway = guarded(&redis, &mock).await;
    redis.freeze();
    assert_does_without(&gateway, &mock).await;
    let later = guarded(&redis, &mock).await;
    assert_does_without(&later, &mock).await;
    redis.thaw();
    for gateway in [&gateway, &later] {
        gateway.store_is_up(true).await;
        echo(gateway).await.waiting();
    }
}
