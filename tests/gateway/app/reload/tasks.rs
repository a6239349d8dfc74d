//! A replaced server stays for the tasks that clients are polling in it.

use std::time::Duration;

use super::restarting;
use crate::harness::fixtures::tasks::*;
use crate::harness::*;

/// Longer than an old instance without tasks stays.
const DRAINED: Duration = Duration::from_millis(700);

#[tokio::test]
async fn a_task_is_polled_and_fetched_at_the_version_that_created_it() {
    let rows = [
        (LEGACY_STDIO, "user"),
        (LEGACY_STDIO, "shared"),
        (LEGACY_HTTP, "user"),
        (MODERN_STDIO, "user"),
        (MODERN_HTTP, "user"),
    ];
    each(rows, async |(kind, isolation)| {
        let [old, new] = ["old", "new"].map(|text| worker("mock", kind, text));
        let old = old.settings(json!({"isolation": isolation}));
        let gateway = Gateway::before([&old]).await;
        let client = gateway.client(kind.era).capabilities(extension()).await;
        let task = create(&client, "mock__work").await;
        gateway
            .reload(json!({"mcpServers": {"mock": new.entry()}}))
            .await;
        gateway.reload(restarting(&new, 1)).await;
        // A legacy task is complete at its second poll, and its result has yet to be fetched.
        for _ in 0..if kind.era == Legacy { 2 } else { 1 } {
            client.request("tasks/get", task.clone()).await.result();
        }
        tokio::time::sleep(DRAINED).await;
        assert_eq!(outcome(&client, &task).await["content"][0]["text"], "old");
        assert!(new.received("tasks/get").is_empty());
        if kind.transport == Transport::Stdio {
            old.last_used().gone().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_change_that_takes_rights_away_ends_the_tasks_of_every_old_version() {
    each([false, true], async |was_replaced| {
        let mock = worker("mock", LEGACY_STDIO, "done");
        let gateway = Gateway::before([&mock]).await;
        let client = gateway.client(Legacy).await;
        let task = create(&client, "mock__work").await;
        let old = mock.last_used();
        if was_replaced {
            gateway.reload(restarting(&mock, 1)).await;
        }
        gateway
            .reload(json!({"mcpServers": {"mock": {"disabled": true}}}))
            .await;
        assert!(client.request("tasks/get", task).await.failed());
        assert!(mock.received("tasks/get").is_empty());
        old.gone().await;
    })
    .await;
}
