//! Questions from a user's own process, which does not say which of its calls raised them.

use crate::harness::*;

#[tokio::test]
async fn a_question_outlives_the_unrelated_call_that_carried_it() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).await;
    let client = gateway.client(Legacy).await;
    let (_asking, request) = client.work(&mock).await;
    let (mut carrier, unrelated) = client.work(&mock).await;
    let id = request.put_question(&form("Sure?"));
    let question = carrier.next().await;
    unrelated.say("done");
    assert!(carrier.finish().await.before.is_empty());

    client
        .tell(&json!({"jsonrpc": "2.0", "id": question["id"], "result": accept("yes")}))
        .await;
    assert_eq!(request.response_to(&id).await["result"], accept("yes"));
}

#[tokio::test]
async fn a_parked_call_does_not_swallow_anothers_question() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).await;
    let client = gateway.client(Modern);
    let (older, newer) = (client.work(&mock).await, client.work(&mock).await);
    for ((call, request), words) in [(newer, "First?"), (older, "Second?")] {
        request.put_question(&form(words));
        assert_contains(
            &call.finish().await.result()["inputRequests"].to_string(),
            words,
        );
    }
}

#[tokio::test]
async fn roots_reach_a_server_that_asked_at_its_start_and_answers_calls_at_once() {
    each(ERAS, async |era| {
        let ask = |request: Request| drop(request.put_question(&json!({"method": "roots/list"})));
        let mock = Mock::new(LEGACY_STDIO)
            .settings(json!({"clientFeatures": ["roots"]}))
            .on("notifications/initialized", ask)
            .on("notifications/roots/list_changed", ask);
        let gateway = Gateway::before([&mock]).await;
        mock.latest("").await;
        let roots = json!({"roots": [{"uri": "file:///project"}]});
        let call = gateway.client(era).await.start("mock__echo", json!({}));
        assert_eq!(
            call.finish_answering(|_| roots.clone()).await.text(),
            "echo"
        );
        until("the roots", async || {
            mock.received("")
                .iter()
                .any(|response| response["result"] == roots)
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn questions_that_outlast_their_calls_end_with_their_instance() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).await;
    let client = gateway.client(Legacy).await;
    let tasks = async || gateway.metric("trunkline_runtime_tasks", &[]).await;
    let (first, for_first) = client.work(&mock).await;
    let (mut second, for_second) = client.work(&mock).await;
    let before = tasks().await;
    for params in [json!({}), json!({"task": {}})] {
        for _ in 0..30 {
            for_second.put_question(&merged(form("Whose?"), json!({"params": params})));
            assert_eq!(second.next().await["method"], "elicitation/create");
        }
    }
    for (call, request) in [(first, &for_first), (second, &for_second)] {
        request.say("done");
        assert_eq!(call.finish().await.text(), "done");
    }
    assert!(tasks().await > before + 40.0);
    for_first.instance.exit(0);
    until("their tasks to end", async || tasks().await < before + 10.0).await;
}
