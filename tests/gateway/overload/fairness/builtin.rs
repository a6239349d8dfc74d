//! A user who floods the gateway's own tools, and the limits that can name them.

use crate::harness::fixtures::overload::*;
use crate::harness::fixtures::spills::{numbered_lines, spill_of};
use crate::harness::*;

const SEARCH: &str = "trunkline__search_output";
/// It matches nothing, and `\b` beside letters outside ASCII needs the slowest engine.
const SLOW_PATTERN: &str = r"(?:\b.?.?.?){60}\d{9}";

async fn spill(client: &Client, mock: &Mock, bytes: usize) -> String {
    let result = text_result(&numbered_lines(bytes));
    spill_of(&client.receive(mock, result).await, 32_768)
}

#[tokio::test]
async fn slow_searches_take_a_few_threads_and_end_with_their_calls() {
    const SEARCHES: usize = 100;
    let mock = Mock::new(MODERN_HTTP);
    let gateway = small([&mock]).await;
    let [flooder, bystander] = ["flooder", "bystander"].map(|of| gateway.client(Modern).user(of));
    let uri = spill(&flooder, &mock, 3_000_000).await;
    let threads = async || gateway.metric("process_threads", &[]).await;
    let before = threads().await;

    let search = flooder.tool_call(SEARCH, json!({"uri": uri, "pattern": SLOW_PATTERN}));
    let start = |_| tokio::spawn(flooder.post(&search).answer());
    let searches = Vec::from_iter((0..SEARCHES).map(start));
    until("the searches to arrive", async || {
        gateway.metric(HELD, &[]).await as usize > SEARCHES * (64 << 10) + (4 << 20)
    })
    .await;
    assert!(threads().await <= before + 8.0);
    let own = spill(&bystander, &mock, 50_000).await;
    let arguments = json!({"uri": own, "pattern": "line 00000007"});
    assert_contains(
        bystander.call(SEARCH, arguments).await.text(),
        "line 00000007",
    );

    searches.iter().for_each(|search| search.abort());
    gateway.counts(HELD, &[], 0.0).await;
    let arguments = json!({"uri": uri, "pattern": "line 0000"});
    assert_contains(
        flooder.call(SEARCH, arguments).await.text(),
        "line 00000007",
    );
}

#[tokio::test]
async fn a_limit_covers_a_built_in_tool_only_by_name_and_only_for_its_group() {
    let mock = Mock::new(MODERN_HTTP);
    let limits = json!([
        {"calls": 1, "every": "1h"},
        {"match": SEARCH, "groups": ["eng"], "calls": 2, "every": "1h"},
    ]);
    let setup = Gateway::before([&mock]).team();
    let gateway = setup.config(json!({"policy": {"limits": limits}})).await;
    for (user, is_limited) in [("author", true), ("guest", false)] {
        let client = gateway.client(Modern).user(user);
        let uri = spill(&client, &mock, 50_000).await;
        let search = async || {
            client
                .call(SEARCH, json!({"uri": uri, "pattern": "7"}))
                .await
        };
        search().await.text();
        search().await.text();
        let third = search().await;
        assert_eq!(third.failed(), is_limited);
        if is_limited {
            assert_contains(third.failure("Rate limited"), "2 calls every 1h");
        }
        let page = client.call("trunkline__read_output", json!({"uri": uri}));
        page.await.text();
    }
}
