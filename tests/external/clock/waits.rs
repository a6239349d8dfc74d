//! What takes too long is given up on: an input request, a search.

use super::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_legacy_client_has_an_hour_to_answer_or_until_max_duration() {
    let rows = [("2h", "57m", "63m"), ("10m", "8m", "12m")];
    each(rows, async |(limit, before, after)| {
        let mock =
            Mock::new(LEGACY_STDIO).settings(json!({"maxDuration": limit, "idleTimeout": "2h"}));
        let gateway = Gateway::before([&mock]).with_clock().await;
        let client = gateway.client(Legacy).await;
        let (mut call, request) = client.work(&mock).await;
        let answered = request.send_input_request(&form("First?"));
        let asked = call.next().await;
        let ignored = request.send_input_request(&form("Second?"));
        call.next().await;

        gateway.skip_to(before).await;
        client
            .tell(&json!({"jsonrpc": "2.0", "id": asked["id"], "result": accept("yes")}))
            .await;
        assert_eq!(
            request.response_to(&answered).await["result"],
            accept("yes")
        );
        gateway.skip_to(after).await;
        let response = request.response_to(&ignored).await;
        assert!(response["error"].is_object(), "{response}");
    })
    .await;
}

#[tokio::test]
async fn a_search_stops_after_five_seconds_and_says_where_to_go_on() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock]).with_clock().await;
    let client = gateway.client(Modern);
    // A search reads the clock for each line, and a moved clock is slow to read.
    let text = "\n".repeat(MIB) + "needle";
    let spilled = client.receive(&mock, text_result(&text)).await;
    let mut blocks = spilled.result()["content"].as_array().unwrap().iter();
    let uri = blocks.find_map(|block| block.get("uri")).unwrap();

    let (mut ahead, started) = (0, std::time::Instant::now());
    let stopped = tokio::select! {
        answer = client.call("trunkline__search_output", json!({"uri": uri, "pattern": "needle"})) => answer,
        never = async {
            loop {
                ahead += 1;
                gateway.skip_to(&format!("{ahead}s")).await;
            }
        } => never,
    };
    assert!(ahead + started.elapsed().as_secs() >= 5);
    let next = &stopped.result()["_meta"]["trunkline/nextOffset"];
    assert!((1..MIB as u64).contains(&next.as_u64().unwrap()), "{next}");
    assert_contains(stopped.text(), &format!("call again with offset {next}."));
}
