//! What sessions keep, in memory and in the store, and what removed servers leave there.

use rusqlite::Connection;

use crate::harness::fixtures::overload::*;
use crate::harness::*;

fn database(setup: &Setup) -> Connection {
    Connection::open(setup.path("data/state.db")).unwrap()
}

fn count(setup: &Setup, space: &str) -> u32 {
    let query = "SELECT count(*) FROM entries WHERE space = ?";
    let count = database(setup).query_row(query, [space], |row| row.get(0));
    count.unwrap()
}

fn long_uri(number: usize) -> String {
    format!("db://{number}/{}", "x".repeat(8000))
}

#[tokio::test]
async fn a_user_who_floods_subscriptions_leaves_room_for_the_others() {
    let mock = Mock::new(LEGACY_HTTP);
    let gateway = small([&mock]).await;
    let [flooder, bystander] = ["flooder", "bystander"].map(|user| {
        let client = gateway.client(Legacy).user(user);
        client.at("/mcp/mock")
    });
    let mut accepted = 0;
    for _ in 0..2 {
        let session = flooder.clone().await;
        for number in 0..100 {
            let params = json!({"uri": long_uri(number)});
            let answer = session.request("resources/subscribe", params).await;
            match answer.failed() {
                true => assert_contains(answer.error(-32603), "overloaded"),
                false => accepted += 1,
            }
        }
    }
    // Five eighths of 8 MiB, at 36 KB each.
    assert!((140..150).contains(&accepted), "{accepted}");
    bystander.await.watch(&[NOTES, &long_uri(0)]).await;
}

#[tokio::test]
async fn a_user_whose_sessions_fill_the_store_loses_only_their_own() {
    let mock = Mock::new(LEGACY_HTTP);
    let gateway = small([&mock]).await;
    let mut bystander = gateway.client(Legacy).user("bystander").await;
    let subscribed = bystander.request("resources/subscribe", json!({"uri": NOTES}));
    subscribed.await.result();
    let flooder = gateway.client(Legacy).user("flooder").await;
    let level = flooder.request("logging/setLevel", json!({"level": "error"}));
    level.await.result();
    let setup = gateway.stop().await;

    // Written directly, since subscribing so often would take minutes.
    let uris = json!(Vec::from_iter((0..256).map(long_uri))).to_string();
    let copy = "INSERT INTO entries SELECT space, ?1,
        CAST(json_set(CAST(value AS TEXT), '$.subscriptions', json(?2)) AS BLOB), expires + 1
        FROM entries WHERE space = 'sessions' AND CAST(value AS TEXT) LIKE '%error%' LIMIT 1";
    for number in 0..12 {
        let row = (format!("{number:032x}"), &uris);
        assert_eq!(database(&setup).execute(copy, row).unwrap(), 1);
    }
    let gateway = setup.await;
    let stored = count(&gateway.setup, "sessions");
    assert!((2..=7).contains(&stored), "{stored}");

    bystander.address = gateway.client(Legacy).address;
    let mut stream = bystander.watch(&[]).await;
    let restored = stream.until("notifications/resources/updated").await;
    assert_eq!(restored["params"]["uri"], NOTES);
}

#[tokio::test]
async fn a_removed_servers_records_are_deleted_and_those_of_one_left_out_stay() {
    let mocks = ["run", "left", "removed"].map(|name| Mock::named(name, MODERN_HTTP));
    let gateway = Gateway::before(&mocks[..2]).await;
    let third = json!({"mcpServers": {"removed": mocks[2].entry()}});
    gateway.reload(third).await;
    let counts = |setup: &Setup| ["pins", "listings"].map(|space| count(setup, space));
    let record = |setup: &Setup| -> Option<Value> {
        let query = "SELECT value FROM entries WHERE space = 'configurations'";
        let stored = database(setup).query_row(query, [], |row| row.get::<_, Vec<u8>>(0));
        serde_json::from_slice(&stored.ok()?).ok()
    };
    until("the records", async || counts(&gateway.setup) == [3, 3]).await;
    gateway.remove_server(&mocks[2]).await;
    let mut record_now = eventually("the removal to be recorded", async || {
        record(&gateway.setup).filter(|record| record["pins"]["removed"].is_u64())
    })
    .await;
    assert_eq!(counts(&gateway.setup), [3, 3]);
    let setup = gateway.stop().await;

    for space in ["pins", "listings"] {
        let deadlines = record_now[space].as_object_mut().unwrap().values_mut();
        deadlines.for_each(|until| *until = json!(until.as_u64().map(|_| 0)));
    }
    let age = "UPDATE entries SET value = ? WHERE space = 'configurations'";
    let aged = record_now.to_string().into_bytes();
    database(&setup).execute(age, [aged]).unwrap();
    let gateway = setup.args(&["--only", "run"]).await;
    until("the deletion", async || counts(&gateway.setup) == [2, 2]).await;
    let pins = &record(&gateway.setup).unwrap()["pins"];
    assert_eq!(pins.get("left"), Some(&Value::Null));
}

#[tokio::test]
async fn updates_for_streams_that_are_not_read_count_toward_their_users_part() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = small([&mock]).await;
    for _ in 0..32 {
        let session = gateway.client(Legacy).user("flooder").await;
        let subscribed = session.request("resources/subscribe", json!({"uri": NOTES}));
        subscribed.await.result();
    }
    let server = mock.latest("resources/subscribe").await;
    for number in 0..100 {
        let params = json!({"uri": NOTES, "title": format!("{number}{}", "x".repeat(12_000))});
        let update = notification("notifications/resources/updated", params);
        server.write(format!("{update}\n"));
    }
    let dropped = async || {
        gateway
            .metric("trunkline_dropped_messages_total", &[])
            .await
    };
    until("the queues to fill", async || dropped().await > 0.0).await;
    assert!(gateway.metric(HELD, &[]).await < (BUDGET * 3 / 4) as f64);
    gateway
        .client(Modern)
        .user("bystander")
        .reaches(&mock)
        .await;
}
