//! A server's instances, its crashes and the uploads that wait for it.

use futures_util::future::join_all;

use crate::harness::fixtures::overload::{MIB, assert_shed, shed};
use crate::harness::*;

const USERS: [&str; 2] = ["flooder", "bystander"];
const EVICTED: &str = "trunkline_instances_evicted_total";

#[tokio::test]
async fn a_user_whose_calls_crash_a_shared_process_is_the_only_one_refused() {
    let mock = Mock::new(LEGACY_STDIO).settings(json!({"isolation": "shared"}));
    let gateway = Gateway::before([&mock]).users(&USERS).await;
    let [flooder, bystander] = USERS.map(|user| gateway.client(Modern).user(user));
    for _ in 0..5 {
        let (call, request) = flooder.work(&mock).await;
        request.instance.exit(1);
        call.finish().await.failure("Outcome unknown");
        bystander.reaches(&mock).await;
    }
    let refusal = flooder.call("mock__echo", json!({})).await;
    assert_contains(refusal.failure("Not run"), "your calls have ended");
    bystander.reaches(&mock).await;
}

#[tokio::test]
async fn a_server_that_is_back_is_called_however_often_its_connection_was_lost() {
    each([LEGACY_WS, LEGACY_SSE], async |kind| {
        let mock = Mock::new(kind).settings(json!({"isolation": "shared"}));
        let gateway = Gateway::before([&mock]).users(&USERS).await;
        let [flooder, bystander] = USERS.map(|user| gateway.client(Modern).user(user));
        for _ in 0..7 {
            let (call, request) = flooder.work(&mock).await;
            request.instance.end();
            call.finish().await.failure("Outcome unknown");
            bystander.reaches(&mock).await;
        }
    })
    .await;
}

#[tokio::test]
async fn by_default_no_user_loses_their_state_to_the_others() {
    each([LEGACY_STDIO, LEGACY_HTTP], async |kind| {
        let users = Vec::from_iter((0..70).map(|number| format!("user{number}")));
        let mock = Mock::new(kind);
        let gateway = Gateway::before([&mock]).users(&users).await;
        let clients = Vec::from_iter(users.iter().map(|user| gateway.client(Modern).user(user)));
        for _ in 0..2 {
            for answer in join_all(clients.iter().map(|client| client.reaches(&mock))).await {
                assert_lacks(&answer.raw, "stateLost");
            }
        }
        assert_eq!(mock.instances().len(), users.len());
    })
    .await;
}

#[tokio::test]
async fn one_users_sessions_leave_instances_for_the_others() {
    let mock = Mock::new(LEGACY_HTTP).settings(json!({"isolation": "session", "maxInstances": 8}));
    let gateway = Gateway::before([&mock]).users(&USERS).await;
    let session = async |user| gateway.client(Legacy).user(user).await;
    // The first quarter, and half of the rest.
    let mut running = Vec::new();
    for _ in 0..5 {
        running.push(session("flooder").await.work(&mock).await);
    }
    let refusal = session("flooder").await.call("mock__echo", json!({})).await;
    assert_contains(refusal.failure("Not run"), "their share");
    let bystander = session("bystander").await;
    bystander.reaches(&mock).await;

    for (call, request) in running {
        request.say("done");
        call.finish().await;
    }
    for _ in 0..10 {
        session("flooder").await.reaches(&mock).await;
    }
    gateway.counts(EVICTED, &[("server", "mock")], 10.0).await;
    let message = "an instance was ended to make room";
    gateway.cause(message, &[("user", "flooder")]).await;
    assert_lacks(&bystander.reaches(&mock).await.raw, "stateLost");
}

#[tokio::test]
async fn one_users_waiting_uploads_leave_room_for_anothers() {
    let mock = Mock::new(LEGACY_STDIO);
    let setup = Gateway::before([&mock]).users(&USERS);
    let gateway = setup.config(json!({"memoryBudget": 32 * MIB})).await;
    let [flooder, bystander] = USERS.map(|user| gateway.client(Modern).user(user));
    bystander.reaches(&mock).await;
    // They wait for a handshake that never ends, which spares the mock reading them.
    mock.holds("initialize");
    let upload = json!({"bulk": "x".repeat(500_000)});
    let mut waiting = Vec::new();
    while shed(&gateway, "server").await == 0 {
        waiting.push(flooder.start("mock__echo", upload.clone()));
        until("the upload to wait or be shed", async || {
            let running = gateway.metric("trunkline_requests_in_flight", &[]).await;
            running as usize + shed(&gateway, "server").await == waiting.len()
        })
        .await;
    }
    assert_shed(&waiting.pop().unwrap().finish().await);
    let arguments = json!({"bulk": "x".repeat(40_000)});
    assert!(!bystander.call("mock__echo", arguments).await.failed());
}
